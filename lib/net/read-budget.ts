import { Heap } from '../memory/heap.ts';

/** The total bytes of large reads in one event-loop iteration. */
const BYTES_PER_ITERATION = 3 << 20;

/** Returns a promise for the end of the backpressure, if there is any. No waiter is admitted meanwhile. */
type BackpressureSource = () => Promise<void> | undefined;
type ReadWaiter = { rank: number; bytesRead: number; admit: () => void };

/** Bounds the iteration time for any number of senders: once they exceed the budget, they are read a few at a time. */
export class ReadBudget {
  /** Incremented after each iteration in which bytes were spent. */
  iteration = 0;
  private spentBytes = 0;
  private isContended = false;
  private isIterationEndScheduled = false;
  private hasBackpressure = false;
  /** The virtual time of fair queuing: the bytes read from each waiter so far, if all were read at the same rate. */
  private virtualTimeBytes = 0;
  private readonly waiters = new Heap<ReadWaiter>(({ rank }) => rank);
  private readonly getBackpressure: BackpressureSource | undefined;

  constructor(getBackpressure?: BackpressureSource) {
    this.getBackpressure = getBackpressure;
  }

  /** Returns whether the sender may continue in this iteration. */
  spendBytes(bytes: number): boolean {
    this.spentBytes += bytes;
    this.scheduleIterationEnd();
    return !this.isContended && this.spentBytes <= BYTES_PER_ITERATION;
  }

  /** Calls `admit` between iterations. A smaller `bytesRead` is admitted sooner. */
  enqueueWaiter(bytesRead: number, admit: () => void): void {
    this.waiters.push({ rank: this.virtualTimeBytes + bytesRead, bytesRead, admit });
    this.scheduleIterationEnd();
  }

  private scheduleIterationEnd(): void {
    if (!this.isIterationEndScheduled) setImmediate(this.endIteration);
    this.isIterationEndScheduled = true;
  }

  private readonly endIteration = (): void => {
    this.iteration++;
    this.spentBytes = 0;
    this.isIterationEndScheduled = false;
    if (this.waiters.size > 0 && !this.hasBackpressure) this.admitWaiters();
    this.isContended = this.waiters.size > 0;
    if (this.isContended && !this.hasBackpressure) this.scheduleIterationEnd();
  };

  private admitWaiters(): void {
    const backpressure = this.getBackpressure?.();
    this.hasBackpressure = backpressure !== undefined;
    if (backpressure) return void backpressure.then(this.onBackpressureEnd, this.onBackpressureEnd);
    for (let remainingBytes = BYTES_PER_ITERATION; remainingBytes > 0 && this.waiters.size > 0;) {
      const { bytesRead, admit } = this.waiters.pop()!;
      // More input has accumulated in its socket while it waited.
      remainingBytes -= 2 * bytesRead;
      this.virtualTimeBytes += bytesRead / (this.waiters.size + 1);
      admit();
    }
  }

  private readonly onBackpressureEnd = (): void => {
    this.hasBackpressure = false;
    this.scheduleIterationEnd();
  };
}
