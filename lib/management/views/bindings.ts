import { createHash } from 'node:crypto';
import type { BindingDefinition } from '../../broker/definitions/types.ts';
import type { Binding } from '../../broker/routing/exchange.ts';
import type { Queue } from '../../broker/queue.ts';
import { EMPTY_TABLE } from '../../message/field-table.ts';
import { canonicalizeTable, tableToJson } from '../../message/field-values.ts';
import type { BindingInfo } from '../api-types.ts';
import { type Fields, type Listing, serializeFields } from '../http/listing.ts';
import { compareValues } from '../http/ordering.ts';

/** RabbitMQ's form: the form-encoded key, or `~` for none, and then a hash of any arguments. */
export function computePropertiesKey({
  routingKey,
  arguments: args,
}: Pick<BindingDefinition, 'routingKey' | 'arguments'>): string {
  const key = new URLSearchParams({ k: routingKey }).toString().slice('k='.length).replaceAll('*', '%2A');
  // A client's URL parser would resolve `.` and `..` as dot segments.
  const escapedKey = /^\.\.?$/.test(key) ? key.replaceAll('.', '%2E') : key;
  if (Object.keys(args).length === 0) return escapedKey || '~';
  return `${escapedKey}~${createHash('sha256').update(canonicalizeTable(args)).digest('base64url').slice(0, 16)}`;
}

const FIELDS: Fields<BindingDefinition, BindingInfo> = {
  source: ({ source }) => source,
  vhost: ({ vhost }) => vhost,
  destination: ({ destination }) => destination,
  destination_type: ({ destinationType }) => destinationType,
  routing_key: ({ routingKey }) => routingKey,
  arguments: (binding) => tableToJson(binding.arguments),
  properties_key: computePropertiesKey,
};

export const serializeBinding = (binding: BindingDefinition): BindingInfo => serializeFields(FIELDS, binding);

export const BINDING_LISTING: Listing<BindingDefinition> = {
  fields: FIELDS,
  serialize: serializeBinding,
  getSearchStrings: ({ source, destination, routingKey }) => [source, destination, routingKey],
  compare: (a, b) =>
    compareValues(a.vhost, b.vhost) ||
    compareValues(a.source, b.source) ||
    compareValues(a.destination, b.destination) ||
    compareValues(a.routingKey, b.routingKey) ||
    compareValues(a.destinationType, b.destinationType) ||
    compareValues(canonicalizeTable(a.arguments), canonicalizeTable(b.arguments)),
};

/** Returns the default exchange's implicit binding to a queue. */
export function createImplicitBinding({ definition: { vhost, name } }: Queue): BindingDefinition {
  return {
    kind: 'binding',
    vhost,
    source: '',
    destinationType: 'queue',
    destination: name,
    routingKey: name,
    arguments: EMPTY_TABLE,
  };
}

export const getBindingDefinitions = (bindings: Iterable<Binding>): BindingDefinition[] =>
  Array.from(bindings, ({ definition }) => definition);
