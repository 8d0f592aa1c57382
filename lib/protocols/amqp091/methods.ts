import type { Slab } from '../../memory/slab.ts';
import { ByteReader } from '../../message/byte-reader.ts';
import { ByteWriter } from '../../message/byte-writer.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { type FieldTable, readFields, writeFields } from '../../message/field-table.ts';
import { FRAME_END, METHOD_FRAME } from './frames.ts';
import { methodTable } from './method-table.ts';

type Domains = {
  bit: boolean;
  octet: number;
  short: number;
  long: number;
  longlong: number;
  shortstr: string;
  longstr: Buffer;
  table: FieldTable;
};
type Domain = keyof Domains;
type Values<Fields> = { -readonly [Key in keyof Fields]: Domains[Fields[Key] & Domain] };

export type MethodName = keyof typeof methodTable;
export type Method<Name extends MethodName = MethodName> = {
  [Key in Name]: { name: Key } & Values<(typeof methodTable)[Key][2]>;
}[Name];

/** The class id and method id as the one 32-bit number that starts a method frame. */
export function getMethodId(name: MethodName): number {
  return (methodTable[name][0] << 16) | methodTable[name][1];
}

const layouts = new Map(
  (Object.keys(methodTable) as MethodName[]).map((name) => [
    getMethodId(name),
    { name, fields: Object.entries(methodTable[name][2]) as [string, Domain][] },
  ]),
);

/** Names, binding keys and tags must be UTF-8, as on RabbitMQ. The envelope of a publish is not decoded here. */
function readUtf8ShortString(reader: ByteReader): string {
  const text = reader.readShortString();
  if (text.isWellFormed()) return text;
  throw new AmqpError('FRAME_ERROR', `Malformed UTF-8 in shortstr '${text}'`);
}

function readValue(reader: ByteReader, domain: Exclude<Domain, 'bit'>): Domains[Domain] {
  switch (domain) {
    case 'longlong':
      return reader.readLongLong();
    case 'shortstr':
      return readUtf8ShortString(reader);
    case 'longstr':
      return Buffer.from(reader.readLongBytes());
    case 'table':
      return readFields(reader.readBlock());
    case 'octet':
      return reader.readOctet();
    case 'short':
      return reader.readShort();
    case 'long':
      return reader.readLong();
  }
}

function writeValue(writer: ByteWriter, domain: Exclude<Domain, 'bit'>, value: unknown): ByteWriter {
  switch (domain) {
    case 'longlong':
      return writer.writeLongLong(value as number);
    case 'shortstr':
      return writer.writeShortString(value as string);
    case 'longstr':
      return writer.writeLongBytes(value as Buffer);
    case 'table':
      return writer.writeBlock(() => writeFields(writer, value as FieldTable));
    case 'octet':
      return writer.writeOctet(value as number);
    case 'short':
      return writer.writeShort(value as number);
    case 'long':
      return writer.writeLong(value as number);
  }
}

/** Decodes the payload of a method frame. The result shares no bytes with the input. */
export function decodeMethod(bytes: Buffer, start = 0, end = bytes.length): Method {
  const reader = new ByteReader(bytes, start, end);
  const id = reader.readLong();
  const layout = layouts.get(id);
  if (!layout) throw new AmqpError('COMMAND_INVALID', `unknown method ${id >>> 16}.${id & 0xffff}`);
  const method: Record<string, unknown> = { name: layout.name };
  let bits = 0;
  let bitIndex = 0;
  for (const [field, domain] of layout.fields) {
    if (domain === 'bit' && bitIndex === 0) bits = reader.readOctet();
    method[field] = domain === 'bit' ? ((bits >> bitIndex) & 1) === 1 : readValue(reader, domain);
    bitIndex = domain === 'bit' ? bitIndex + 1 : 0;
  }
  if (!reader.isAtEnd)
    throw new AmqpError('FRAME_ERROR', `${end - reader.position} trailing bytes after '${layout.name}'`);
  return method as Method;
}

/** Encodes a whole method frame. */
export function encodeMethod(channel: number, method: Method): Buffer {
  const id = getMethodId(method.name);
  const values: Record<string, unknown> = method;
  const writer = new ByteWriter().writeOctet(METHOD_FRAME).writeShort(channel);
  writer.writeBlock(() => {
    writer.writeLong(id);
    let bitIndex = 0;
    for (const [field, domain] of layouts.get(id)!.fields) {
      if (domain !== 'bit') writeValue(writer, domain, values[field]);
      else if (bitIndex === 0) writer.writeOctet(Number(values[field]));
      else writer.writeWith(0, (bytes, offset) => (bytes[offset - 1] |= Number(values[field]) << bitIndex));
      bitIndex = domain === 'bit' ? bitIndex + 1 : 0;
    }
  });
  return writer.writeOctet(FRAME_END).toBuffer();
}

/** The id of the method whose payload is given; 0 if that is too short to have one. */
export function readMethodId(input: Slab, start: number, end: number): number {
  return end - start < 4 ? 0 : input.view.getInt32(start);
}

/** `methodId` is the offending method's, or 0. */
export function createCloseMethod(
  name: 'channel.close' | 'connection.close',
  reason: AmqpError,
  methodId: number,
): Method {
  const { code: replyCode, replyText } = reason;
  return { name, replyCode, replyText, classId: methodId >>> 16, methodId: methodId & 0xffff };
}
