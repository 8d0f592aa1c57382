import type { SchemaObject } from 'ajv';
import { PASSWORD_ALGORITHMS } from '../../auth/passwords.ts';
import type { FieldTable } from '../../message/field-table.ts';
import type { JsonObject } from '../../message/field-values.ts';
import { encodeLossless } from '../../message/lossless-text.ts';
import { createBadRequestError } from './api-error.ts';
import { tableFromExactJson } from './exact-integers.ts';
import * as is from './schema.ts';

// The fields that a request's body and an entry of a definitions file have in common.

/** `checksSpelling` rejects a key that differs from a known one only in case or separators, in `metadata` too. */
export type BodySchema = { properties: Record<string, SchemaObject>; required?: string[]; checksSpelling?: boolean };

/** Go clients write a list or table that they have not filled as null. */
export const orNull = (schema: SchemaObject): SchemaObject => ({ ...schema, type: [schema.type, 'null'].flat() });
const flags = { durable: is.booleanValue, auto_delete: is.booleanValue, arguments: orNull(is.table) };

/** An unknown limit is rejected, since it would not be enforced. */
export function createLimitsSchema(names: string[]): SchemaObject {
  return is.objectOrEmpty({
    propertyNames: { enum: names, description: `an object with only ${names.join(' and ')}` },
    additionalProperties: { type: 'integer' },
  });
}

export const VHOST_LIMIT_NAMES = ['max-connections', 'max-queues'];
export const USER_LIMIT_NAMES = ['max-connections', 'max-channels'];
export const checkLimitBody = is.createValidator<{ value: number }>(
  is.object({ value: { type: 'integer' } }, ['value']),
);

const VHOST_METADATA = {
  description: is.stringValue,
  tags: orNull(is.tags),
  default_queue_type: is.stringValue,
  protected_from_deletion: is.booleanValue,
};

export const VHOST: BodySchema = {
  properties: {
    ...VHOST_METADATA,
    defaultqueuetype: is.stringValue,
    metadata: orNull(is.objectOrEmpty({ properties: VHOST_METADATA })),
  },
  checksSpelling: true,
};

export const USER: BodySchema = {
  properties: {
    tags: orNull(is.tags),
    administrator: is.booleanValue,
    limits: orNull(createLimitsSchema(USER_LIMIT_NAMES)),
    password: is.wellFormedString,
    password_hash: { type: 'string', pattern: '^[A-Za-z0-9+/]*={0,2}$', description: 'base64' },
    hashing_algorithm: { ...is.enumeration(...PASSWORD_ALGORITHMS), enum: [...PASSWORD_ALGORITHMS, null, ''] },
  },
  checksSpelling: true,
};

export const PERMISSION: BodySchema = {
  properties: { configure: is.stringValue, write: is.stringValue, read: is.stringValue },
  required: ['configure', 'write', 'read'],
};

export const TOPIC_PERMISSION: BodySchema = {
  properties: { exchange: is.shortString, write: is.stringValue, read: is.stringValue },
  required: ['exchange', 'write', 'read'],
};

export const POLICY: BodySchema = {
  properties: {
    pattern: is.stringValue,
    definition: is.table,
    priority: { type: 'integer' },
    'apply-to': is.enumeration('all', 'queues', 'exchanges', 'classic_queues', 'quorum_queues', 'streams'),
  },
  required: ['pattern', 'definition'],
  checksSpelling: true,
};

export const QUEUE: BodySchema = { properties: flags };
export const EXCHANGE: BodySchema = { properties: { ...flags, type: is.shortString, internal: is.booleanValue } };
export const BINDING: BodySchema = { properties: { routing_key: is.shortString, arguments: orNull(is.table) } };

const normalizeKey = (key: string): string => key.toLowerCase().replace(/[-_ ]/g, '');

/** Rejects a key that differs from one of `keys` only in case or separators: it would be silently ignored. */
export function createSpellingValidator(keys: string[]): (value: object) => void {
  const knownKeys = new Set(keys);
  const keysByNormalizedKey = new Map(keys.toReversed().map((key) => [normalizeKey(key), key]));
  return (value) => {
    for (const key of Object.keys(value)) {
      const suggestion = knownKeys.has(key) ? undefined : keysByNormalizedKey.get(normalizeKey(key));
      if (suggestion) throw createBadRequestError(`'${key}' must be spelt '${suggestion}'`);
    }
  };
}

/** `names` are further fields that it must have: those that a request carries in its path. */
export function createBodyValidator<Body>(
  { properties, required = [], checksSpelling }: BodySchema,
  names: Record<string, SchemaObject> = {},
): is.RequestValidator<Body> {
  const allProperties = { ...names, ...properties };
  const check = is.createValidator<Body>(is.object(allProperties, [...Object.keys(names), ...required]));
  if (!checksSpelling) return check;
  const checkSpelling = createSpellingValidator(Object.keys(allProperties));
  const checkWithSpelling = (value: unknown, description?: string): Body => {
    const object = Object(value) as { metadata?: unknown };
    checkSpelling(object);
    if ('metadata' in properties) checkSpelling(Object(object.metadata) as object);
    return check(value, description);
  };
  return Object.assign(checkWithSpelling, { schema: check.schema });
}

export function parseTags(tags: string | string[] | null | undefined): string[] {
  const listed = typeof tags === 'string' ? tags.split(',') : (tags ?? []);
  return listed.map((tag) => tag.trim()).filter(Boolean);
}

function checkNames(value: unknown): void {
  if (typeof value !== 'object' || value === null) return;
  for (const [name, inner] of Object.entries(value)) {
    if (encodeLossless(name).length > 255) throw createBadRequestError('a name in a table is over 255 bytes long');
    checkNames(inner);
  }
}

/** Throws a 400 for a table that AMQP cannot encode. */
export function parseFieldTable(json: JsonObject | null | undefined): FieldTable {
  const table = tableFromExactJson(json ?? {});
  checkNames(json);
  return table;
}

const checkShortName = is.createValidator<string>(is.name);

/** Validates the name of a new resource, taken from the path. */
export const checkName = (name: string): string => checkShortName(name, 'the name');
