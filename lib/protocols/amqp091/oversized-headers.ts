import { REPLY_QUEUE } from '../../broker/direct-replies.ts';
import { type Message, getPropertiesEnd, getPropertiesStart, getStringProperty } from '../../message/message.ts';
import { Slab } from '../../memory/slab.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { skipField } from '../../message/field-table.ts';
import { CONTENT_HEADER_BYTES, FRAME_OVERHEAD_BYTES } from './frames.ts';
import {
  computeAddedHeaderBytes,
  copyAddingHeaders,
  propertyFlags,
  findPropertyOffset,
} from '../../message/properties.ts';

/** The headers that the broker adds, in the order in which they are omitted. The first six repeat `x-death`. */
const BROKER_HEADERS = [
  'x-last-death-exchange',
  'x-last-death-reason',
  'x-last-death-queue',
  'x-first-death-exchange',
  'x-first-death-reason',
  'x-first-death-queue',
  'x-death',
  'x-retry-queued-at',
  'x-prepare-user',
  'x-delivery-count',
  'x-partition',
  'x-stream-offset',
];
const LETTER_X = 0x78;
const ARRAY_TYPE = 0x41;

type ByteRange = { start: number; end: number };

function findBrokerHeaders(bytes: Buffer, table: ByteRange): Map<string, ByteRange> {
  const ranges = new Map<string, ByteRange>();
  for (let start = table.start; start < table.end;) {
    const valueStart = start + 1 + bytes[start];
    const end = skipField(bytes, valueStart, table.end);
    const name = bytes[start + 1] === LETTER_X ? bytes.toString('latin1', start + 1, valueStart) : '';
    if (BROKER_HEADERS.includes(name)) ranges.set(name, { start, end });
    start = end;
  }
  return ranges;
}

/**
 * Shortens an array by at least `excessBytes`, and returns the range to omit: its last items, or else all of `field`.
 */
function truncateField(bytes: Buffer, field: ByteRange, excessBytes: number): ByteRange {
  const typeOffset = field.start + 1 + bytes[field.start];
  if (bytes[typeOffset] !== ARRAY_TYPE) return field;
  const itemsStart = typeOffset + 5;
  let keptEnd = itemsStart;
  while (keptEnd < field.end) {
    const itemEnd = skipField(bytes, keptEnd, field.end);
    if (itemEnd > field.end - excessBytes) break;
    keptEnd = itemEnd;
  }
  if (keptEnd === itemsStart) return field;
  bytes.writeUInt32BE(keptEnd - itemsStart, typeOffset + 1);
  return { start: keptEnd, end: field.end };
}

/**
 * A content header cannot be split, and clients drop the connection at a frame over frame-max, so such a message would
 * block its queue forever. Returns the properties from `start` to `end` with `addedFields`, less as many of the
 * broker's headers as it takes to fit `maxBytes`; or undefined if the publisher's own properties do not fit.
 */
export function fitProperties(
  source: Slab,
  { start, end }: ByteRange,
  addedFields: Slab | undefined,
  maxBytes: number,
): Slab | undefined {
  const fields = addedFields ?? Slab.EMPTY;
  const copy = Slab.wrap(Buffer.alloc(end - start + computeAddedHeaderBytes(fields, source, start)));
  copyAddingHeaders(fields, source, start, end, copy, 0);
  const { bytes, view } = copy;
  const lengthOffset = findPropertyOffset(view, 0, propertyFlags.headers);
  const tableBytes = view.getUint32(lengthOffset);
  const ranges = findBrokerHeaders(bytes, { start: lengthOffset + 4, end: lengthOffset + 4 + tableBytes });

  const omittedRanges: ByteRange[] = [];
  let omittedBytes = 0;
  for (const name of BROKER_HEADERS) {
    const field = ranges.get(name);
    const excessBytes = bytes.length - omittedBytes - maxBytes;
    if (!field || excessBytes <= 0) continue;
    const range = truncateField(bytes, field, excessBytes);
    omittedRanges.push(range);
    omittedBytes += range.end - range.start;
  }
  // A publisher may leave the frame's own bytes out of frame-max.
  if (omittedBytes === 0 || bytes.length - omittedBytes > maxBytes + FRAME_OVERHEAD_BYTES) return undefined;

  view.setUint32(lengthOffset, tableBytes - omittedBytes);
  for (const range of omittedRanges.sort((a, b) => b.start - a.start)) bytes.copyWithin(range.start, range.end);
  return Slab.wrap(bytes.subarray(0, bytes.length - omittedBytes));
}

/**
 * The address that replaces `amq.rabbitmq.reply-to` cannot be omitted, so a request that it makes too large is
 * rejected.
 */
export function checkReplyAddressFits(message: Message, replyAddress: string, frameMax: number): void {
  const propertyBytes =
    getPropertiesEnd(message) - getPropertiesStart(message) + replyAddress.length - REPLY_QUEUE.length;
  const frameBytes = FRAME_OVERHEAD_BYTES + CONTENT_HEADER_BYTES + propertyBytes;
  if (frameBytes <= frameMax || getStringProperty(message, propertyFlags.replyTo) !== REPLY_QUEUE) return;
  throw new AmqpError(
    'PRECONDITION_FAILED',
    `with its direct reply address the content header takes ${frameBytes} bytes, and frame-max is ${frameMax}`,
  );
}
