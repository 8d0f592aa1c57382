import type { QueueStore } from '../storage/log/queue-store.ts';
import type { Store } from '../storage/store.ts';
import { DelayedMessageEngine } from './deferred/delayed-message-engine.ts';
import { PreparedMessageEngine } from './deferred/prepared-message-engine.ts';
import { PartitionEngine } from './partitioned/partition-engine.ts';
import { PartitionedQueue } from './partitioned/partitioned-queue.ts';
import { StreamQueue } from './stream/stream-queue.ts';
import { ClassicQueue } from './classic/classic-queue.ts';
import type { QueueEngine } from '../broker/queue-engine.ts';
import type { Queue, QueueHost } from '../broker/queue.ts';
import { type EngineFactory, SupervisedEngine } from './common/supervised-engine.ts';

/** By queue type. Only internal queues have the types `delayed` and `prepared`. */
const engineFactories = new Map<string, EngineFactory>([
  ['classic', (queue, store) => new ClassicQueue(queue, store)],
  ['quorum', (queue, store) => new ClassicQueue(queue, store)],
  ['stream', (queue, store) => new StreamQueue(queue, store)],
  ['delayed', (queue, store) => new DelayedMessageEngine(queue, store)],
  ['prepared', (queue, store) => new PreparedMessageEngine(queue, store)],
]);

function createEngineOfType(queue: Queue, store: QueueStore): QueueEngine {
  const { type, hidden } = queue.definition;
  const engine = engineFactories.get(type)!(queue, store);
  return hidden?.partition === undefined ? engine : new PartitionEngine(queue, engine);
}

/** Creates the engine that leads `queue` on this node, from the contents of `store`. */
export function createLocalEngine(queue: Queue, store: QueueStore): QueueEngine {
  store.label = { vhost: queue.definition.vhost, name: queue.name };
  return new SupervisedEngine(queue, store, createEngineOfType);
}

export function createLocalQueueHost(store: Store): QueueHost {
  return {
    createEngine: (queue) => createLocalEngine(queue, store.getOrCreateQueue(queue.definition.id)),
    dropStorage: (queue) => store.dropQueue(queue.definition.id),
  };
}

export function createPartitionedEngine(queue: Queue, partitionCount: number): QueueEngine {
  return new PartitionedQueue(queue, partitionCount);
}
