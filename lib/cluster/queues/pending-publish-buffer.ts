import type { Message } from '../../message/message.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { PublishBatch, BATCH_BYTES } from './publish-batch.ts';

/** Buffers publishes, and blocks requests, while a queue has no leader. Each leaderless period has a new instance. */
export class PendingPublishBuffer {
  readonly drained = new AsyncCondition();
  private readonly batches: PublishBatch[];

  constructor(batches: PublishBatch[] = []) {
    this.batches = batches;
  }

  add(message: Message, tracker: ConfirmTracker): void {
    const { batches } = this;
    if (batches.length === 0 || batches[batches.length - 1].bytes >= BATCH_BYTES) batches.push(new PublishBatch());
    batches[batches.length - 1].add(message, tracker);
    if (batches.length > 1) tracker.applyBackpressure(this.drained.wait());
  }

  addBatch(batch: PublishBatch): void {
    this.batches.push(batch);
  }

  drain(onBatch: (batch: PublishBatch) => void): void {
    for (const batch of this.batches) onBatch(batch);
    this.drained.notifyAll();
  }
}
