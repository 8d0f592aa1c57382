import { AmqpError } from './amqp-error.ts';
import { encodeLossless } from './lossless-text.ts';

/** The most bytes of UTF-8 that one code unit of a string can need. */
const BYTES_PER_CODE_UNIT = 3;

/** Writes the protocol's primitive types to a buffer that grows. */
export class ByteWriter {
  private bytes: Buffer;
  private length = 0;

  constructor(expectedBytes = 128) {
    this.bytes = Buffer.allocUnsafe(expectedBytes);
  }

  /** Reserves `length` bytes and calls `write` to fill them. */
  writeWith(length: number, write: (bytes: Buffer, offset: number) => unknown): this {
    const offset = this.reserve(length);
    write(this.bytes, offset);
    return this;
  }

  writeOctet(value: number): this {
    const offset = this.reserve(1);
    this.bytes.writeUInt8(value, offset);
    return this;
  }

  writeShort(value: number): this {
    const offset = this.reserve(2);
    this.bytes.writeUInt16BE(value, offset);
    return this;
  }

  writeLong(value: number): this {
    const offset = this.reserve(4);
    this.bytes.writeUInt32BE(value, offset);
    return this;
  }

  /** Takes any safe integer; a negative one is written in two's complement. */
  writeLongLong(value: number): this {
    return this.writeLong(Math.floor(value / 2 ** 32) >>> 0).writeLong(value >>> 0);
  }

  writeBytes(value: Uint8Array): this {
    const offset = this.reserve(value.length);
    this.bytes.set(value, offset);
    return this;
  }

  writeShortString(value: string): this {
    const offset = this.reserve(1);
    const length = this.writeString(value);
    if (length > 255)
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `short string '${value.slice(0, 40)}...' has ${length} bytes, and the limit is 255`,
      );
    this.bytes[offset] = length;
    return this;
  }

  writeLongString(value: string): this {
    const offset = this.reserve(4);
    const length = this.writeString(value);
    this.bytes.writeUInt32BE(length, offset);
    return this;
  }

  writeLongBytes(value: Uint8Array): this {
    return this.writeLong(value.length).writeBytes(value);
  }

  /** Prefixes whatever `write` adds with its length. */
  writeBlock(write: () => void): this {
    const offset = this.reserve(4);
    write();
    this.bytes.writeUInt32BE(this.length - offset - 4, offset);
    return this;
  }

  toBuffer(): Buffer {
    return this.bytes.subarray(0, this.length);
  }

  /** Returns the offset of the reserved range. `bytes` may be reallocated. */
  private reserve(length: number): number {
    const offset = this.length;
    this.length += length;
    if (this.length > this.bytes.length) this.bytes = Buffer.concat([this.bytes], 2 * this.length);
    return offset;
  }

  /** Returns the number of bytes written. */
  private writeString(value: string): number {
    const offset = this.reserve(BYTES_PER_CODE_UNIT * value.length);
    const length = value.isWellFormed()
      ? this.bytes.write(value, offset)
      : encodeLossless(value).copy(this.bytes, offset);
    this.length = offset + length;
    return length;
  }
}
