import { Heap } from '../../memory/heap.ts';
import { createStringField } from '../../message/field-values.ts';
import { encodeLossless } from '../../message/lossless-text.ts';
import { encodeProperties } from '../../message/properties.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { spendWork } from '../../runtime/work-scheduler.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { createMessage } from '../../message/message.ts';
import { guardCallback } from '../common/fault-boundary.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { type PrepareOptions, PREPARE_ID } from '../../broker/routing/prepare-headers.ts';

const MAX_CHECKS_PER_ITERATION = 256;
/** In the units of `spendWork`. */
const WORK_PER_CHECK = 16;
const CONGESTION_PAUSE_MS = 50;

type ScheduledCheck = { options: PrepareOptions; dueTime: number };
const getDueTime = ({ dueTime }: ScheduledCheck): number => dueTime;

/**
 * Periodically publishes a status check for each unsettled id to its check queue. The next check replaces a lost one.
 */
export class TransactionChecker {
  private scheduledChecks = new Heap(getDueTime);
  private readonly unsettled = new Set<PrepareOptions>();
  private readonly vhost: Vhost;
  private readonly timer: WallClockTimer;

  constructor(vhost: Vhost, store: QueueStore) {
    this.vhost = vhost;
    this.timer = new WallClockTimer(guardCallback(store, () => this.sendDueChecks()));
  }

  /** The first check is due `timeoutMs` after `startTime`. */
  startChecks(options: PrepareOptions, startTime: number): void {
    if (options.checkQueue === undefined) return;
    this.unsettled.add(options);
    this.scheduleCheck(options, startTime);
  }

  stopChecks(options: PrepareOptions): void {
    this.unsettled.delete(options);
    // Most ids are settled long before their first check, so their heap entries must not accumulate.
    if (this.scheduledChecks.size <= 2 * this.unsettled.size + MAX_CHECKS_PER_ITERATION) return;
    const kept = this.scheduledChecks.values().filter((check) => this.unsettled.has(check.options));
    this.scheduledChecks = new Heap(getDueTime);
    for (const check of kept) this.scheduledChecks.push(check);
  }

  stop(): void {
    this.timer.setDueTime(Infinity);
  }

  private scheduleCheck(options: PrepareOptions, startTime: number): void {
    const dueTime = startTime + options.timeoutMs;
    this.scheduledChecks.push({ options, dueTime });
    this.timer.advanceTo(dueTime);
  }

  private sendDueChecks(): void {
    const now = Date.now();
    if (this.vhost.broker.store.isCongested || this.vhost.broker.alarms.length > 0) {
      return this.timer.setDueTime(now + CONGESTION_PAUSE_MS);
    }
    const getNextDueTime = (): number => this.scheduledChecks.peek()?.dueTime ?? Infinity;
    for (
      let checkCount = 0;
      checkCount < MAX_CHECKS_PER_ITERATION && getNextDueTime() <= now && spendWork(WORK_PER_CHECK);
      checkCount++
    ) {
      const { options } = this.scheduledChecks.pop()!;
      if (!this.unsettled.has(options)) continue;
      this.scheduleCheck(options, now);
      this.sendCheck(options);
    }
    this.timer.advanceTo(getNextDueTime());
  }

  private sendCheck({ id, checkQueue }: PrepareOptions): void {
    const queue = this.vhost.queues.get(checkQueue!);
    if (!queue) return;
    const checkMessage = createMessage(this.vhost.broker.store.arena, {
      exchange: '',
      routingKey: queue.name,
      properties: encodeProperties({ headers: { [PREPARE_ID]: createStringField(id) } }),
      body: encodeLossless(id),
    });
    queue.publish(checkMessage, new ConfirmTracker(false));
    checkMessage.slab.release();
  }
}
