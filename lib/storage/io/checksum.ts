import { createRequire } from 'node:module';

// Loaded eagerly: later no file descriptor may be available, and a log cannot roll back a partial append.
const { crc32 } = createRequire(import.meta.url)('@node-rs/crc32') as typeof import('@node-rs/crc32');

/**
 * The CRC-32 of message bytes, continuing from `initialValue`. This library uses the processor's carry-less
 * multiplication, which makes it over twice as fast as `node:zlib` on long input.
 */
export const computeChecksum = (bytes: Uint8Array, initialValue = 0): number => crc32(bytes, initialValue);
