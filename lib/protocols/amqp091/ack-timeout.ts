import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import type { UnackedDeliveries } from './unacked-deliveries.ts';

const CHECKS_PER_TIMEOUT = 8;
const MIN_INTERVAL_MS = 10;
const MAX_INTERVAL_MS = 60_000;
/**
 * Old deliveries with a longer timeout, or none, are scanned at each check. This keeps that to a few percent of a core.
 */
const SCANNED_PER_INTERVAL_MS = 500;

/** The deliveries up to `tag` were made by `time`. */
type TagTimestamp = { tag: number; time: number };

/**
 * Finds a delivery of a channel that stays unacknowledged past its consumer's timeout. Deliveries are not timed one by
 * one: each check timestamps the newest tag. There is one timer, and only while a delivery with a timeout may be
 * outstanding.
 */
export class AckTimeoutMonitor {
  private minTimeoutMs = Infinity;
  private timestamps: TagTimestamp[] = [];
  private timer: NodeJS.Timeout | undefined = undefined;
  private scannedCount = 0;
  private state: 'idle' | 'scanning' | 'stopped' = 'idle';
  private readonly unacked: UnackedDeliveries;
  private readonly onTimeout: (tag: number, timeoutMs: number) => void;

  constructor(unacked: UnackedDeliveries, onTimeout: (tag: number, timeoutMs: number) => void) {
    this.unacked = unacked;
    this.onTimeout = onTimeout;
  }

  /** A delivery whose timeout is `timeoutMs`, above 0, is outstanding. */
  watchTimeout(timeoutMs: number): void {
    if (timeoutMs >= this.minTimeoutMs) return;
    this.minTimeoutMs = timeoutMs;
    this.scheduleCheck();
  }

  stop(): void {
    this.state = 'stopped';
    clearTimeout(this.timer);
  }

  private scheduleCheck(): void {
    if (this.state !== 'idle') return;
    const intervalMs = Math.max(this.minTimeoutMs / CHECKS_PER_TIMEOUT, this.scannedCount / SCANNED_PER_INTERVAL_MS);
    clearTimeout(this.timer);
    this.timer = setTimeout(
      () => void runInSlices(this.checkDeliveries()),
      Math.min(MAX_INTERVAL_MS, Math.max(MIN_INTERVAL_MS, intervalMs)),
    );
  }

  private *checkDeliveries(): SlicedJob {
    const { unacked } = this;
    const now = performance.now();
    const timestamps = [...this.timestamps, { tag: unacked.lastTag, time: now }];
    this.timestamps = [];
    this.state = 'scanning';
    this.scannedCount = 0;
    let firstTag = 1;
    for (const timestamp of timestamps) {
      if (unacked.findTag(firstTag) <= timestamp.tag) this.timestamps.push(timestamp);
      if (now - timestamp.time >= this.minTimeoutMs)
        yield* this.checkRange(firstTag, timestamp.tag, now - timestamp.time);
      firstTag = timestamp.tag + 1;
    }
    if (this.state === 'scanning') this.state = 'idle';
    if (unacked.size > 0) this.scheduleCheck();
    else this.minTimeoutMs = Infinity;
  }

  private checkRange(firstTag: number, lastTag: number, ageMs: number): SlicedJob {
    return this.unacked.visitRange(firstTag, lastTag, (tag, { ackTimeoutMs }) => {
      this.scannedCount++;
      if (ackTimeoutMs > 0 && ageMs >= ackTimeoutMs) this.onTimeout(tag, ackTimeoutMs);
    });
  }
}
