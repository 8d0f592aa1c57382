import type { BindingDefinition, Change, QueueDefinition } from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';

/**
 * A node-scoped queue has the lifetime of one process, its owner, so it and its bindings are shared over the links and
 * never stored in etcd. Only the owner changes them.
 */
export const isNodeScoped = ({ owner }: QueueDefinition): boolean => owner !== undefined;

export type Owner = { node: string; run: string };

/** `id` is the queue's. `definitions` are the queue and then its partitions. `timestamp` orders claims to one name. */
export type QueueOperation =
  | { type: 'declare'; id: string; timestamp: number; definitions: QueueDefinition[] }
  | { type: 'update'; id: string; definitions: QueueDefinition[] }
  | { type: 'delete'; id: string }
  | { type: 'bind' | 'unbind'; id: string; binding: BindingDefinition };

/** A snapshot is one `retain`, which deletes the owner's other queues, and a `restore` of each queue. */
export type SnapshotOperation =
  | { type: 'retain'; ids: string[] }
  | { type: 'restore'; id: string; timestamp: number; definitions: QueueDefinition[]; bindings: BindingDefinition[] };

export type Operation = QueueOperation | SnapshotOperation;

export interface ScopedLookup {
  /** Returns the id of the node-scoped queue that has this name now. */
  findQueueId(vhost: string, name: string): string | undefined;
  createTimestamp(): number;
}

/** Returns the name of a queue, or of the queue that a partition belongs to. */
export const getVisibleName = ({ hidden, name }: QueueDefinition): string =>
  hidden?.partition === undefined ? name : hidden.of;

export const getMaxQueues = ({ definition: { maxQueues = -1 } }: Vhost): number =>
  maxQueues < 0 ? Infinity : maxQueues;

const isAutoDeletion = ({ isAutoDelete, action, definition }: Change): boolean =>
  isAutoDelete ?? (action === 'remove' && definition.kind === 'binding' && definition.destinationType === 'exchange');

/** Splits a transaction's `changes` into those for etcd, and operations on node-scoped queues. */
export function splitChanges(changes: Change[], lookup: ScopedLookup): { shared: Change[]; scoped: QueueOperation[] } {
  const shared: Change[] = [];
  const scoped: QueueOperation[] = [];
  const putQueues = new Map<string, { id: string; definitions: QueueDefinition[] }>();
  for (const change of changes) {
    const { action, definition } = change;
    if (definition.kind === 'queue' && isNodeScoped(definition)) {
      const { vhost, id, hidden } = definition;
      const name = getVisibleName(definition);
      const currentId = lookup.findQueueId(vhost, name);
      const key = JSON.stringify([vhost, name]);
      if (action === 'remove') {
        // An older release stored exclusive queues in etcd.
        if (currentId === undefined) shared.push(change);
        else if (!hidden) scoped.push({ type: 'delete', id });
      } else if (hidden) {
        putQueues.get(key)!.definitions.push(definition);
      } else {
        const queue = { id, definitions: [definition] };
        putQueues.set(key, queue);
        scoped.push(
          currentId === id
            ? { type: 'update', ...queue }
            : { type: 'declare', timestamp: lookup.createTimestamp(), ...queue },
        );
      }
    } else if (definition.kind === 'binding' && definition.destinationType === 'queue') {
      const { vhost, destination } = definition;
      const id = lookup.findQueueId(vhost, destination) ?? putQueues.get(JSON.stringify([vhost, destination]))?.id;
      if (id === undefined) shared.push(change);
      else scoped.push({ type: action === 'put' ? 'bind' : 'unbind', id, binding: definition });
    } else {
      shared.push(change);
    }
  }
  // `AutoDeleteSweeper` removes the exchanges that the operations leave unused, so that these need no etcd.
  return { shared: scoped.length > 0 && shared.every(isAutoDeletion) ? [] : shared, scoped };
}

/** Returns the operations that revert the additions among `operations`. */
export function invertAdditions(operations: QueueOperation[]): QueueOperation[] {
  return operations.toReversed().flatMap((operation): QueueOperation[] => {
    if (operation.type === 'declare') return [{ type: 'delete', id: operation.id }];
    return operation.type === 'bind' ? [{ ...operation, type: 'unbind' }] : [];
  });
}
