import type { QueueStore } from '../../storage/log/queue-store.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { reportFault } from '../common/fault-boundary.ts';
import { DELETION_RETRY_MS, type Queue } from '../../broker/queue.ts';

/** Deletes a queue by auto-delete or `expires`. The leader's engine reports consumer changes and uses to it. */
export class QueueAutoDeleter {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  private timer: WallClockTimer | undefined = undefined;
  private consumerCount: number;
  private lastUsed = Date.now();
  /** An auto-delete queue has lost its last consumer. */
  private lastConsumerCancelled = false;
  private stopped = false;

  constructor(queue: Queue, store: QueueStore, consumerCount: number) {
    this.queue = queue;
    this.store = store;
    this.consumerCount = consumerCount;
  }

  static isRequired({ definition, settings }: Queue): boolean {
    return definition.autoDelete || settings.expires !== undefined;
  }

  recordUse(): void {
    if (this.queue.settings.expires === undefined) return;
    this.lastUsed = Date.now();
    this.reconfigure();
  }

  /** Resolves once the queue is deleted, if this change deletes it. */
  async onConsumerCountChanged(consumerCount: number): Promise<void> {
    this.consumerCount = consumerCount;
    this.lastUsed = Date.now();
    this.lastConsumerCancelled = consumerCount === 0 && this.queue.definition.autoDelete;
    if (this.lastConsumerCancelled) await this.deleteQueue();
    else this.reconfigure();
  }

  reconfigure(): void {
    if (this.lastConsumerCancelled) return;
    const { expires } = this.queue.settings;
    // Use is not timed while the queue cannot expire, so a new policy counts from now.
    if (expires !== undefined && !this.timer) this.lastUsed = Date.now();
    if (expires !== undefined && this.consumerCount === 0) return this.scheduleDeletion(this.lastUsed + expires);
    this.timer?.setDueTime(Infinity);
    this.timer = undefined;
  }

  stop(): void {
    this.stopped = true;
    this.timer?.setDueTime(Infinity);
  }

  private scheduleDeletion(time: number): void {
    if (this.stopped) return;
    this.timer ??= new WallClockTimer(
      () => void this.deleteQueue().catch((error: unknown) => reportFault(this.store, error)),
    );
    this.timer.setDueTime(time);
  }

  private async deleteQueue(): Promise<void> {
    const { queue, lastUsed } = this;
    const { broker } = queue.vhost;
    // Every consumer and every use reaches partition 0 of a partitioned queue, so only that partition deletes it.
    if (queue.definition.hidden?.partition) return;
    const isStillUnused = (): boolean =>
      !this.stopped && this.consumerCount === 0 && (this.lastConsumerCancelled || this.lastUsed === lastUsed);
    const scheduleRetry = (): void => {
      if (isStillUnused()) this.scheduleDeletion(Date.now() + DELETION_RETRY_MS);
    };
    if (broker.coordinator && (await broker.coordinator.mayHaveConsumers(queue))) return scheduleRetry();
    await broker
      .removeQueues(() => (isStillUnused() ? [queue.vhost.requireQueue(queue.publicName)] : []))
      .catch(scheduleRetry);
  }
}
