import { findField, type Field, type FieldTable, readFields } from './field-table.ts';
import { ByteReader } from './byte-reader.ts';
import { ByteWriter } from './byte-writer.ts';
import { getStringValue } from './field-values.ts';
import { editProperties, type PropertyEdits, propertyFlags, findPropertyOffset } from './properties.ts';
import { RECORD_HEADER_BYTES, type RecordArena, type RecordRef, getRecordTime } from '../storage/record.ts';
import { decodeLossless } from './lossless-text.ts';
import {
  ANNOTATED_FLAG,
  type Annotations,
  encodeAnnotations,
  getAnnotationBytes,
  readAnnotations,
} from './annotations.ts';

/**
 * A message is a storage record, and is never decoded as a whole. Its head contains a count of recent deaths (u16), the
 * envelope (exchange and routing key as short strings) and the properties, as on the wire. The broker's own annotations
 * may follow them. A callee may read it only during the call, unless it retains the slab.
 */
export type Message = RecordRef;

export const DEATH_COUNT_BYTES = 2;
/** The header that counts how often consumers have requeued a message. */
export const DELIVERY_COUNT = 'x-delivery-count';

export const getEnvelopeStart = (message: Message): number => message.offset + RECORD_HEADER_BYTES + DEATH_COUNT_BYTES;
export const getMessageEnd = (message: Message): number => message.offset + message.length;
export const getBodyStart = (message: Message): number => message.offset + message.length - message.bodyBytes;

export const getPropertiesEnd = (message: Message): number => getBodyStart(message) - getAnnotationBytes(message);

const skipShortString = (view: DataView, offset: number): number => offset + 1 + view.getUint8(offset);
const getRoutingKeyStart = (message: Message): number => skipShortString(message.slab.view, getEnvelopeStart(message));

export function getPropertiesStart(message: Message): number {
  const { view } = message.slab;
  return skipShortString(view, skipShortString(view, getEnvelopeStart(message)));
}

function readShortString({ slab: { bytes } }: Message, offset: number): string {
  return decodeLossless(bytes, offset + 1, offset + 1 + bytes[offset]);
}

export const getExchangeName = (message: Message): string => readShortString(message, getEnvelopeStart(message));
export const getRoutingKey = (message: Message): string => readShortString(message, getRoutingKeyStart(message));
export const getPropertyFlags = (message: Message): number => message.slab.view.getUint16(getPropertiesStart(message));
export const getPropertyBytes = (message: Message): Buffer =>
  message.slab.bytes.subarray(getPropertiesStart(message), getPropertiesEnd(message));
export const getBody = (message: Message): Buffer =>
  message.slab.bytes.subarray(getBodyStart(message), getMessageEnd(message));

/** How many leading `x-death` entries the broker has added since a client last published the message. */
export const getRecentDeathCount = (message: Message): number =>
  message.slab.view.getUint16(message.offset + RECORD_HEADER_BYTES) & ~ANNOTATED_FLAG;

/** The offset of the property with `flag`, or -1 if it is absent. */
function locateProperty(message: Message, flag: number): number {
  const { view } = message.slab;
  const start = getPropertiesStart(message);
  return view.getUint16(start) & flag ? findPropertyOffset(view, start, flag) : -1;
}

function getOctetProperty(message: Message, flag: number): number {
  const offset = locateProperty(message, flag);
  return offset < 0 ? 0 : message.slab.view.getUint8(offset);
}

export const isPersistent = (message: Message): boolean => getOctetProperty(message, propertyFlags.deliveryMode) === 2;
export const getPriority = (message: Message): number => getOctetProperty(message, propertyFlags.priority);

export function getStringProperty(message: Message, flag: number): string | undefined {
  const offset = locateProperty(message, flag);
  return offset < 0 ? undefined : readShortString(message, offset);
}

/** The message's own time to live in milliseconds: Infinity without one, NaN if it is not all digits. */
export function getExpirationMs(message: Message): number {
  const offset = locateProperty(message, propertyFlags.expiration);
  if (offset < 0) return Infinity;
  const { bytes } = message.slab;
  let milliseconds = bytes[offset] > 0 ? 0 : NaN;
  for (let digit = offset + 1; digit <= offset + bytes[offset]; digit++) {
    milliseconds = bytes[digit] >= 0x30 && bytes[digit] <= 0x39 ? milliseconds * 10 + bytes[digit] - 0x30 : NaN;
  }
  return milliseconds;
}

export function getHeader(message: Message, name: string): Field | undefined {
  const offset = locateProperty(message, propertyFlags.headers);
  const { bytes, view } = message.slab;
  return offset < 0 ? undefined : findField(bytes, offset + 4, offset + 4 + view.getUint32(offset), name);
}

/** The strings in a header that holds a list. */
export function getHeaderStrings(message: Message, name: string): string[] {
  const field = getHeader(message, name);
  return field?.type === 'A' ? field.value.flatMap((item) => getStringValue(item) ?? []) : [];
}

export function getHeaders(message: Message): FieldTable | undefined {
  const offset = locateProperty(message, propertyFlags.headers);
  return offset < 0 ? undefined : readFields(new ByteReader(message.slab.bytes, offset).readBlock());
}

export type MessageFields = Annotations & {
  exchange: string;
  routingKey: string;
  /** Encoded, from the flags on. */
  properties: Uint8Array;
  body: Uint8Array;
  time?: number;
  recentDeaths?: number;
};

/** The caller releases the slab of the message. */
export function createMessage(arena: RecordArena, fields: MessageFields): Message {
  const { properties } = fields;
  const annotations = encodeAnnotations(fields);
  const prefix = new ByteWriter()
    .writeShort((fields.recentDeaths ?? 0) | (annotations ? ANNOTATED_FLAG : 0))
    .writeShortString(fields.exchange)
    .writeShortString(fields.routingKey)
    .toBuffer();
  const headBytes = prefix.length + properties.length + (annotations?.length ?? 0);
  const message = arena.allocate(headBytes, fields.body.length, fields.time ?? Date.now());
  message.slab.bytes.set(prefix, message.offset + RECORD_HEADER_BYTES);
  message.slab.bytes.set(properties, message.offset + RECORD_HEADER_BYTES + prefix.length);
  if (annotations) message.slab.bytes.set(annotations, getBodyStart(message) - annotations.length);
  message.slab.bytes.set(fields.body, getBodyStart(message));
  return message;
}

export type MessageEdits = Partial<Omit<MessageFields, 'properties'>> & { properties?: PropertyEdits };

/** A changed copy, timed now unless `edits` says otherwise. The caller releases its slab. */
export function editMessage(arena: RecordArena, message: Message, edits: MessageEdits): Message {
  const { bccKeys, transfer } = readAnnotations(message);
  return createMessage(arena, {
    bccKeys: edits.bccKeys ?? bccKeys,
    transfer: edits.transfer ?? transfer,
    time: edits.time,
    recentDeaths: edits.recentDeaths,
    exchange: edits.exchange ?? getExchangeName(message),
    routingKey: edits.routingKey ?? getRoutingKey(message),
    properties: editProperties(getPropertyBytes(message), edits.properties ?? {}),
    body: edits.body ?? getBody(message),
  });
}

/**
 * Calls `callback` with a copy without the header `name`, which the broker adds on delivery. A client that republishes
 * a message keeps such headers, and some clients read the first of two headers with the same name.
 */
export function withHeaderRemoved(
  arena: RecordArena,
  message: Message,
  name: string,
  callback: (copy: Message) => void,
): void {
  const copy = editMessage(arena, message, {
    time: getRecordTime(message),
    recentDeaths: getRecentDeathCount(message),
    properties: { headers: { [name]: null } },
  });
  callback(copy);
  copy.slab.release();
}
