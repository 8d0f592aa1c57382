import { DEFINITION_PREFIX } from '../../broker/definitions/store.ts';
import type { BindingDefinition, QueueDefinition } from '../../broker/definitions/types.ts';
import { createIntegerField, createStringField } from '../../message/field-values.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import type { Store } from '../../storage/store.ts';

/** Stored under `QUARANTINE_PREFIX` and `definition.id`. The bindings of a partition are those of its queue. */
export type QuarantineRecord = { time: number; definition: QueueDefinition; bindings: BindingDefinition[] };

/** Returns the partitioned queue of a partition, and any other definition as it is. */
export function getParentDefinition(definition: QueueDefinition): QueueDefinition {
  const { hidden, id } = definition;
  if (hidden?.partition === undefined) return definition;
  return { ...definition, id: id.slice(0, id.lastIndexOf('.')), name: hidden.of, hidden: undefined };
}

export const countRecords = ({ logs }: QueueStore): number =>
  [...logs.values()].reduce((sum, log) => sum + log.count, 0);

/** For a queue whose definition the directory lacks: one under which all its logs are delivered. */
function inferDefinition({ id, label, logs }: QueueStore): QueueDefinition {
  const { vhost = '/', name = id } = label ?? {};
  const type = logs.has('messages') ? 'stream' : 'classic';
  const maxPriority = Math.max(0, ...[...logs.keys()].map((logName) => Number(/^[pr](\d+)$/.exec(logName)?.[1] ?? 0)));
  const args = {
    'x-queue-type': createStringField(type),
    ...(maxPriority > 0 && { 'x-max-priority': createIntegerField(maxPriority) }),
  };
  return { kind: 'queue', vhost, name, id, type, durable: true, autoDelete: false, arguments: args };
}

/** Creates a record for each of `queues`, from the definitions that the directory saved while it last ran. */
export async function createRecords(store: Store, queues: QueueStore[]): Promise<QuarantineRecord[]> {
  if (queues.length === 0) return [];
  const definitions = new Map<string, QueueDefinition>();
  const bindingsByQueue = new Map<string, BindingDefinition[]>();
  await store.readMetadata(`${DEFINITION_PREFIX}queue/`, (_key, value) => {
    definitions.set((value as QueueDefinition).id, value as QueueDefinition);
  });
  await store.readMetadata(`${DEFINITION_PREFIX}binding/`, (_key, value) => {
    const binding = value as BindingDefinition;
    if (binding.destinationType !== 'queue') return;
    bindingsByQueue.getOrInsert(JSON.stringify([binding.vhost, binding.destination]), []).push(binding);
  });
  return queues.map((queue) => {
    const definition = definitions.get(queue.id) ?? inferDefinition(queue);
    const { vhost, name } = getParentDefinition(definition);
    return { time: Date.now(), definition, bindings: bindingsByQueue.get(JSON.stringify([vhost, name])) ?? [] };
  });
}
