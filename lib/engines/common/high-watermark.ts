import type { Log } from '../../storage/log/log.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { guardCallback } from './fault-boundary.ts';

const RETRY_MS = 100;

/** Tracks how far a log is durable, on this node and on every in-sync replica. */
export class HighWatermark {
  /** Records from this sequence number on may yet be lost, so no consumer gets them. */
  value = 0;
  private readonly log: Log;
  private readonly onAdvance: () => void;
  private readonly guardedUpdate: () => void;
  private retryTimer: WallClockTimer | undefined = undefined;
  /** What `value` becomes once all requested flushes have completed. */
  private requestedValue = 0;
  private isUpdateScheduled = false;
  private isStopped = false;

  constructor(log: Log, onAdvance: () => void) {
    this.log = log;
    this.onAdvance = onAdvance;
    this.guardedUpdate = guardCallback(log.queue, () => this.update());
  }

  /** Has `value` advance past all records appended so far. Appends of the same socket read share one request. */
  requestUpdate(): void {
    if (this.isUpdateScheduled || this.requestedValue >= this.log.nextSequence) return;
    this.isUpdateScheduled = true;
    queueMicrotask(this.guardedUpdate);
  }

  stop(): void {
    this.isStopped = true;
    this.retryTimer?.setDueTime(Infinity);
  }

  private update(): void {
    const { queue: store, nextSequence } = this.log;
    this.isUpdateScheduled = false;
    if (this.isStopped) return;
    this.requestedValue = nextSequence;
    store.durability.onDurable(guardCallback(store, (isDurable) => this.completeUpdate(isDurable, nextSequence)));
  }

  private completeUpdate(isDurable: boolean, nextSequence: number): void {
    if (this.isStopped) return;
    if (!isDurable)
      return (this.retryTimer ??= new WallClockTimer(this.guardedUpdate)).advanceTo(Date.now() + RETRY_MS);
    this.value = Math.max(this.value, nextSequence);
    this.onAdvance();
  }
}
