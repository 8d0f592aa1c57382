import { InboundBudget } from './inbound-budget.ts';
import { Quota } from './quota.ts';
import { StallDetector } from './stall-detector.ts';
import { getHeapLimitBytes } from '../memory/system-limits.ts';
import { MemoryUsage } from './memory-usage.ts';

/** Shares of `memory-limit`. Large allocations wait at the ceiling, which leaves a margin below a peak of 1.25. */
const RESIDENT_CEILING = 1.1;
const RESIDENT_HEAP_CEILING = 1.15;
const RESIDENT_CRITICAL = 1.2;
const MAX_ACCOUNT_SHARE = 2 / 3;
const OUTPUT_SHARE = 0.15;
const REMOTE_WINDOWS_SHARE = 0.1;
const PENDING_FRAMES_SHARE = 0.04;
const STALLED_SHARE = 0.05;

/** Shares of `memory-limit` or of the heap's limit, whichever is lower. */
const INBOUND_SHARE = 0.25;
const DELIVERIES_SHARE = 0.3;
const CONSUMERS_SHARE = 0.15;

/** Shares of the heap's limit. */
const HEAP_SCARCE = 0.6;
const HEAP_ALARM = 0.7;
const HEAP_CRITICAL = 0.8;

/** The heap that an unacknowledged delivery needs, with the growth of the arrays that index it. */
const DELIVERY_BYTES = 256;
/** A claim of this size is checked against a new measurement. */
const LARGE_CLAIM_BYTES = 4 << 20;
/**
 * The allocator maps a buffer of this size anew unless it has a contiguous free range, so freed memory may not serve.
 */
const MAPPED_CLAIM_BYTES = 32 << 20;
const MAPPED_CLAIM_DELAY_MS = 2000;

/**
 * The node's memory. Each use that clients control has a quota, which is checked before the work is accepted. The
 * measured resident memory and heap cover all the rest. It sets no limit before `setLimit`.
 */
export class MemoryBudget {
  readonly usage = new MemoryUsage();
  readonly inbound = new InboundBudget((bytes) => this.claimHeadroom(bytes));
  /** A count of unacknowledged deliveries. The holders are channels, and consumers on other nodes. */
  readonly deliveries = new Quota(16, 2000);
  /** Bytes that sockets have not yet written. */
  readonly output = new Quota(0, 256 << 10);
  /** Bytes that leaders on other nodes may send to this node's consumers, beyond each consumer's initial window. */
  readonly remoteWindows = new Quota(0, 256 << 10);
  /** Bytes of frames that were read and must wait for an earlier one. */
  readonly pendingFrames = new Quota(16 << 10, 128 << 10);
  /** Estimated bytes of channels and consumers. */
  readonly consumers = new Quota(64 << 10, 4 << 20);
  readonly stallDetector = new StallDetector();
  /** While the output quota is exhausted and the resident memory is at its ceiling, no consumer gets a message. */
  isOutputSuspended = false;
  limitBytes = Infinity;
  readonly heapLimitBytes = getHeapLimitBytes();
  /** Allocated or promised since the last measurement, and so missing from it. */
  private claimedBytes = 0;
  private hasClaimedSinceMeasurement = false;
  private wasHeadroomDenied = false;
  private mappedClaimDeadline: number | undefined = undefined;

  /**
   * Whether publishers must be blocked. Inbound messages below the ceiling do not count: that would block their end.
   */
  get isLow(): boolean {
    const { usage, limitBytes } = this;
    const thresholdBytes = Math.min(limitBytes + this.inbound.quota.used, RESIDENT_CEILING * limitBytes);
    return usage.usedBytes > thresholdBytes || usage.heapBytes > HEAP_ALARM * this.heapLimitBytes;
  }

  /** Whether the alarm has not stopped the growth, so that anything new that stays in memory must be rejected. */
  get isCritical(): boolean {
    const { usedBytes, heapBytes } = this.usage;
    return usedBytes > RESIDENT_CRITICAL * this.limitBytes || heapBytes > HEAP_CRITICAL * this.heapLimitBytes;
  }

  /** Whether some work waits for `poll`. */
  get hasWaiters(): boolean {
    return (
      this.wasHeadroomDenied ||
      this.isOutputSuspended ||
      this.inbound.quota.waiters.size + this.deliveries.waiters.size > 0
    );
  }

  get bytesUntilAlarm(): number {
    const { usedBytes, heapBytes } = this.usage;
    return Math.min(this.limitBytes - usedBytes, HEAP_ALARM * this.heapLimitBytes - heapBytes);
  }

  setLimit(limitBytes: number): void {
    this.limitBytes = limitBytes;
    this.inbound.maxAccountBytes = Math.floor(MAX_ACCOUNT_SHARE * limitBytes);
    this.output.setCapacity(OUTPUT_SHARE * limitBytes);
    this.remoteWindows.setCapacity(REMOTE_WINDOWS_SHARE * limitBytes);
    this.pendingFrames.setCapacity(PENDING_FRAMES_SHARE * limitBytes);
    this.updateHeapQuotas();
  }

  /** Returns whether `bytes` may be allocated now, and counts them if so. After false, try again some time later. */
  claimHeadroom(bytes: number): boolean {
    if (bytes >= LARGE_CLAIM_BYTES || (!this.hasHeadroom(bytes) && this.hasClaimedSinceMeasurement)) this.measure();
    if (!this.hasHeadroom(bytes) || (bytes >= MAPPED_CLAIM_BYTES && this.isMappedClaimDelayed(bytes))) {
      this.wasHeadroomDenied = true;
      return false;
    }
    this.claimedBytes += bytes;
    this.hasClaimedSinceMeasurement = true;
    return true;
  }

  /**
   * Like `claimHeadroom`, for a large record from disk. Consumers must continue under an alarm, so it is denied only
   * while clients hold memory that they will free or lose.
   */
  claimReadHeadroom(bytes: number): boolean {
    const heldBytes = this.output.used + this.inbound.quota.used;
    return this.claimHeadroom(bytes) || heldBytes <= 2 * this.toleratedStalledBytes;
  }

  /**
   * Counts a slab that an unfinished write has begun to hold. A connection with none may take a message of any size.
   */
  addOutputBytes(bytes: number): void {
    this.output.used += bytes;
    if (this.output.isExhausted && !this.claimHeadroom(Math.min(bytes, LARGE_CLAIM_BYTES)))
      this.isOutputSuspended = true;
  }

  /** Call periodically: measures, and then resumes waiters or evicts stalled holders. */
  poll(): void {
    const { wasHeadroomDenied, inbound, deliveries, stallDetector } = this;
    this.wasHeadroomDenied = false;
    // While work waits nothing allocates, so garbage alone could keep it waiting forever.
    const isBlockedByHeap = this.isHeapScarce && deliveries.waiters.size > 0;
    if (this.isLow || wasHeadroomDenied || isBlockedByHeap) this.usage.collectGarbageIfDue();
    this.measure();
    this.updateHeapQuotas();
    this.isOutputSuspended &&= this.output.isExhausted && !this.hasHeadroom(LARGE_CLAIM_BYTES);
    if (this.isLow || this.isOutputSuspended || wasHeadroomDenied || inbound.quota.waiters.size > 0) {
      stallDetector.evictStalledHolders(performance.now(), this.toleratedStalledBytes);
    } else {
      stallDetector.reset();
    }
    inbound.scheduleRetry();
    deliveries.retryWaiters();
    if (!this.isOutputSuspended) this.output.retryWaiters();
  }

  private get toleratedStalledBytes(): number {
    return STALLED_SHARE * this.heapQuotaBase;
  }

  private get heapQuotaBase(): number {
    return Math.min(this.limitBytes, this.heapLimitBytes);
  }

  private get isHeapScarce(): boolean {
    return this.usage.heapBytes > HEAP_SCARCE * this.heapLimitBytes;
  }

  private hasHeadroom(bytes: number): boolean {
    return this.usage.usedBytes + this.claimedBytes + bytes <= RESIDENT_CEILING * this.limitBytes;
  }

  /** Waits for the resident memory to fall, with a deadline: the allocator may never return what it retains. */
  private isMappedClaimDelayed(bytes: number): boolean {
    const now = performance.now();
    const fits = this.usage.residentBytes + this.claimedBytes + bytes <= RESIDENT_CRITICAL * this.limitBytes;
    if (!fits && now < (this.mappedClaimDeadline ??= now + MAPPED_CLAIM_DELAY_MS)) return true;
    this.mappedClaimDeadline = undefined;
    return false;
  }

  private measure(): void {
    this.usage.measure();
    this.claimedBytes = this.inbound.unfilledBytes;
    this.hasClaimedSinceMeasurement = false;
  }

  private updateHeapQuotas(): void {
    const { heapQuotaBase } = this;
    // The heap cannot reuse what the allocator retains, so all of the resident memory counts here.
    const admitsLargeHolders =
      !this.isHeapScarce && this.usage.residentBytes <= RESIDENT_HEAP_CEILING * this.limitBytes;
    this.inbound.quota.setCapacity(INBOUND_SHARE * heapQuotaBase);
    this.deliveries.setCapacity((DELIVERIES_SHARE * heapQuotaBase) / DELIVERY_BYTES, admitsLargeHolders);
    this.consumers.setCapacity(CONSUMERS_SHARE * heapQuotaBase, admitsLargeHolders);
  }
}
