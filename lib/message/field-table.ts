import { ByteReader, createTruncatedError } from './byte-reader.ts';
import { ByteWriter } from './byte-writer.ts';
import { AmqpError } from './amqp-error.ts';
import { decodeLossless, encodeLossless } from './lossless-text.ts';

/**
 * A table value with its wire type code (RabbitMQ's codes, not the spec's).
 * Fields survive JSON: 64-bit integers beyond 2^53, NaN and the infinities are strings, byte arrays are Latin-1.
 * Names and long strings are lossless text.
 */
export type Field =
  | { type: 't'; value: boolean }
  | { type: 'b' | 'B' | 's' | 'u' | 'I' | 'i'; value: number }
  | { type: 'l' | 'L' | 'T' | 'f' | 'd'; value: number | string }
  | { type: 'D'; value: { scale: number; digits: number } }
  | { type: 'S' | 'x'; value: string }
  | { type: 'A'; value: Field[] }
  | { type: 'F'; value: FieldTable }
  | { type: 'V'; value: null };

export type FieldTable = { [name: string]: Field };

export const MAX_TABLE_DEPTH = 64;

/** Shared, since most queues and bindings keep one. */
export const EMPTY_TABLE: FieldTable = Object.freeze(Object.create(null) as FieldTable);

const LENGTH_PREFIXED = -1;
const NESTED = -2;
const UNKNOWN = -3;
const widths = new Int8Array(256).fill(UNKNOWN);
for (const [typeCodes, width] of Object.entries({ V: 0, tbB: 1, su: 2, Iif: 4, D: 5, lLTd: 8 })) {
  for (const typeCode of typeCodes) widths[typeCode.charCodeAt(0)] = width;
}
for (const typeCode of 'Sx') widths[typeCode.charCodeAt(0)] = LENGTH_PREFIXED;
for (const typeCode of 'AF') widths[typeCode.charCodeAt(0)] = NESTED;
const TABLE_TYPE_CODE = 'F'.charCodeAt(0);

/** Validates the field whose type code is at `offset` without decoding it, and returns its end offset. */
export function skipField(bytes: Buffer, offset: number, end: number, depth = 0): number {
  if (offset >= end) throw createTruncatedError();
  const typeCode = bytes[offset++];
  const width = widths[typeCode];
  if (width === UNKNOWN) throw new AmqpError('FRAME_ERROR', `unknown field type 0x${typeCode.toString(16)} in a table`);
  if (offset + (width < 0 ? 4 : width) > end) throw createTruncatedError();
  if (width >= 0) return offset + width;
  const fieldEnd =
    offset + 4 + bytes[offset] * 2 ** 24 + ((bytes[offset + 1] << 16) | (bytes[offset + 2] << 8) | bytes[offset + 3]);
  if (fieldEnd > end) throw createTruncatedError();
  if (width === NESTED) checkFields(bytes, offset + 4, fieldEnd, typeCode === TABLE_TYPE_CODE, depth + 1);
  return fieldEnd;
}

function checkFields(bytes: Buffer, start: number, end: number, hasNames: boolean, depth: number): void {
  if (depth > MAX_TABLE_DEPTH) throw new AmqpError('FRAME_ERROR', `tables nested deeper than ${MAX_TABLE_DEPTH}`);
  for (let offset = start; offset < end;)
    offset = skipField(bytes, hasNames ? offset + 1 + bytes[offset] : offset, end, depth);
}

const toJsonInteger = (value: bigint): number | string =>
  Number.isSafeInteger(Number(value)) ? Number(value) : `${value}`;
const toJsonFloat = (value: number): number | string => (Number.isFinite(value) ? value : `${value}`);

/** Decodes a field that `skipField` has validated. */
export function readField(reader: ByteReader): Field {
  const { bytes } = reader;
  const type = String.fromCharCode(reader.readOctet()) as Field['type'];
  switch (type) {
    case 't':
      return { type, value: reader.readOctet() !== 0 };
    case 'b':
    case 's':
    case 'I': {
      const width = widths[type.charCodeAt(0)];
      return { type, value: bytes.readIntBE(reader.skip(width), width) };
    }
    case 'B':
    case 'u':
    case 'i': {
      const width = widths[type.charCodeAt(0)];
      return { type, value: bytes.readUIntBE(reader.skip(width), width) };
    }
    case 'l':
    case 'L':
      return { type, value: toJsonInteger(bytes.readBigInt64BE(reader.skip(8))) };
    case 'T':
      return { type, value: toJsonInteger(bytes.readBigUInt64BE(reader.skip(8))) };
    case 'f':
      return { type, value: toJsonFloat(bytes.readFloatBE(reader.skip(4))) };
    case 'd':
      return { type, value: toJsonFloat(bytes.readDoubleBE(reader.skip(8))) };
    case 'D':
      return { type, value: { scale: reader.readOctet(), digits: reader.readLong() } };
    case 'S':
      return { type, value: decodeLossless(bytes, reader.skip(reader.readLong()), reader.position) };
    case 'x':
      return { type, value: bytes.toString('latin1', reader.skip(reader.readLong()), reader.position) };
    case 'A': {
      const value: Field[] = [];
      for (const items = reader.readBlock(); !items.isAtEnd;) value.push(readField(items));
      return { type, value };
    }
    case 'F':
      return { type, value: readCheckedFields(reader.readBlock()) };
    case 'V':
      return { type, value: null };
  }
}

function readCheckedFields(reader: ByteReader): FieldTable {
  if (reader.isAtEnd) return EMPTY_TABLE;
  // Without a prototype, names such as `__proto__` are names like any other.
  const table: FieldTable = Object.create(null) as FieldTable;
  while (!reader.isAtEnd) table[reader.readShortString()] = readField(reader);
  return table;
}

/** Checks and decodes names and fields up to the reader's end: a table without its length. */
export function readFields(reader: ByteReader): FieldTable {
  checkFields(reader.bytes, reader.position, reader.end, true, 0);
  return readCheckedFields(reader);
}

function writeField(writer: ByteWriter, field: Field): unknown {
  const width = widths[field.type.charCodeAt(0)];
  writer.writeOctet(field.type.charCodeAt(0));
  switch (field.type) {
    case 't':
      return writer.writeOctet(Number(field.value));
    case 'b':
    case 's':
    case 'I':
      return writer.writeWith(width, (bytes, offset) => bytes.writeIntBE(field.value, offset, width));
    case 'B':
    case 'u':
    case 'i':
      return writer.writeWith(width, (bytes, offset) => bytes.writeUIntBE(field.value, offset, width));
    case 'l':
    case 'L':
    case 'T':
      if (typeof field.value === 'number') return writer.writeLongLong(field.value);
      return writer.writeWith(width, (bytes, offset) =>
        bytes.writeBigUInt64BE(BigInt.asUintN(64, BigInt(field.value)), offset),
      );
    case 'f':
      return writer.writeWith(width, (bytes, offset) => bytes.writeFloatBE(Number(field.value), offset));
    case 'd':
      return writer.writeWith(width, (bytes, offset) => bytes.writeDoubleBE(Number(field.value), offset));
    case 'D':
      return writer.writeOctet(field.value.scale).writeLong(field.value.digits);
    case 'S':
      return writer.writeLongString(field.value);
    case 'x':
      return writer.writeLongBytes(Buffer.from(field.value, 'latin1'));
    case 'A':
      return writer.writeBlock(() => field.value.forEach((item) => writeField(writer, item)));
    case 'F':
      return writer.writeBlock(() => writeFields(writer, field.value));
    case 'V':
      return writer;
  }
}

/** A name whose field is `null` is left out. */
export function writeFields(writer: ByteWriter, table: Record<string, Field | null>): void {
  for (const name in table) {
    const field = table[name];
    if (field) writeField(writer.writeShortString(name), field);
  }
}

/** A table's names and fields, without its length. */
export function encodeFields(table: FieldTable): Buffer {
  const writer = new ByteWriter();
  writeFields(writer, table);
  return writer.toBuffer();
}

/** Decodes just one field of the checked names and fields in a range. */
export function findField(bytes: Buffer, start: number, end: number, name: string): Field | undefined {
  const nameBytes = name.isWellFormed() ? Buffer.byteLength(name) : encodeLossless(name).length;
  for (let offset = start; offset < end;) {
    const fieldOffset = offset + 1 + bytes[offset];
    if (bytes[offset] === nameBytes && decodeLossless(bytes, offset + 1, fieldOffset) === name) {
      return readField(new ByteReader(bytes, fieldOffset, end));
    }
    offset = skipField(bytes, fieldOffset, end);
  }
  return undefined;
}
