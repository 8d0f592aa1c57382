import { performance } from 'node:perf_hooks';

/** Added to `missScore` for each gap longer than `maxGapMs`. Each iteration with traffic subtracts 1. */
const MISS_PENALTY = 12;
/** Polling backs off when `missScore` reaches this. */
const MAX_MISS_SCORE = 4 * MISS_PENALTY;
/** The backoff doubles each time, and resets once `missScore` is back at 0. */
const MIN_BACKOFF_MS = 8;
const MAX_BACKOFF_MS = 1024;

/**
 * Busy-polls the event loop through short gaps in traffic, since waking a process costs both the sender and the
 * receiver more than a message does. Where longer gaps are common, polling only wastes CPU time and allocates garbage.
 */
export class BusyPoll {
  private readonly maxGapMs: number;
  /** False while polling or backing off. */
  private canStart: boolean;
  private hadTraffic = false;
  private lastTrafficTime = performance.now();
  private missScore = 0;
  private backoffMs = MIN_BACKOFF_MS;

  constructor(maxGapMs: number) {
    this.maxGapMs = maxGapMs;
    this.canStart = maxGapMs > 0;
  }

  /** Call after each read and write. */
  recordTraffic(): void {
    this.hadTraffic = true;
    if (!this.canStart) return;
    this.canStart = false;
    setImmediate(this.checkTraffic);
  }

  private readonly checkTraffic = (): void => {
    const now = performance.now();
    if (this.hadTraffic) {
      this.hadTraffic = false;
      this.lastTrafficTime = now;
      if (this.missScore > 0) this.missScore--;
      else this.backoffMs = MIN_BACKOFF_MS;
    }
    // The loop does not sleep while an immediate is pending.
    if (now - this.lastTrafficTime <= this.maxGapMs) setImmediate(this.checkTraffic);
    else this.stopPolling();
  };

  private stopPolling(): void {
    this.missScore = Math.min(MAX_MISS_SCORE, this.missScore + MISS_PENALTY);
    this.canStart = this.missScore < MAX_MISS_SCORE;
    if (this.canStart) return;
    setTimeout(() => (this.canStart = true), this.backoffMs).unref();
    this.backoffMs = Math.min(MAX_BACKOFF_MS, 2 * this.backoffMs);
  }
}
