import { AmqpError } from './amqp-error.ts';
import { decodeLossless } from './lossless-text.ts';

export function createTruncatedError(): AmqpError {
  return new AmqpError('FRAME_ERROR', 'a field runs past the end of its frame');
}

/** Reads the protocol's primitive types from a range, and never past its end. */
export class ByteReader {
  readonly bytes: Buffer;
  readonly end: number;
  position: number;

  constructor(bytes: Buffer, start = 0, end = bytes.length) {
    this.bytes = bytes;
    this.position = start;
    this.end = end;
  }

  get isAtEnd(): boolean {
    return this.position === this.end;
  }

  /** Skips `length` bytes and returns their start offset. */
  skip(length: number): number {
    const start = this.position;
    if (start + length > this.end) throw createTruncatedError();
    this.position += length;
    return start;
  }

  readOctet(): number {
    return this.bytes[this.skip(1)];
  }

  readShort(): number {
    return this.bytes.readUInt16BE(this.skip(2));
  }

  readLong(): number {
    return this.bytes.readUInt32BE(this.skip(4));
  }

  readLongLong(): number {
    return this.readLong() * 2 ** 32 + this.readLong();
  }

  readShortString(): string {
    return decodeLossless(this.bytes, this.skip(this.readOctet()), this.position);
  }

  /** A view, valid only as long as the bytes that are being read. */
  readLongBytes(): Buffer {
    return this.bytes.subarray(this.skip(this.readLong()), this.position);
  }

  /** A reader for the length-prefixed block that comes next. */
  readBlock(): ByteReader {
    return new ByteReader(this.bytes, this.skip(this.readLong()), this.position);
  }
}
