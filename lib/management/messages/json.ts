import { isUtf8 } from 'node:buffer';
import { StringDecoder } from 'node:string_decoder';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { SchemaObject } from 'ajv';
import type { BrowsedMessage } from '../../broker/queue-engine.ts';
import { tableToJson } from '../../message/field-values.ts';
import { decodeProperties, encodeProperties } from '../../message/properties.ts';
import type { MessageInfo, MessageProperties } from '../api-types.ts';
import { orNull, parseFieldTable } from '../http/request-schemas.ts';
import * as is from '../http/schema.ts';
import { PROPERTY_NAMES } from './property-names.ts';
import { formatForDisplay } from '../../message/lossless-text.ts';

/** A message for a response. `body` may be truncated, and `metadata` is copied into the JSON unchanged. */
export type ReadMessage = {
  metadata: Pick<MessageInfo, 'exchange' | 'routing_key' | 'redelivered' | 'payload_bytes'> & Record<string, unknown>;
  properties: Buffer;
  body: Buffer;
};

/** A multiple of three, so that base64 fragments can be concatenated. */
const FRAGMENT_BYTES = 3 * 128 * 1024;
const MAX_CHARACTER_BYTES = 4;

export const PROPERTIES: SchemaObject = orNull(
  is.objectOrEmpty({
    properties: {
      ...Object.fromEntries(PROPERTY_NAMES.map(([, name]) => [name, is.shortString])),
      headers: orNull(is.table),
      delivery_mode: is.integer(0, 2),
      priority: is.integer(0, 255),
      timestamp: is.integer(0),
    },
  }),
);

export function propertiesFromJson(json: MessageProperties): Buffer {
  const properties = Object.fromEntries(PROPERTY_NAMES.map(([codecName, apiName]) => [codecName, json[apiName]]));
  return encodeProperties({ ...properties, headers: json.headers ? parseFieldTable(json.headers) : undefined });
}

function propertiesToJson(bytes: Buffer): MessageProperties | undefined {
  const decoded = decodeProperties(bytes);
  const properties = { ...decoded, headers: decoded.headers && tableToJson(decoded.headers) };
  const definedNames = PROPERTY_NAMES.filter(([codecName]) => properties[codecName] !== undefined);
  return definedNames.length > 0
    ? Object.fromEntries(definedNames.map(([codecName, apiName]) => [apiName, properties[codecName]]))
    : undefined;
}

/** Returns the body if it is UTF-8, without a final character that truncation split. */
function getUtf8Payload({ body, metadata }: ReadMessage): Buffer | undefined {
  const attemptCount = body.length < metadata.payload_bytes ? Math.min(MAX_CHARACTER_BYTES, body.length || 1) : 1;
  return Array.from({ length: attemptCount }, (_, trimmedBytes) => body.subarray(0, body.length - trimmedBytes)).find(
    (prefix) => isUtf8(prefix),
  );
}

type SerializationOptions = { asBase64: boolean; noProperties: object };

const formatStrings = (_key: string, value: unknown): unknown =>
  typeof value === 'string' ? formatForDisplay(value) : value;

function* generateMessageFragments(
  message: ReadMessage,
  { asBase64, noProperties }: SerializationOptions,
): Iterable<string> {
  const text = asBase64 ? undefined : getUtf8Payload(message);
  const payload = text ?? message.body;
  const properties = propertiesToJson(message.properties) ?? noProperties;
  const head = { ...message.metadata, properties, payload_encoding: text ? 'string' : 'base64' };
  const decoder = new StringDecoder();
  yield `${JSON.stringify(head, formatStrings).slice(0, -1)},"payload":"`;
  for (let start = 0; start < payload.length; start += FRAGMENT_BYTES) {
    const fragment = payload.subarray(start, start + FRAGMENT_BYTES);
    yield text ? JSON.stringify(decoder.write(fragment)).slice(1, -1) : fragment.toString('base64');
  }
  yield '"}';
}

function* generateListFragments(messages: readonly ReadMessage[], options: SerializationOptions): Iterable<string> {
  yield '[';
  for (const [index, message] of messages.entries()) {
    if (index > 0) yield ',';
    yield* generateMessageFragments(message, options);
  }
  yield ']';
}

async function* joinIntoChunks(fragments: Iterable<string>): AsyncGenerator<string> {
  let chunk = '';
  for (const fragment of fragments) {
    if (chunk.length >= FRAGMENT_BYTES / 2) {
      yield chunk;
      chunk = '';
      await nextTurn();
    }
    chunk += fragment;
  }
  yield chunk;
}

/** Yields a `MessageInfo` as JSON, in chunks of bounded size. */
export const generateMessageChunks = (message: ReadMessage, options: SerializationOptions) =>
  joinIntoChunks(generateMessageFragments(message, options));
export const generateMessageListChunks = (messages: readonly ReadMessage[], options: SerializationOptions) =>
  joinIntoChunks(generateListFragments(messages, options));

export const BROWSE_OPTIONS: SerializationOptions = { asBase64: false, noProperties: {} };

export function decodeBrowsedMessage({
  id,
  exchange,
  routingKey,
  redelivered,
  bodyBytes,
  properties,
  body,
}: BrowsedMessage): ReadMessage {
  return {
    metadata: { id, exchange, routing_key: routingKey, redelivered, payload_bytes: bodyBytes },
    properties: Buffer.from(properties, 'base64'),
    body: Buffer.from(body, 'base64'),
  };
}
