import { getIntegerValue } from '../../message/field-values.ts';
import { flatMapItems } from '../../runtime/time-slicing.ts';
import { DELAYED_TYPE, getDeferredQueueName, PREPARED_EXCHANGE } from '../routing/deferred-names.ts';
import type { Vhost } from '../vhost.ts';
import { createRandomToken } from './names.ts';
import type { Change, Definition, QueueDefinition } from './types.ts';

/** Clients cannot declare names that start with `amq.`, so these never collide with a public queue's name. */
export const getPartitionName = (queue: string, partition: number): string => `amq.part.${partition}.${queue}`;

/** Returns undefined for a queue that is not partitioned, or is itself a partition. */
export function getPartitionCount({ hidden, arguments: args }: QueueDefinition): number | undefined {
  return hidden ? undefined : getIntegerValue(args['x-partitions']);
}

function getInternalQueueDefinitions(definition: Definition, vhosts: ReadonlyMap<string, Vhost>): QueueDefinition[] {
  function createDeferredQueueDefinition(
    vhost: string,
    name: string,
    type: string,
    of: string,
    durable: boolean,
  ): QueueDefinition {
    const id = vhosts.get(vhost)?.internalQueues.get(name)?.definition.id ?? createRandomToken();
    return { kind: 'queue', vhost, name, id, type, durable, autoDelete: false, arguments: {}, hidden: { of } };
  }
  switch (definition.kind) {
    case 'vhost':
      return [createDeferredQueueDefinition(definition.name, PREPARED_EXCHANGE, 'prepared', PREPARED_EXCHANGE, true)];
    case 'exchange': {
      const { vhost, name, type, durable } = definition;
      return type === DELAYED_TYPE
        ? [createDeferredQueueDefinition(vhost, getDeferredQueueName(name), 'delayed', name, durable)]
        : [];
    }
    case 'queue':
      return Array.from({ length: getPartitionCount(definition) ?? 0 }, (_, partition) => ({
        ...definition,
        name: getPartitionName(definition.name, partition),
        id: `${definition.id}.${partition}`,
        hidden: { of: definition.name, partition },
      }));
    default:
      return [];
  }
}

/**
 * Adds the internal queues that are created and deleted together with `changes`: the partitions of a partitioned queue,
 * and the queues for an exchange's delayed messages and a vhost's prepared messages.
 */
export function addInternalQueueChanges(changes: Change[], vhosts: ReadonlyMap<string, Vhost>): Change[] {
  return flatMapItems(changes, (change) => {
    const hidden = getInternalQueueDefinitions(change.definition, vhosts).map((definition) => ({
      ...change,
      definition,
    }));
    return change.action === 'put' ? [change, ...hidden] : [...hidden, change];
  });
}
