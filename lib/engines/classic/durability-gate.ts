import type { Entry } from '../../storage/log/entry.ts';
import type { Consumer } from '../../broker/queue-engine.ts';
import { HighWatermark } from '../common/high-watermark.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import { isRetrySubQueue } from '../common/priority-sub-queues.ts';

/**
 * Keeps a quorum queue from delivering a message before it is durable. A message that a classic queue would have
 * delivered on arrival is exempt from the TTL and the length limit meanwhile.
 */
export class DurabilityGate {
  exemptCount = 0;
  exemptBytes = 0;
  private firstExemptSequence = 0;
  private watermark: HighWatermark | undefined = undefined;
  private readonly dispatcher: { readonly resume: () => void };

  constructor(dispatcher: { readonly resume: () => void }) {
    this.dispatcher = dispatcher;
  }

  /** If false, the dispatcher is resumed once `entry` is durable. A retried message has been delivered before. */
  isDurable(subQueue: SubQueue, entry: Entry): boolean {
    if (entry.sequence < (this.watermark?.value ?? 0) || isRetrySubQueue(subQueue)) return true;
    this.requestUpdate(subQueue);
    return false;
  }

  /** Whether only exempt messages are ready. `head` is the first sub-queue with a ready message. */
  isBacklogEmpty(head: SubQueue | undefined): boolean {
    if (!head) this.clearExemptions();
    return !head || (!isRetrySubQueue(head) && head.ready === this.exemptCount);
  }

  /** The prefetch of `consumer` stands for that of all `consumerCount` consumers. */
  canExempt({ prefetch }: Consumer, consumerCount: number): boolean {
    return prefetch === 0 || this.exemptCount < prefetch * consumerCount;
  }

  addExemption(subQueue: SubQueue, entry: Entry): void {
    if (this.exemptCount++ === 0) this.firstExemptSequence = entry.sequence;
    this.exemptBytes += entry.bodyBytes;
    this.requestUpdate(subQueue);
  }

  isExempt(subQueue: SubQueue, entry: Entry): boolean {
    return this.exemptCount > 0 && entry.sequence >= this.firstExemptSequence && !isRetrySubQueue(subQueue);
  }

  /** Call as an exempt message is delivered. */
  removeExemption(entry: Entry): void {
    this.exemptCount--;
    this.exemptBytes -= entry.bodyBytes;
    this.firstExemptSequence = entry.sequence + 1;
  }

  clearExemptions(): void {
    this.exemptCount = this.exemptBytes = 0;
  }

  stop(): void {
    this.watermark?.stop();
  }

  /** A quorum queue has no priorities, so all publishes go to one sub-queue. */
  private requestUpdate({ log }: SubQueue): void {
    (this.watermark ??= new HighWatermark(log, this.dispatcher.resume)).requestUpdate();
  }
}
