import { randomBytes } from 'node:crypto';
import { Slab } from '../../memory/slab.ts';
import { ByteWriter } from '../../message/byte-writer.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { createIntegerField, createStringField } from '../../message/field-values.ts';
import {
  BASIC_CLASS,
  BODY_FRAME,
  CONTENT_HEADER_BYTES,
  FRAME_END,
  FRAME_HEADER_BYTES,
  FRAME_OVERHEAD_BYTES,
  HEADER_FRAME,
} from '../../protocols/amqp091/frames.ts';
import { encodeProperties, type Properties, propertyFlags, findPropertyOffset } from '../../message/properties.ts';
import { CHANNEL } from './client-connection.ts';
import type { Workload } from './workload.ts';

/** The header and body frames of a message, and where in them the body and the value of `createRouteHeader` begin. */
export type EncodedContent = { frames: Slab; bodyOffset: number; routeOffset?: number };

/** What a headers exchange routes by: the index of a queue, in 32 bits. */
export const createRouteHeader = (queueIndex: number): FieldTable => ({ queue: { type: 'I', value: queueIndex } });

const TYPICAL_PROPERTIES: Properties = {
  contentType: 'application/octet-stream',
  messageId: '6f1c2b9e-7d54-4a08-b3c1-95e2d7a40f68',
  headers: { tenant: createStringField('example'), attempt: createIntegerField(1) },
};

function encodeFrame(type: number, payload: Uint8Array): Buffer {
  return new ByteWriter().writeOctet(type).writeShort(CHANNEL).writeLongBytes(payload).writeOctet(FRAME_END).toBuffer();
}

export function encodeHeaderFrame(properties: Properties, bodyBytes: number): Buffer {
  const payload = new ByteWriter()
    .writeShort(BASIC_CLASS)
    .writeShort(0)
    .writeLongLong(bodyBytes)
    .writeBytes(encodeProperties(properties));
  return encodeFrame(HEADER_FRAME, payload.toBuffer());
}

export function encodeBodyFrames(size: number, frameMax: number): Buffer[] {
  const body = randomBytes(size);
  const chunkBytes = frameMax - FRAME_OVERHEAD_BYTES;
  return Array.from({ length: Math.ceil(size / chunkBytes) }, (_, chunkIndex) =>
    encodeFrame(BODY_FRAME, body.subarray(chunkIndex * chunkBytes, (chunkIndex + 1) * chunkBytes)),
  );
}

/** One content for each priority. */
export function encodeContents(workload: Workload, frameMax: number): EncodedContent[] {
  const { size, persistent, headers, priorities, exchange } = workload;
  const body = encodeBodyFrames(size, frameMax);
  const common: Properties = { deliveryMode: persistent ? 2 : 1, ...(headers && TYPICAL_PROPERTIES) };
  if (exchange === 'headers') common.headers = { ...common.headers, ...createRouteHeader(0) };
  return Array.from({ length: priorities + 1 }, (_, priority) => {
    const header = encodeHeaderFrame({ ...common, ...(priorities > 0 && { priority }) }, size);
    const frames = Slab.wrap(Buffer.concat([header, ...body]));
    // The route is the last of the headers, which the delivery mode follows.
    const headersEnd = findPropertyOffset(
      frames.view,
      FRAME_HEADER_BYTES + CONTENT_HEADER_BYTES,
      propertyFlags.deliveryMode,
    );
    const routeOffset = exchange === 'headers' ? headersEnd - 4 : undefined;
    return { frames, bodyOffset: header.length + FRAME_HEADER_BYTES, routeOffset };
  });
}
