import { DEATH_COUNT_BYTES, type Message, getMessageEnd } from '../../message/message.ts';
import { Slab } from '../../memory/slab.ts';
import { createTruncatedError } from '../../message/byte-reader.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { BASIC_CLASS, BODY_FRAME, CONTENT_HEADER_BYTES, HEADER_FRAME, METHOD_FRAME } from './frames.ts';
import { checkProperties } from '../../message/properties.ts';
import { RECORD_HEADER_BYTES, type RecordArena, setRecordTime, SHARED_RECORD_BYTES } from '../../storage/record.ts';

/** The method id and the ticket. */
const BEFORE_ENVELOPE_BYTES = 6;
const MANDATORY = 1;
const IMMEDIATE = 2;

/** Builds a stored message from a channel's publish, header and body frames, copying each byte once. */
export class MessageAssembler {
  /** The type of frame that has to come next. */
  expectedFrameType = METHOD_FRAME;
  mandatory = false;
  hasRouteHeaders = false;
  private readonly arena: RecordArena;
  private readonly maxBodyBytes: number;
  private envelope = Slab.EMPTY;
  private envelopeOffset = 0;
  private envelopeBytes = 0;
  private message: Message | undefined = undefined;
  private missingBytes = 0;
  private isDetached = false;

  constructor(arena: RecordArena, maxBodyBytes: number) {
    this.arena = arena;
    this.maxBodyBytes = maxBodyBytes;
  }

  readPublish(input: Slab, start: number, end: number): void {
    const { view } = input;
    const envelope = start + BEFORE_ENVELOPE_BYTES;
    const key = envelope < end ? envelope + 1 + view.getUint8(envelope) : end;
    if (key >= end || key + view.getUint8(key) + 2 !== end) throw createTruncatedError();
    const bits = view.getUint8(end - 1);
    if (bits & IMMEDIATE) throw new AmqpError('NOT_IMPLEMENTED', 'immediate=true');
    input.retain();
    this.envelope = input;
    this.envelopeOffset = envelope;
    this.envelopeBytes = end - 1 - envelope;
    this.mandatory = (bits & MANDATORY) !== 0;
    this.expectedFrameType = HEADER_FRAME;
  }

  /** Validates a content header, and returns the size of the message's record. */
  checkHeader(input: Slab, start: number, end: number): number {
    const { view } = input;
    const properties = start + CONTENT_HEADER_BYTES;
    this.hasRouteHeaders = checkProperties(input, properties, end);
    if (view.getUint16(start) !== BASIC_CLASS) throw createWrongClassError(view.getUint16(start));
    const bodyBytes = view.getUint32(start + 8);
    if (view.getUint32(start + 4) !== 0 || bodyBytes > this.maxBodyBytes)
      throw this.createTooLargeError(view, start + 4);
    return RECORD_HEADER_BYTES + DEATH_COUNT_BYTES + this.envelopeBytes + end - properties + bodyBytes;
  }

  /** Call after `checkHeader`. Returns the message if it is complete. The caller releases its slab. */
  readHeader(input: Slab, start: number, end: number, time: number): Message | undefined {
    const properties = start + CONTENT_HEADER_BYTES;
    const bodyBytes = input.view.getUint32(start + 8);
    const { envelopeBytes } = this;
    const message = this.arena.allocate(DEATH_COUNT_BYTES + envelopeBytes + end - properties, bodyBytes, time);
    const { slab } = message;
    const head = message.offset + RECORD_HEADER_BYTES;
    slab.view.setUint16(head, 0);
    slab.copyFrom(this.envelope, this.envelopeOffset, envelopeBytes, head + DEATH_COUNT_BYTES);
    slab.copyFrom(input, properties, end - properties, head + DEATH_COUNT_BYTES + envelopeBytes);
    this.releaseEnvelope();
    this.expectedFrameType = bodyBytes === 0 ? METHOD_FRAME : BODY_FRAME;
    if (bodyBytes === 0) return message;
    this.message = message;
    this.missingBytes = bodyBytes;
    return undefined;
  }

  /** Returns the message if it is complete. The caller releases its slab. */
  readBody(input: Slab, start: number, end: number, time: number): Message | undefined {
    const message = this.message!;
    const length = end - start;
    if (length > this.missingBytes)
      throw new AmqpError(
        'FRAME_ERROR',
        `body frame of ${length} bytes exceeds the ${this.missingBytes} bytes remaining of body-size ${message.bodyBytes}`,
      );
    message.slab.copyFrom(input, start, length, getMessageEnd(message) - this.missingBytes);
    this.missingBytes -= length;
    if (this.missingBytes > 0) return undefined;
    this.message = undefined;
    this.expectedFrameType = METHOD_FRAME;
    // Its time to live starts now, however long its body took to arrive.
    if (this.isDetached || message.length > SHARED_RECORD_BYTES) setRecordTime(message, time);
    return this.isDetached ? this.copyToArena(message) : message;
  }

  /** At the end of a read: the input is about to be reused, and a slow client must not hold a shared slab. */
  detachPartialMessage(): void {
    const { message, envelopeBytes } = this;
    if (this.expectedFrameType === HEADER_FRAME) {
      const envelopeCopy = Slab.acquire(envelopeBytes);
      envelopeCopy.copyFrom(this.envelope, this.envelopeOffset, envelopeBytes, 0);
      this.releaseEnvelope();
      this.envelope = envelopeCopy;
      this.envelopeOffset = 0;
    } else if (message && !this.isDetached && message.length <= SHARED_RECORD_BYTES) {
      const length = message.length;
      this.message = this.arena.allocateDedicated(
        length - RECORD_HEADER_BYTES - message.bodyBytes,
        message.bodyBytes,
        0,
      );
      this.message.slab.copyFrom(message.slab, message.offset, length - this.missingBytes, 0);
      message.slab.release();
      this.isDetached = true;
    }
  }

  discard(): void {
    this.releaseEnvelope();
    this.message?.slab.release();
    this.message = undefined;
    this.expectedFrameType = METHOD_FRAME;
  }

  private copyToArena(detached: Message): Message {
    const message = this.arena.copy(detached);
    detached.slab.release();
    this.isDetached = false;
    return message;
  }

  private releaseEnvelope(): void {
    this.envelope.release();
    this.envelope = Slab.EMPTY;
  }

  private createTooLargeError(view: DataView, sizeOffset: number): AmqpError {
    return new AmqpError(
      'PRECONDITION_FAILED',
      `message size ${view.getBigUint64(sizeOffset)} is larger than configured max size ${this.maxBodyBytes}`,
    );
  }
}

function createWrongClassError(classId: number): AmqpError {
  return new AmqpError(
    'UNEXPECTED_FRAME',
    `expected content header for class 60, got one for class ${classId} instead`,
  );
}
