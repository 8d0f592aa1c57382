import type { Message } from '../../message/message.ts';
import { ConfirmTracker, type PublishTarget } from '../../broker/confirm-tracker.ts';

/** Messages go between nodes in batches of about this size. */
export const BATCH_BYTES = 256 << 10;

/** The indexes of the nacked publishes, or `all` if a failure has left every outcome unknown. */
export type NackedIndexes = number[] | 'all';

/**
 * Publishes `messages` under one confirm tracker, and returns the backpressure promises that the sender should await.
 */
export function publishAll(
  target: PublishTarget,
  messages: readonly Message[],
  requiresConfirm: boolean,
  callback: (nacks: NackedIndexes) => void,
): Promise<void>[] {
  const tracker = new ConfirmTracker(requiresConfirm);
  for (; tracker.tag < messages.length; tracker.tag++) target.publish(messages[tracker.tag], tracker);
  tracker.close(() => callback(tracker.isInDoubt ? 'all' : [...(tracker.nackedTags ?? [])]));
  return tracker.backpressure ?? [];
}

/** Publishes in flight to a leader, or waiting for one. Their confirm trackers stay pending until `finish`. */
export class PublishBatch {
  readonly messages: Message[] = [];
  bytes = 0;
  requiresConfirm = false;
  private readonly trackers: ConfirmTracker[] = [];
  private readonly tags: number[] = [];

  add(message: Message, tracker: ConfirmTracker): void {
    message.slab.retain();
    tracker.addPending();
    this.messages.push(message);
    this.trackers.push(tracker);
    this.tags.push(tracker.tag);
    this.bytes += message.length;
    this.requiresConfirm ||= tracker.requiresConfirm;
  }

  finish(nacks: NackedIndexes): void {
    const { messages, trackers, tags } = this;
    if (nacks === 'all') for (const [index, tracker] of trackers.entries()) tracker.markInDoubt(tags[index]);
    else for (const index of nacks) trackers[index].nack(tags[index]);
    for (let index = 0; index < messages.length; index++) {
      messages[index].slab.release();
      trackers[index].completePending();
    }
  }
}
