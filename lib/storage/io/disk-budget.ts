/** Free space is measured again after this many bytes were written. */
const MEASUREMENT_INTERVAL_BYTES = 4 << 20;

export type DiskUsage = {
  measureFreeBytes(): number;
  /** The maximum disk space that accepted work still needs. */
  getPendingBytes(): number;
};

/**
 * The node's one account of disk space: free space less what accepted work has yet to write.
 * Below `freeLimitBytes` publishers are blocked. Below half of it nothing may add records, and the
 * rest is left for acknowledgements, checkpoints and compaction.
 */
export class DiskBudget {
  /** The last measurement. */
  freeBytes = Number.MAX_SAFE_INTEGER;
  /** Called when `isLow` has changed other than by `refresh`. */
  onChange: (() => void) | undefined = undefined;
  private writtenBytes = 0;
  private reservedBytes = 0;
  private wasLow = false;
  private waiters = new Set<() => void>();
  private readonly freeLimitBytes: number;
  private readonly usage: DiskUsage;
  private readonly invokeCallback: (callback: () => void) => void;

  constructor(freeLimitBytes: number, usage: DiskUsage, invokeCallback: (callback: () => void) => void) {
    this.freeLimitBytes = freeLimitBytes;
    this.usage = usage;
    this.invokeCallback = invokeCallback;
  }

  /** Whether publishers must be blocked. */
  get isLow(): boolean {
    return this.headroomBytes < 0;
  }

  /** What may be written before publishers are blocked. */
  get headroomBytes(): number {
    return this.availableBytes - this.freeLimitBytes;
  }

  /** Whether all work that adds records must wait. Moves go on until then, since consumers may be waiting for them. */
  get isExhausted(): boolean {
    return this.availableBytes < this.freeLimitBytes / 2;
  }

  /** Negative if accepted work may not fit. */
  get availableBytes(): number {
    return this.freeBytes - this.writtenBytes - this.usage.getPendingBytes();
  }

  /** Measures the free space. */
  refresh(): void {
    this.measureFreeSpace();
    this.wasLow = this.isLow;
  }

  /**
   * Admits a message of `bytes` before its body arrives, unless it and the other reservations would exhaust the budget.
   * Reservations do not count for `isLow`, or a client that sends only a header could block all publishers.
   */
  tryReserve(bytes: number): boolean {
    if (this.availableBytes - this.reservedBytes - bytes < this.freeLimitBytes / 2) return false;
    this.reservedBytes += bytes;
    return true;
  }

  /** Ends a reservation, once its message is in its logs or discarded. */
  release(bytes: number): void {
    this.reservedBytes -= bytes;
    if (this.waiters.size > 0) setImmediate(() => this.notifyWaiters());
  }

  /** Calls back once, when `tryReserve` is worth calling again. */
  onNextChange(callback: () => void): void {
    this.waiters.add(callback);
  }

  // The methods below are internal to storage.

  recordWrite(bytes: number): void {
    this.writtenBytes += bytes;
    if (this.writtenBytes >= MEASUREMENT_INTERVAL_BYTES) this.update();
  }

  /** Measures the free space, and notifies `onChange` and the waiters. */
  update(): void {
    this.measureFreeSpace();
    this.reportChange();
    this.notifyWaiters();
  }

  reportChange(): void {
    if (this.isLow === this.wasLow) return;
    this.wasLow = !this.wasLow;
    if (this.onChange) this.invokeCallback(this.onChange);
  }

  private measureFreeSpace(): void {
    try {
      this.freeBytes = this.usage.measureFreeBytes();
      this.writtenBytes = 0;
    } catch {
      // Keep the last measurement: the next write reports a missing directory.
    }
  }

  private notifyWaiters(): void {
    if (this.waiters.size === 0) return;
    const { waiters } = this;
    this.waiters = new Set();
    for (const callback of waiters) this.invokeCallback(callback);
  }
}
