import type { SchemaObject } from 'ajv';
import type {
  BindingBody,
  DestinationType,
  ExchangeBody,
  Json,
  PermissionBody,
  PolicyBody,
  QueueBody,
  TopicPermissionBody,
  UserBody,
  VhostBody,
  VhostLimits,
} from '../api-types.ts';
import {
  BINDING,
  createBodyValidator,
  createLimitsSchema,
  createSpellingValidator,
  VHOST_LIMIT_NAMES,
  EXCHANGE,
  orNull,
  PERMISSION,
  POLICY,
  QUEUE,
  type BodySchema,
  TOPIC_PERMISSION,
  USER,
  VHOST,
} from '../http/request-schemas.ts';
import * as is from '../http/schema.ts';

// RabbitMQ's definitions file: its lists, and the schema of their entries.

type Named = { name: string };
type InVhost = { vhost: string };
type Limits = VhostLimits['value'];

export type Entries = {
  vhosts: Named & VhostBody & { limits?: unknown };
  users: Named & UserBody;
  permissions: InVhost & PermissionBody & { user: string };
  topic_permissions: InVhost & TopicPermissionBody & { user: string };
  global_parameters: Named & { value: Json };
  parameters: InVhost & Named & { component: string; value: Json };
  policies: InVhost & Named & PolicyBody;
  exchanges: InVhost & Named & ExchangeBody;
  queues: InVhost & Named & QueueBody & { type?: string };
  bindings: InVhost & BindingBody & { source: string; destination: string; destination_type: DestinationType };
};
export type ListName = keyof Entries;

function createEntryValidator<Entry>(
  schema: BodySchema,
  required: Record<string, SchemaObject>,
  optional = {},
): is.RequestValidator<Entry> {
  return createBodyValidator<Entry>(
    { ...schema, properties: { ...schema.properties, ...optional }, checksSpelling: true },
    required,
  );
}

const { name } = is;
const vhost = name;
const VALUE: BodySchema = { properties: { value: {} }, required: ['value'] };
const checkLimits = is.createValidator<Limits>(createLimitsSchema(VHOST_LIMIT_NAMES));

/** `rabbitmqctl` writes limits as a list of pairs, and the HTTP API as an object. */
export function parseLimits(value: unknown, description: string): Limits {
  const arePairs = Array.isArray(value) && value.every((pair) => Array.isArray(pair));
  return checkLimits(arePairs ? Object.fromEntries(value as [string, unknown][]) : (value ?? {}), description);
}

export const checkOperatorPolicy = createBodyValidator<PolicyBody>(POLICY);

/** In an order in which each list refers only to those before it. */
export const ENTRY_VALIDATORS: { [List in ListName]: is.RequestValidator<Entries[List]> } = {
  vhosts: createEntryValidator(VHOST, { name }, { limits: {} }),
  users: createEntryValidator(USER, { name }),
  permissions: createEntryValidator(PERMISSION, { vhost, user: name }),
  topic_permissions: createEntryValidator(TOPIC_PERMISSION, { vhost, user: name }),
  global_parameters: createEntryValidator(VALUE, { name }),
  parameters: createEntryValidator(VALUE, { vhost, name, component: name }),
  policies: createEntryValidator(POLICY, { vhost, name }),
  exchanges: createEntryValidator(EXCHANGE, { vhost, name: is.shortString }),
  queues: createEntryValidator(QUEUE, { vhost, name }, { type: is.stringValue }),
  bindings: createEntryValidator(BINDING, {
    vhost,
    source: is.shortString,
    destination: name,
    destination_type: is.enumeration('queue', 'exchange'),
  }),
};

export const LIST_NAMES = Object.keys(ENTRY_VALIDATORS) as ListName[];
/** The lists in one vhost's file. */
export const VHOST_LIST_NAMES: ListName[] = ['parameters', 'policies', 'exchanges', 'queues', 'bindings'];

export type DefinitionsFile = Partial<Record<ListName, unknown[] | null>> & {
  rabbit_version?: string;
  /** One vhost's file has these two for the vhost itself. */
  metadata?: VhostBody['metadata'];
  limits?: unknown;
};

const checkListSpelling = createSpellingValidator(LIST_NAMES);
export const checkLists = is.createValidator<DefinitionsFile>(
  is.object({
    ...Object.fromEntries(LIST_NAMES.map((list) => [list, orNull({ type: 'array', description: 'a list' })])),
    rabbit_version: is.stringValue,
    metadata: VHOST.properties.metadata,
  }),
);

export function checkFileStructure(json: unknown): DefinitionsFile {
  const file = checkLists(json, 'definitions');
  checkListSpelling(file);
  return file;
}
