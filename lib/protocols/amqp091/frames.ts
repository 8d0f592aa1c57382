import { Slab } from '../../memory/slab.ts';
import { AmqpError } from '../../message/amqp-error.ts';

export const PROTOCOL_HEADER = Buffer.from('AMQP\x00\x00\x09\x01', 'latin1');

export const METHOD_FRAME = 1;
export const HEADER_FRAME = 2;
export const BODY_FRAME = 3;
export const HEARTBEAT_FRAME = 8;
export const FRAME_END = 0xce;

/** Type, channel and payload length. */
export const FRAME_HEADER_BYTES = 7;
export const FRAME_OVERHEAD_BYTES = 8;
export const FRAME_MIN_BYTES = 4096;
/** Class, weight and body size, which precede the properties in a content header. */
export const CONTENT_HEADER_BYTES = 12;
export const BASIC_CLASS = 60;

export const HEARTBEAT = Buffer.from([HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END]);

/** A partial body frame with less than this remaining is buffered; a larger one is passed on in fragments. */
const MIN_STREAMED_BODY_BYTES = 16 << 10;

export interface FrameHandler {
  /**
   * The payload is `input` from `start` to `end`, and is valid only during this call. A large body frame may arrive as
   * several smaller ones.
   */
  onFrame(type: number, channel: number, input: Slab, start: number, end: number): void;
}

/** Splits a byte stream into frames in place; only a frame that spans two reads is copied. */
export class FrameReader {
  frameMax: number;
  private readonly handler: FrameHandler;
  private partial: Slab | undefined = undefined;
  private partialBytes = 0;

  constructor(handler: FrameHandler, frameMax: number) {
    this.handler = handler;
    this.frameMax = frameMax;
  }

  /** The memory that the unfinished frame takes. */
  get partialFrameBytes(): number {
    return this.partial?.bytes.length ?? 0;
  }

  /** After this has thrown, the stream has lost its framing and must not be read further. */
  read(input: Slab, start: number, end: number): void {
    let offset = this.partial ? this.continuePartial(input, start, end) : start;
    while (end - offset >= FRAME_HEADER_BYTES) {
      const frameEnd = offset + this.readFrameSize(input, offset);
      if (frameEnd > end) break;
      this.emitFrame(input.view.getInt32(offset), input, offset + FRAME_HEADER_BYTES, frameEnd - 1);
      offset = frameEnd;
    }
    if (offset === end) return;
    this.partial = Slab.acquire(FRAME_HEADER_BYTES);
    this.continuePartial(input, offset, end);
  }

  private readFrameSize(input: Slab, offset: number): number {
    // AMQP 0-9-1 §4.2.3. Reject on the header alone, or a peer could make the broker buffer 4 GiB. Like RabbitMQ,
    // tolerate clients that exclude the eight bytes of frame overhead from frame_max.
    const payloadBytes = input.view.getUint32(offset + 3);
    if (payloadBytes > this.frameMax) {
      throw new AmqpError('FRAME_ERROR', `frame of ${payloadBytes} bytes is too large, frame_max is ${this.frameMax}`);
    }
    return payloadBytes + FRAME_OVERHEAD_BYTES;
  }

  /** `prefix` is the frame's first four bytes, which begin with its type and channel. */
  private emitFrame(prefix: number, input: Slab, start: number, end: number): void {
    if (input.view.getUint8(end) !== FRAME_END) throw new AmqpError('FRAME_ERROR', 'invalid frame end marker');
    this.handler.onFrame(prefix >>> 24, (prefix >>> 8) & 0xffff, input, start, end);
  }

  private continuePartial(input: Slab, start: number, end: number): number {
    let offset = this.fillPartial(input, start, end, FRAME_HEADER_BYTES);
    if (this.partialBytes < FRAME_HEADER_BYTES) return offset;
    const prefix = this.partial!.view.getInt32(0);
    if (this.partialBytes === FRAME_HEADER_BYTES) {
      const payloadEnd = offset + this.readFrameSize(this.partial!, 0) - FRAME_OVERHEAD_BYTES;
      if (payloadEnd < end) {
        this.takePartial().release();
        this.emitFrame(prefix, input, offset, payloadEnd);
        return payloadEnd + 1;
      }
      if (prefix >>> 24 === BODY_FRAME && end > offset && payloadEnd - offset >= MIN_STREAMED_BODY_BYTES) {
        // The last byte waits for the end marker, so that a malformed frame completes no message.
        const fragmentEnd = Math.min(end, payloadEnd - 1);
        this.partial!.view.setUint32(3, payloadEnd - fragmentEnd);
        this.handler.onFrame(BODY_FRAME, (prefix >>> 8) & 0xffff, input, offset, fragmentEnd);
        offset = fragmentEnd;
      }
    }
    if (offset === end) return offset;
    const frameBytes = this.readFrameSize(this.partial!, 0);
    offset = this.fillPartial(input, offset, end, frameBytes);
    if (this.partialBytes < frameBytes) return offset;
    const frame = this.takePartial();
    this.emitFrame(prefix, frame, FRAME_HEADER_BYTES, frameBytes - 1);
    frame.release();
    return offset;
  }

  private takePartial(): Slab {
    const partial = this.partial!;
    this.partial = undefined;
    this.partialBytes = 0;
    return partial;
  }

  private fillPartial(input: Slab, start: number, end: number, requiredBytes: number): number {
    let partial = this.partial!;
    if (partial.bytes.length < requiredBytes) {
      this.partial = Slab.acquire(requiredBytes);
      this.partial.copyFrom(partial, 0, this.partialBytes, 0);
      partial.release();
      partial = this.partial;
    }
    const length = Math.max(0, Math.min(requiredBytes - this.partialBytes, end - start));
    partial.copyFrom(input, start, length, this.partialBytes);
    this.partialBytes += length;
    return start + length;
  }
}
