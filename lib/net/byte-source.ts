import { writevSync } from 'node:fs';
import { type BoundSocket, Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { Slab } from '../memory/slab.ts';

/** The bytes are `input` from 0 to `length`, and are valid only during this call. */
export type ReadHandler = (input: Slab, length: number) => void;

/** Starts reading, and returns the stream to write to, pause and close. */
export type ByteSource = (onRead: ReadHandler) => Duplex;

export const READ_BYTES = 512 << 10;

/** Each read is handled to its end before the next begins, so all sockets can share one buffer. */
const sharedInput = Slab.wrap(Buffer.allocUnsafeSlow(READ_BYTES));

export const MIN_READ_BYTES = 16 << 10;
/** Prefixes of `sharedInput`, indexed by the base-2 logarithm of their size. */
const inputPrefixes = Array.from({ length: Math.log2(READ_BYTES) + 1 }, (_, exponent) =>
  sharedInput.bytes.subarray(0, Math.max(MIN_READ_BYTES, 2 ** exponent)),
);

export function createStreamSource(stream: Duplex): ByteSource {
  return (onRead) => stream.on('data', (chunk: Buffer) => onRead(Slab.wrap(chunk), chunk.length));
}

type Handle = { fd: number };

/** An unencrypted socket, which can be read and written without allocating. */
export class PlainSocket extends Socket {
  private readonly descriptor: number;
  private readonly nextRead: { buffer: Buffer };

  constructor(handle: Handle, onRead: ReadHandler) {
    const callback = (length: number): boolean => (onRead(sharedInput, length), true);
    const nextRead = { buffer: sharedInput.bytes };
    // The option is typed for a bound socket, but a server passes what it has accepted in the same way.
    super({
      handle: handle as unknown as BoundSocket,
      allowHalfOpen: true,
      onread: { buffer: () => nextRead.buffer, callback },
    });
    this.descriptor = handle.fd;
    this.nextRead = nextRead;
  }

  /** Takes effect after the current read. `bytes` is rounded down to a power of two, of at least `MIN_READ_BYTES`. */
  limitReadSize(bytes: number): void {
    this.nextRead.buffer = inputPrefixes[31 - Math.clz32(Math.min(READ_BYTES, bytes) | 1)];
  }

  /** Returns the number of bytes written. Pass the rest to `write`, which waits for buffer space and reports errors. */
  tryWriteSync(chunks: Uint8Array[]): number {
    // Once the socket is destroyed, its descriptor may belong to something else.
    if (!this.writable || this.writableLength > 0) return 0;
    try {
      return writevSync(this.descriptor, chunks);
    } catch {
      return 0;
    }
  }
}

/**
 * For a socket that was accepted with `pauseOnConnect`. Node offers `onread` only when a socket is
 * constructed, so the accepted one's internal handle moves to a new socket.
 */
export function createSocketSource(accepted: Socket): ByteSource {
  return (onRead) => {
    const owner = accepted as Socket & { _handle: Handle | null };
    const handle = owner._handle!;
    owner._handle = null;
    accepted.destroy();
    return new PlainSocket(handle, onRead);
  };
}
