import type { Broker } from '../../broker/broker.ts';
import type { Queue } from '../../broker/queue.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { BACKUP_ORIGIN_KEY } from '../../storage/backup/stream.ts';
import type { Log } from '../../storage/log/log.ts';
import { scanLog } from '../../storage/log/scan.ts';
import {
  type CommitContents,
  selectMessages,
  PART_LOG_NAME,
  readPart,
  unpackCommit,
} from '../transactions/commit-record.ts';
import { copyForRetry } from '../transactions/publish-with-retry.ts';
import { COMMIT_LOG_NAME } from '../transactions/transaction-coordinator.ts';

/**
 * Publishes each transaction's messages to their queues, as the next leader of `log` would: marked redelivered, since
 * a queue may have them already, and only once, even if a queue nacks them.
 */
async function applyTransactions({ store }: Broker, log: Log, queuesById: Map<string, Queue>): Promise<void> {
  const tracker = new ConfirmTracker(true);
  const publishMessages = ({ messages, queueBatches }: CommitContents): void => {
    const copies = messages.map((message) => copyForRetry(store.arena, message));
    for (const [id, runs] of queueBatches) {
      for (const message of selectMessages(runs, copies)) queuesById.get(id)?.engine.publish(message, tracker);
    }
    for (const { slab } of [...messages, ...copies]) slab.release();
  };
  const partSequences: number[] = [];
  await scanLog(log, 0, (entry) => {
    const contents = unpackCommit(store.arena, entry);
    publishMessages(contents);
    partSequences.push(...contents.partSequences);
    return true;
  });
  for (const sequence of partSequences) {
    const part = await readPart(store.arena, log.queue, sequence);
    if (part) publishMessages(part);
    await store.waitUntilUncongested();
  }
  await tracker.waitUntilDurable();
  for (const name of [log.name, PART_LOG_NAME]) log.queue.dropLog(name);
}

/**
 * For a single node whose directory has `BACKUP_ORIGIN_KEY`. Completes the transactions that the cluster had in
 * progress, and removes the key, since the old cluster would overwrite what this node accepts from here on.
 */
export async function completeRestore(broker: Broker): Promise<void> {
  const { store } = broker;
  const queuesById = new Map(Array.from(broker.getStorageQueues(), (queue) => [queue.definition.id, queue]));
  for (const id of queuesById.keys()) {
    const log = store.queues.get(id)?.logs.get(COMMIT_LOG_NAME);
    if (log) await applyTransactions(broker, log, queuesById);
  }
  await store.writeMetadata([[BACKUP_ORIGIN_KEY, undefined]]);
}
