import { Slab } from '../memory/slab.ts';
import { ByteReader, createTruncatedError } from './byte-reader.ts';
import { ByteWriter } from './byte-writer.ts';
import { AmqpError } from './amqp-error.ts';
import { encodeFields, type Field, type FieldTable, readFields, skipField, writeFields } from './field-table.ts';

/** The flag of each property of the basic class; they follow the flags in this order. */
export const propertyFlags = {
  contentType: 0x8000,
  contentEncoding: 0x4000,
  headers: 0x2000,
  deliveryMode: 0x1000,
  priority: 0x0800,
  correlationId: 0x0400,
  replyTo: 0x0200,
  expiration: 0x0100,
  messageId: 0x0080,
  timestamp: 0x0040,
  type: 0x0020,
  userId: 0x0010,
  appId: 0x0008,
  clusterId: 0x0004,
} as const;

type PropertyName = keyof typeof propertyFlags;
type NumericName = 'deliveryMode' | 'priority' | 'timestamp';
export type Properties = {
  [Name in PropertyName]?: Name extends 'headers' ? FieldTable : Name extends NumericName ? number : string;
};

/** What to change in a message's properties. `null` removes; everything else keeps its bytes. */
export type PropertyEdits = { [Name in Exclude<PropertyName, 'headers'>]?: Properties[Name] | null } & {
  headers?: Record<string, Field | null>;
};

const HEADERS = propertyFlags.headers;
const TIMESTAMP = propertyFlags.timestamp;
const OCTETS = propertyFlags.deliveryMode | propertyFlags.priority;
/** Enough for the headers of a dead letter. */
const EDIT_HEADROOM_BYTES = 512;
const flagsByName = Object.entries(propertyFlags) as [PropertyName, number][];

const getHighestFlag = (flags: number): number => 1 << (31 - Math.clz32(flags));

function getPropertySize(view: DataView, offset: number, flag: number): number {
  if (flag & OCTETS) return 1;
  if (flag === HEADERS) return 4 + view.getUint32(offset);
  return flag === TIMESTAMP ? 8 : 1 + view.getUint8(offset);
}

/** The offset that the property `flag` has, or would have, in validated properties that begin at `start`. */
export function findPropertyOffset(view: DataView, start: number, flag: number): number {
  let offset = start + 2;
  for (let precedingFlags = view.getUint16(start) & -(flag << 1); precedingFlags !== 0;) {
    const next = getHighestFlag(precedingFlags);
    offset += getPropertySize(view, offset, next);
    precedingFlags ^= next;
  }
  return offset;
}

const LETTER_B = 0x42;
const LETTERS_CC = 0x4343;
const PREPARE_ID = Buffer.from('x-prepare-id');

function isPrepareId(bytes: Buffer, offset: number): boolean {
  for (let index = 0; index < PREPARE_ID.length; index++) if (bytes[offset + index] !== PREPARE_ID[index]) return false;
  return true;
}

/**
 * Checks a publisher's properties, so that no consumer gets malformed ones.
 * Returns whether a header that changes the route is there: CC, BCC or x-prepare-id.
 */
export function checkProperties(input: Slab, start: number, end: number): boolean {
  const { view, bytes } = input;
  if (start + 2 > end) throw createTruncatedError();
  let flags = view.getUint16(start);
  if (flags & 3)
    throw new AmqpError('FRAME_ERROR', `unknown property flags 0x${flags.toString(16)} in a content header`);
  let hasRouteHeaders = false;
  let offset = start + 2;
  while (flags !== 0) {
    const flag = getHighestFlag(flags);
    flags ^= flag;
    if (offset + (flag === HEADERS ? 4 : 1) > end) throw createTruncatedError();
    const propertyEnd = offset + getPropertySize(view, offset, flag);
    if (propertyEnd > end) throw createTruncatedError();
    for (let name = offset + 4; flag === HEADERS && name < propertyEnd;) {
      const nameBytes = bytes[name];
      const fieldEnd = skipField(bytes, name + 1 + nameBytes, propertyEnd);
      if (nameBytes === 2 || (nameBytes === 3 && bytes[name + 1] === LETTER_B)) {
        hasRouteHeaders ||= view.getUint16(name + nameBytes - 1) === LETTERS_CC;
      } else if (nameBytes === PREPARE_ID.length) {
        hasRouteHeaders ||= isPrepareId(bytes, name + 1);
      }
      name = fieldEnd;
    }
    offset = propertyEnd;
  }
  if (offset !== end)
    throw new AmqpError('FRAME_ERROR', `${end - offset} trailing bytes after the properties in a content header`);
  return hasRouteHeaders;
}

export function decodeProperties(bytes: Buffer): Properties {
  const reader = new ByteReader(bytes);
  const flags = reader.readShort();
  const properties: Record<string, unknown> = {};
  for (const [name, flag] of flagsByName) {
    if (!(flags & flag)) continue;
    if (flag === HEADERS) properties[name] = readFields(reader.readBlock());
    else if (flag & OCTETS) properties[name] = reader.readOctet();
    else properties[name] = flag === TIMESTAMP ? reader.readLongLong() : reader.readShortString();
  }
  return properties as Properties;
}

function writeEditedHeaders(writer: ByteWriter, fields: Buffer, edits: Record<string, Field | null>): void {
  for (let offset = 0; offset < fields.length;) {
    const fieldOffset = offset + 1 + fields[offset];
    const end = skipField(fields, fieldOffset, fields.length);
    if (!Object.hasOwn(edits, fields.toString('utf8', offset + 1, fieldOffset)))
      writer.writeBytes(fields.subarray(offset, end));
    offset = end;
  }
  writeFields(writer, edits);
}

/** Applies `edits` to checked properties. */
export function editProperties(original: Buffer, edits: PropertyEdits): Buffer {
  const view = new DataView(original.buffer, original.byteOffset, original.length);
  const writer = new ByteWriter(original.length + EDIT_HEADROOM_BYTES).writeShort(0);
  let flags = 0;
  let offset = 2;
  for (const [name, flag] of flagsByName) {
    const start = offset;
    if (view.getUint16(0) & flag) offset += getPropertySize(view, offset, flag);
    const edit = edits[name];
    if (edit === null || (edit === undefined && offset === start)) continue;
    flags |= flag;
    if (edit === undefined) writer.writeBytes(original.subarray(start, offset));
    else if (typeof edit === 'string') writer.writeShortString(edit);
    else if (typeof edit === 'number' && flag === TIMESTAMP) writer.writeLongLong(edit);
    else if (typeof edit === 'number') writer.writeOctet(edit);
    else writer.writeBlock(() => writeEditedHeaders(writer, original.subarray(start + 4, offset), edit));
  }
  const edited = writer.toBuffer();
  edited.writeUInt16BE(flags);
  return edited;
}

export function encodeProperties(properties: Properties): Buffer {
  return editProperties(Buffer.alloc(2), properties);
}

/** The bytes by which the validated properties at `start` grow when the encoded `fields` are added to their headers. */
export function computeAddedHeaderBytes(fields: Slab, source: Slab, start: number): number {
  return source.view.getUint16(start) & HEADERS ? fields.bytes.length : 4 + fields.bytes.length;
}

/** The added fields go last in the table. */
export function copyAddingHeaders(
  fields: Slab,
  source: Slab,
  start: number,
  end: number,
  target: Slab,
  offset: number,
): void {
  const flags = source.view.getUint16(start);
  const table = findPropertyOffset(source.view, start, HEADERS);
  const originalBytes = flags & HEADERS ? source.view.getUint32(table) : 0;
  const tableEnd = flags & HEADERS ? table + 4 + originalBytes : table;
  const newTable = offset + table - start;
  const added = newTable + 4 + originalBytes;
  const addedBytes = fields.bytes.length;
  target.copyFrom(source, start, tableEnd - start, offset);
  target.view.setUint16(offset, flags | HEADERS);
  target.view.setUint32(newTable, originalBytes + addedBytes);
  target.copyFrom(fields, 0, addedBytes, added);
  target.copyFrom(source, tableEnd, end - tableEnd, added + addedBytes);
}

/** An integer header to add on delivery, encoded once and given a new value for each message. */
export class CounterHeader {
  private readonly encoded: Slab;
  private readonly valueOffset: number;

  constructor(name: string) {
    this.encoded = Slab.wrap(encodeFields({ [name]: { type: 'l', value: 0 } }));
    this.valueOffset = this.encoded.bytes.length - 8;
  }

  static readValue({ bytes, view }: Slab): number {
    return view.getUint32(bytes.length - 8) * 2 ** 32 + view.getUint32(bytes.length - 4);
  }

  /** The encoded field, valid until the next call. */
  encodeValue(value: number): Slab {
    const { encoded, valueOffset } = this;
    encoded.view.setUint32(valueOffset, value < 2 ** 32 ? 0 : value / 2 ** 32);
    encoded.view.setUint32(valueOffset + 4, value);
    return encoded;
  }
}
