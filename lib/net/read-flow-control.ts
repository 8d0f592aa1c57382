import type { Duplex } from 'node:stream';
import { READ_BYTES } from './byte-source.ts';
import type { ReadBudget } from './read-budget.ts';

/** Why a connection is not being read. */
export const PauseReason = {
  partialFrame: 1,
  congestion: 2,
  pendingFrames: 4,
  unreadReplies: 8,
  fairness: 16,
} as const;
type PauseReasonFlag = (typeof PauseReason)[keyof typeof PauseReason];

/** Smaller reads are not counted against the `ReadBudget`. */
const MIN_LARGE_READ_BYTES = 8 << 10;
/** Node reads one socket up to 32 times in a row while each read fills the buffer, and serves no other meanwhile. */
const MAX_BYTES_PER_ITERATION = 4 * READ_BYTES;

/** A sender may add this much to a congested store, so that low-rate publishers do not wait behind high-rate ones. */
const CONGESTION_ALLOWANCE_BYTES = 16 << 10;

/** The bytes of a sender's large reads in one iteration. */
type LargeReads = { budget: ReadBudget; iteration: number; bytes: number };

/** Applies TCP backpressure to a client by pausing reads while any `PauseReason` is set. */
export class ReadFlowControl {
  private reasons = 0;
  private backpressureCount = 0;
  private bytesWhileCongested = 0;
  /** Undefined after a small read. */
  private largeReads: LargeReads | undefined = undefined;
  private readonly stream: Duplex;

  constructor(stream: Duplex) {
    this.stream = stream;
  }

  get isPaused(): boolean {
    return this.reasons !== 0;
  }

  isPausedBy(reason: PauseReasonFlag): boolean {
    return (this.reasons & reason) !== 0;
  }

  setPaused(reason: PauseReasonFlag, isActive: boolean): void {
    const wasPaused = this.isPaused;
    this.reasons = isActive ? this.reasons | reason : this.reasons & ~reason;
    if (this.isPaused === wasPaused) return;
    if (!wasPaused) this.stream.pause();
    // Backpressure ends for all senders at once, so those with large reads resume through the budget.
    else if (reason !== PauseReason.fairness && this.largeReads) this.waitForBudget(this.largeReads);
    else this.stream.resume();
  }

  /** Pauses until the disk, or another node, has caught up. */
  pauseUntil(backpressure: Promise<void>): void {
    const release = (): void => this.setPaused(PauseReason.congestion, --this.backpressureCount > 0);
    this.backpressureCount++;
    this.setPaused(PauseReason.congestion, true);
    backpressure.then(release, release);
  }

  /**
   * Counts `bytes` added to a congested store. Past `CONGESTION_ALLOWANCE_BYTES`, pauses until `backpressure` settles.
   */
  recordCongestedBytes(bytes: number, backpressure: Promise<void>): void {
    if (this.bytesWhileCongested === 0) void backpressure.then(() => (this.bytesWhileCongested = 0));
    this.bytesWhileCongested += bytes;
    if (this.bytesWhileCongested > CONGESTION_ALLOWANCE_BYTES) this.pauseUntil(backpressure);
  }

  recordRead(length: number, budget: ReadBudget): void {
    const previousReads = this.largeReads;
    this.largeReads = undefined;
    if (length < MIN_LARGE_READ_BYTES) return;
    const { iteration } = budget;
    const bytes =
      previousReads?.budget === budget && previousReads.iteration === iteration ? previousReads.bytes + length : length;
    this.largeReads = { budget, iteration, bytes };
    const canContinue = budget.spendBytes(length) && bytes < MAX_BYTES_PER_ITERATION;
    if (!canContinue && !this.isPaused) this.waitForBudget(this.largeReads);
  }

  /** For a closing connection, which must be read to receive the client's close-ok. */
  resume(): void {
    this.reasons = 0;
    this.stream.resume();
  }

  private waitForBudget({ budget, bytes }: LargeReads): void {
    this.setPaused(PauseReason.fairness, true);
    budget.enqueueWaiter(bytes, () => this.setPaused(PauseReason.fairness, false));
  }
}
