import {
  getBodyStart,
  getEnvelopeStart,
  type Message,
  getMessageEnd,
  getPropertiesEnd,
  getPropertiesStart,
} from '../../message/message.ts';
import { Slab } from '../../memory/slab.ts';
import { ByteWriter } from '../../message/byte-writer.ts';
import { replyCodes } from '../../message/amqp-error.ts';
import {
  BASIC_CLASS,
  BODY_FRAME,
  CONTENT_HEADER_BYTES,
  FRAME_END,
  FRAME_HEADER_BYTES,
  FRAME_OVERHEAD_BYTES,
  HEADER_FRAME,
  METHOD_FRAME,
} from './frames.ts';
import { getMethodId } from './methods.ts';
import { computeAddedHeaderBytes, copyAddingHeaders } from '../../message/properties.ts';
import type { ConnectionWriter } from './connection-writer.ts';
import { fitProperties } from './oversized-headers.ts';

/** A larger body is sent from its slab without copying. */
const MAX_COPIED_BODY_BYTES = 16 << 10;
/**
 * The maximum frame payload for a body that needs several frames anyway. Clients parse whole frames, so they move or
 * copy a partial one after each read, which lowers their throughput.
 */
const SPLIT_FRAME_BYTES = 32 << 10;
/** The delivery tag and the redelivered bit. */
const DELIVERY_BYTES = 9;
const ACK = getMethodId('basic.ack');
const NACK = getMethodId('basic.nack');

const createPrefix = (writer: ByteWriter): Slab => Slab.wrap(writer.toBuffer());
const GET_OK_PREFIX = createPrefix(new ByteWriter().writeLong(getMethodId('basic.get-ok')));
const RETURN_PREFIX = createPrefix(
  new ByteWriter().writeLong(getMethodId('basic.return')).writeShort(replyCodes.NO_ROUTE).writeShortString('NO_ROUTE'),
);

/** The bytes with which each of a consumer's basic.deliver methods begins. */
export const encodeDeliverPrefix = (consumerTag: string): Slab =>
  createPrefix(new ByteWriter().writeLong(getMethodId('basic.deliver')).writeShortString(consumerTag));

function writeTag(view: DataView, offset: number, tag: number, bits: number): void {
  view.setUint32(offset, tag < 2 ** 32 ? 0 : tag / 2 ** 32);
  view.setUint32(offset + 4, tag);
  view.setUint8(offset + 8, bits);
}

/** Writes the frame header and end marker around the payload at `offset`. Returns the next frame's payload offset. */
function writeFrame(view: DataView, offset: number, typeAndChannel: number, payloadBytes: number): number {
  view.setInt32(offset - FRAME_HEADER_BYTES, typeAndChannel);
  view.setInt32(offset - 4, payloadBytes);
  view.setUint8(offset + payloadBytes, FRAME_END);
  return offset + payloadBytes + FRAME_OVERHEAD_BYTES;
}

/** Writes one channel's messages and confirms straight from stored bytes. */
export class ContentWriter {
  private readonly output: ConnectionWriter;
  /** The channel's number, shifted to its position in the first four bytes of a frame. */
  private readonly channel: number;
  private readonly bodyFrameBytes: number;
  private readonly copiedBodyBytes: number;
  /** Called the first time only. */
  private onHeadersOmitted: (() => void) | undefined;

  constructor(output: ConnectionWriter, channel: number, frameMax: number, onHeadersOmitted: () => void) {
    this.onHeadersOmitted = onHeadersOmitted;
    this.output = output;
    this.channel = channel << 8;
    this.bodyFrameBytes = frameMax - FRAME_OVERHEAD_BYTES;
    this.copiedBodyBytes = Math.min(this.bodyFrameBytes, MAX_COPIED_BODY_BYTES);
  }

  /** `headers` are encoded fields to add to the message's own. */
  writeDeliver(prefix: Slab, tag: number, redelivered: boolean, message: Message, headers: Slab | undefined): void {
    const offset = this.writeMessage(prefix, DELIVERY_BYTES, 0, message, headers);
    writeTag(this.output.slab.view, offset, tag, redelivered ? 1 : 0);
    this.writeLargeBody(message);
  }

  writeGetOk(
    messageCount: number,
    tag: number,
    redelivered: boolean,
    message: Message,
    headers: Slab | undefined,
  ): void {
    const offset = this.writeMessage(GET_OK_PREFIX, DELIVERY_BYTES, 4, message, headers);
    const { view } = this.output.slab;
    writeTag(view, offset, tag, redelivered ? 1 : 0);
    view.setUint32(offset + DELIVERY_BYTES + getPropertiesStart(message) - getEnvelopeStart(message), messageCount);
    this.writeLargeBody(message);
  }

  writeReturn(message: Message): void {
    this.writeMessage(RETURN_PREFIX, 0, 0, message, undefined);
    this.writeLargeBody(message);
  }

  writeConfirm(isAck: boolean, tag: number, multiple: boolean): void {
    const offset = this.output.reserve(FRAME_OVERHEAD_BYTES + 4 + DELIVERY_BYTES) + FRAME_HEADER_BYTES;
    const { view } = this.output.slab;
    writeFrame(view, offset, (METHOD_FRAME << 24) | this.channel, 4 + DELIVERY_BYTES);
    view.setInt32(offset, isAck ? ACK : NACK);
    writeTag(view, offset + 4, tag, multiple ? 1 : 0);
  }

  /**
   * Writes the method, the content header and a small body. The method is `prefix` and the envelope, with
   * `bytesBeforeEnvelope` and `bytesAfterEnvelope` reserved around the envelope. Returns the offset of the first
   * reserved range.
   */
  private writeMessage(
    prefix: Slab,
    bytesBeforeEnvelope: number,
    bytesAfterEnvelope: number,
    message: Message,
    headers: Slab | undefined,
  ): number {
    const { output, channel } = this;
    const { slab: source, bodyBytes } = message;
    const envelope = getEnvelopeStart(message);
    const properties = getPropertiesStart(message);
    const body = getBodyStart(message);
    const prefixBytes = prefix.bytes.length;
    const methodBytes = prefixBytes + bytesBeforeEnvelope + properties - envelope + bytesAfterEnvelope;
    const end = getPropertiesEnd(message);
    const propertyBytes = end - properties + (headers ? computeAddedHeaderBytes(headers, source, properties) : 0);
    const isOversized = CONTENT_HEADER_BYTES + propertyBytes > this.bodyFrameBytes;
    const truncatedProperties = isOversized ? this.omitHeaders(source, properties, end, headers) : undefined;
    const headerBytes = CONTENT_HEADER_BYTES + (truncatedProperties ? truncatedProperties.bytes.length : propertyBytes);
    const bodyFrameBytes = bodyBytes > 0 && bodyBytes <= this.copiedBodyBytes ? FRAME_OVERHEAD_BYTES + bodyBytes : 0;
    const method =
      output.reserve(2 * FRAME_OVERHEAD_BYTES + methodBytes + headerBytes + bodyFrameBytes) + FRAME_HEADER_BYTES;
    const { slab } = output;
    const { view } = slab;

    const header = writeFrame(view, method, (METHOD_FRAME << 24) | channel, methodBytes);
    slab.copyFrom(prefix, 0, prefixBytes, method);
    slab.copyFrom(source, envelope, properties - envelope, method + prefixBytes + bytesBeforeEnvelope);

    const shortBody = writeFrame(view, header, (HEADER_FRAME << 24) | channel, headerBytes);
    view.setInt32(header, BASIC_CLASS << 16);
    view.setInt32(header + 4, 0);
    view.setInt32(header + 8, bodyBytes);
    if (truncatedProperties)
      slab.copyFrom(truncatedProperties, 0, truncatedProperties.bytes.length, header + CONTENT_HEADER_BYTES);
    else if (headers) copyAddingHeaders(headers, source, properties, end, slab, header + CONTENT_HEADER_BYTES);
    else slab.copyFrom(source, properties, propertyBytes, header + CONTENT_HEADER_BYTES);

    if (bodyFrameBytes > 0) {
      writeFrame(view, shortBody, (BODY_FRAME << 24) | channel, bodyBytes);
      slab.copyFrom(source, body, bodyBytes, shortBody);
    }
    return method + prefixBytes;
  }

  private omitHeaders(source: Slab, start: number, end: number, headers: Slab | undefined): Slab | undefined {
    const truncatedProperties = fitProperties(
      source,
      { start, end },
      headers,
      this.bodyFrameBytes - CONTENT_HEADER_BYTES,
    );
    if (!truncatedProperties) return undefined;
    this.onHeadersOmitted?.();
    this.onHeadersOmitted = undefined;
    return truncatedProperties;
  }

  private writeLargeBody(message: Message): void {
    if (message.bodyBytes <= this.copiedBodyBytes) return;
    const { output } = this;
    const end = getMessageEnd(message);
    const { bodyFrameBytes } = this;
    const stepBytes = message.bodyBytes > bodyFrameBytes ? Math.min(bodyFrameBytes, SPLIT_FRAME_BYTES) : bodyFrameBytes;
    for (let sourceOffset = getBodyStart(message); sourceOffset < end; sourceOffset += stepBytes) {
      const length = Math.min(stepBytes, end - sourceOffset);
      const isCopied = length <= MAX_COPIED_BODY_BYTES;
      const offset = output.reserve(FRAME_HEADER_BYTES + (isCopied ? length : 0));
      output.slab.view.setInt32(offset, (BODY_FRAME << 24) | this.channel);
      output.slab.view.setInt32(offset + 3, length);
      if (isCopied) output.slab.copyFrom(message.slab, sourceOffset, length, offset + FRAME_HEADER_BYTES);
      else output.attachRange(message.slab, sourceOffset, length);
      const frameEnd = output.reserve(1);
      output.slab.view.setUint8(frameEnd, FRAME_END);
    }
  }
}
