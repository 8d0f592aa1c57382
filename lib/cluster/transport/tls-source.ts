import type { TLSSocket } from 'node:tls';
import { Slab } from '../../memory/slab.ts';
import type { ByteSource } from '../../net/byte-source.ts';

/** Node emits decrypted bytes one TLS record at a time. */
const TLS_RECORD_BYTES = 16 << 10;

type SocketInternals = Record<symbol, unknown> & { _handle: { useUserBuffer(buffer: Buffer): void } };

/**
 * Reads a new TLS socket into one reused buffer, which saves about a quarter of TLS's CPU time. Node ignores `onread`
 * for a TLS socket that wraps a connected one, so this sets the internal fields that the option would.
 */
export function createTlsSource(socket: TLSSocket): ByteSource {
  return (onRead) => {
    const input = Slab.wrap(Buffer.allocUnsafeSlow(TLS_RECORD_BYTES));
    const internals = socket as unknown as SocketInternals;
    const symbols = new Map(Object.getOwnPropertySymbols(socket).map((symbol) => [symbol.description, symbol]));
    internals[symbols.get('kBuffer')!] = input.bytes;
    internals[symbols.get('kBufferCb')!] = (length: number): void => onRead(input, length);
    internals._handle.useUserBuffer(input.bytes);
    return socket.resume();
  };
}
