import { isUtf8 } from 'node:buffer';
import { encodeEntries, RawFieldReader, encodeLengthPrefixed, type RawTable, encodeUnsigned } from './fields.ts';

export const FRAME = { method: 1, header: 2, body: 3, heartbeat: 8 };

const CLOSE = 'code:2 text:shortstr classId:2 methodId:2';
const TUNE = 'channelMax:2 frameMax:4 heartbeat:2';
const ROUTE = 'exchange:shortstr key:shortstr';

/** Class id, method id and `name:type` of each argument; a number is an integer of that many bytes. */
const METHODS = {
  'connection.start': [10, 10, 'major:1 minor:1 properties:table mechanisms:longstr locales:longstr'],
  'connection.start-ok': [10, 11, 'properties:table mechanism:shortstr response:longstr locale:shortstr'],
  'connection.tune': [10, 30, TUNE],
  'connection.tune-ok': [10, 31, TUNE],
  'connection.open': [10, 40, 'vhost:shortstr capabilities:shortstr insist:bit'],
  'connection.open-ok': [10, 41, ''],
  'connection.close': [10, 50, CLOSE],
  'connection.close-ok': [10, 51, ''],
  'connection.blocked': [10, 60, 'reason:shortstr'],
  'channel.open': [20, 10, 'reserved:shortstr'],
  'channel.open-ok': [20, 11, ''],
  'channel.flow': [20, 20, 'active:bit'],
  'channel.flow-ok': [20, 21, 'active:bit'],
  'channel.close': [20, 40, CLOSE],
  'channel.close-ok': [20, 41, ''],
  'access.request': [30, 10, 'realm:shortstr exclusive:bit'],
  'access.request-ok': [30, 11, 'ticket:2'],
  'exchange.declare': [40, 10, ''],
  'exchange.delete': [40, 20, ''],
  'exchange.bind': [40, 30, ''],
  'queue.declare': [50, 10, 'ticket:2 queue:shortstr passive:bit durable:bit arguments:table'],
  'queue.declare-ok': [50, 11, 'queue:shortstr messages:4 consumers:4'],
  'queue.bind': [50, 20, `ticket:2 queue:shortstr ${ROUTE} noWait:bit arguments:table`],
  'queue.bind-ok': [50, 21, ''],
  'queue.purge': [50, 30, ''],
  'queue.delete': [50, 40, 'ticket:2 queue:shortstr ifUnused:bit'],
  'queue.delete-ok': [50, 41, 'messages:4'],
  'basic.qos': [60, 10, 'size:4 count:2 global:bit'],
  'basic.qos-ok': [60, 11, ''],
  'basic.consume': [60, 20, 'ticket:2 queue:shortstr tag:shortstr noLocal:bit noAck:bit arguments:table'],
  'basic.consume-ok': [60, 21, 'tag:shortstr'],
  'basic.cancel': [60, 30, 'tag:shortstr noWait:bit'],
  'basic.publish': [60, 40, `ticket:2 ${ROUTE} mandatory:bit immediate:bit`],
  'basic.return': [60, 50, `code:2 text:shortstr ${ROUTE}`],
  'basic.deliver': [60, 60, `tag:shortstr deliveryTag:8 redelivered:bit ${ROUTE}`],
  'basic.get': [60, 70, 'ticket:2 queue:shortstr noAck:bit'],
  'basic.get-ok': [60, 71, `deliveryTag:8 redelivered:bit ${ROUTE} messages:4`],
  'basic.get-empty': [60, 72, ''],
  'basic.ack': [60, 80, 'deliveryTag:8 multiple:bit'],
  'basic.reject': [60, 90, 'deliveryTag:8 requeue:bit'],
  'basic.recover': [60, 110, 'requeue:bit'],
  'basic.nack': [60, 120, 'deliveryTag:8 multiple:bit requeue:bit'],
  'confirm.select': [85, 10, 'noWait:bit'],
  'confirm.select-ok': [85, 11, ''],
  'tx.select': [90, 10, ''],
  'tx.select-ok': [90, 11, ''],
  'tx.commit': [90, 20, ''],
  'tx.commit-ok': [90, 21, ''],
  'tx.rollback': [90, 30, ''],
  'tx.rollback-ok': [90, 31, ''],
} as const;

const PROPERTIES = parseLayout(
  'contentType:shortstr contentEncoding:shortstr headers:table deliveryMode:1 priority:1 correlationId:shortstr ' +
    'replyTo:shortstr expiration:shortstr messageId:shortstr timestamp:8 type:shortstr userId:shortstr ' +
    'appId:shortstr clusterId:shortstr',
);

export type MethodName = keyof typeof METHODS;
type Value = number | boolean | string | Buffer | RawTable;
/** The arguments of a method or the properties of a message. An argument left out is sent as zero or empty. */
export type Values = Record<string, Value>;
export type Method = { name: string; values: Values };
type Layout = { name: string; type: string }[];

function parseLayout(layout: string): Layout {
  return [...layout.matchAll(/(\w+):(\w+)/g)].map(([, name, type]) => ({ name, type }));
}

function encodeValue(type: string, value: Value | undefined): Buffer {
  if (type === 'table') return encodeLengthPrefixed(encodeEntries((value ?? {}) as RawTable), 4);
  if (type.endsWith('str')) return encodeLengthPrefixed((value ?? '') as string | Buffer, type === 'shortstr' ? 1 : 4);
  return encodeUnsigned(Number(value ?? 0), Number(type));
}

function decodeValue(type: string, reader: RawFieldReader): Value {
  if (type === 'table') return reader.readTable();
  if (!type.endsWith('str')) return reader.readUnsigned(Number(type));
  const bytes = reader.readLengthPrefixed(type === 'shortstr' ? 1 : 4);
  return isUtf8(bytes) ? bytes.toString() : bytes;
}

export function encodeFrame(type: number, channel: number, payload: Buffer): Buffer {
  return Buffer.concat([
    encodeUnsigned(type, 1),
    encodeUnsigned(channel, 2),
    encodeLengthPrefixed(payload, 4),
    encodeUnsigned(0xce, 1),
  ]);
}

export function encodeMethod(name: MethodName, values: Values): Buffer {
  const [classId, methodId, layout] = METHODS[name];
  const chunks = [encodeUnsigned(classId, 2), encodeUnsigned(methodId, 2)];
  let bit = 0;
  for (const { name: argument, type } of parseLayout(layout)) {
    if (type !== 'bit') chunks.push(encodeValue(type, values[argument]));
    else if (bit === 0) chunks.push(Buffer.alloc(1));
    if (type === 'bit' && values[argument]) chunks[chunks.length - 1][0] |= 1 << bit;
    bit = type === 'bit' ? bit + 1 : 0;
  }
  return Buffer.concat(chunks);
}

/** Returns `class/method` in numbers for a method that is not in the table. */
export function getMethodName(classId: number, methodId: number): string {
  const entry = Object.entries(METHODS).find(([, ids]) => ids[0] === classId && ids[1] === methodId);
  return entry?.[0] ?? `${classId}/${methodId}`;
}

export function decodeMethod(payload: Buffer): Method {
  const reader = new RawFieldReader(payload);
  const name = getMethodName(reader.readUnsigned(2), reader.readUnsigned(2));
  const values: Values = {};
  let bits = 0;
  let bit = 0;
  for (const { name: argument, type } of parseLayout(METHODS[name as MethodName]?.[2] ?? '')) {
    if (type === 'bit' && bit === 0) bits = reader.readUnsigned(1);
    values[argument] = type === 'bit' ? (bits & (1 << bit)) !== 0 : decodeValue(type, reader);
    bit = type === 'bit' ? bit + 1 : 0;
  }
  return { name, values };
}

export function encodeHeader(bodyBytes: number, properties: Values): Buffer {
  const present = PROPERTIES.filter(({ name }) => name in properties);
  const flags = present.reduce((sum, property) => sum | (0x8000 >> PROPERTIES.indexOf(property)), 0);
  const encoded = present.map(({ name, type }) => encodeValue(type, properties[name]));
  return Buffer.concat([
    encodeUnsigned(60, 2),
    encodeUnsigned(0, 2),
    encodeUnsigned(bodyBytes, 8),
    encodeUnsigned(flags, 2),
    ...encoded,
  ]);
}

export function decodeHeader(payload: Buffer): { bodyBytes: number; properties: Values } {
  const reader = new RawFieldReader(payload.subarray(4));
  const bodyBytes = reader.readUnsigned(8);
  const flags = reader.readUnsigned(2);
  const present = PROPERTIES.filter((_, index) => flags & (0x8000 >> index));
  const properties = Object.fromEntries(present.map(({ name, type }) => [name, decodeValue(type, reader)]));
  return { bodyBytes, properties };
}
