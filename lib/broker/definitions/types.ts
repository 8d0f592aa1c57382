import type { PermissionDefinition, TopicPermissionDefinition, UserDefinition } from '../../auth/user-store.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { canonicalizeTable, type Json, type JsonObject } from '../../message/field-values.ts';

/** Definitions are all broker state except messages. They are JSON-serializable, and stored unchanged. */

export type VhostDefinition = {
  kind: 'vhost';
  name: string;
  description: string;
  tags: string[];
  defaultQueueType?: string;
  maxConnections?: number;
  maxQueues?: number;
  protectedFromDeletion?: boolean;
};

export type PolicyDefinition = {
  kind: 'policy';
  vhost: string;
  name: string;
  /** An operator policy caps what arguments and ordinary policies ask for. */
  operator: boolean;
  pattern: string;
  applyTo: 'all' | 'queues' | 'exchanges' | 'classic_queues' | 'quorum_queues' | 'streams';
  priority: number;
  definition: JsonObject;
};

export type ExchangeDefinition = {
  kind: 'exchange';
  vhost: string;
  name: string;
  type: string;
  durable: boolean;
  autoDelete: boolean;
  internal: boolean;
  arguments: FieldTable;
};

export type QueueDefinition = {
  kind: 'queue';
  vhost: string;
  name: string;
  /** Names its storage. A queue that is deleted and declared again has a new one. */
  id: string;
  type: string;
  durable: boolean;
  autoDelete: boolean;
  /** The id of the connection to which it is exclusive. */
  owner?: string;
  /** A paused queue accepts publishes and delivers nothing. */
  paused?: boolean;
  /** Set on an internal queue. `of` is the name of the queue or exchange that owns it. */
  hidden?: { of: string; partition?: number };
  arguments: FieldTable;
};

export type BindingDefinition = {
  kind: 'binding';
  vhost: string;
  source: string;
  destinationType: 'queue' | 'exchange';
  destination: string;
  routingKey: string;
  arguments: FieldTable;
};

/** A value that is kept for the operator, such as `cluster_name`. */
export type ParameterDefinition = { kind: 'parameter'; name: string; value: Json };

/** Present once the default vhost and user have been created, so that they are not recreated after a deletion. */
export type BootstrapMarker = { kind: 'origin'; createdAt: number };

export type Definition =
  | BootstrapMarker
  | ParameterDefinition
  | VhostDefinition
  | UserDefinition
  | PermissionDefinition
  | TopicPermissionDefinition
  | PolicyDefinition
  | ExchangeDefinition
  | QueueDefinition
  | BindingDefinition;

/** An order in which each kind needs only those before it. */
export const DEFINITION_KINDS: readonly Definition['kind'][] = [
  'origin',
  'parameter',
  'vhost',
  'user',
  'permission',
  'topic-permission',
  'policy',
  'exchange',
  'queue',
  'binding',
];

export type Change = {
  action: 'put' | 'remove';
  definition: Definition;
  /** Whether the definition outlives a restart. */
  durable: boolean;
  /** Set on the removal of an auto-delete exchange that follows from the removal of its last binding. */
  isAutoDelete?: true;
};

export const createPutChange = (definition: Definition, durable = true): Change => ({
  action: 'put',
  definition,
  durable,
});
export const createRemoveChange = (definition: Definition, durable = true): Change => ({
  action: 'remove',
  definition,
  durable,
});

function getIdentity(definition: Definition): unknown[] {
  switch (definition.kind) {
    case 'origin':
      return [];
    case 'parameter':
    case 'vhost':
    case 'user':
      return [definition.name];
    case 'permission':
      return [definition.vhost, definition.user];
    case 'topic-permission':
      return [definition.vhost, definition.user, definition.exchange];
    case 'policy':
      return [definition.vhost, definition.name, definition.operator];
    case 'exchange':
    case 'queue':
      return [definition.vhost, definition.name];
    case 'binding': {
      const { vhost, source, destinationType, destination, routingKey } = definition;
      return [vhost, source, destinationType, destination, routingKey, canonicalizeTable(definition.arguments)];
    }
  }
}

/** Putting a definition replaces the one with the same key. */
export function getDefinitionKey(definition: Definition): string {
  // `join` returns a flat string, whereas a template literal would also retain its operands.
  return [definition.kind, JSON.stringify(getIdentity(definition))].join('/');
}
