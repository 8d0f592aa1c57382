import { setTimeout as sleep } from 'node:timers/promises';
import { editMessage, type Message, getRecentDeathCount } from '../../message/message.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { type RecordArena, getRecordTime } from '../../storage/record.ts';
import { PublishBatch } from '../queues/publish-batch.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';

const RETRY_MS = 50;

/** Returns a copy of `message` whose first delivery is marked redelivered. The caller releases it. */
export const copyForRetry = (arena: RecordArena, message: Message): Message =>
  editMessage(arena, message, {
    time: getRecordTime(message),
    recentDeaths: getRecentDeathCount(message),
    transfer: { kind: 'publish', isRetry: true },
  });

/**
 * Publishes `messages` as one batch, and retries after each leader failure while `shouldRetry` returns true. Resolves
 * to whether the queue accepted every message. `isRetry` means that an earlier attempt may have taken effect.
 */
export async function publishWithRetry(
  queue: ClusterQueue,
  messages: Message[],
  shouldRetry: () => boolean,
  isRetry = false,
): Promise<boolean> {
  const { arena } = queue.queue.vhost.broker.store;
  do {
    const [batch, tracker] = [new PublishBatch(), new ConfirmTracker(true)];
    for (const original of messages) {
      const message = isRetry ? copyForRetry(arena, original) : original;
      batch.add(message, tracker);
      if (isRetry) message.slab.release();
    }
    queue.leaderResolver.publishBatch(batch);
    const isDurable = await tracker.waitUntilDurable();
    if (!tracker.isInDoubt) return isDurable;
    isRetry = true;
    await sleep(RETRY_MS);
  } while (shouldRetry());
  return false;
}
