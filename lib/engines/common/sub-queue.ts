import { Heap } from '../../memory/heap.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { scanLog } from '../../storage/log/scan.ts';

const getSequence = (entry: Entry): number => entry.sequence;

/** Delivers the messages of one log in order, and requeues them at their original positions. */
export class SubQueue {
  readonly log: Log;
  readonly priority: number;
  /** Messages that were acquired, and are neither removed nor requeued. */
  unackedCount = 0;
  unackedBytes = 0;
  private unackedDurableBytes = 0;
  /** Every message with a lower sequence number has been acquired at least once. */
  private cursor = 0;
  private requeued: Heap<Entry> | undefined = undefined;
  /** Reserved messages. The value is whether `peek` has skipped the message since. */
  private reserved: Map<number, boolean> | undefined = undefined;

  constructor(log: Log, priority: number) {
    this.log = log;
    this.priority = priority;
  }

  get ready(): number {
    return this.log.count - this.unackedCount;
  }

  get readyBytes(): number {
    return this.log.bodyBytes - this.unackedBytes;
  }

  /** No ready message has a lower sequence number. */
  get minReadySequence(): number {
    return this.requeued?.peek()?.sequence ?? this.cursor;
  }

  /**
   * Returns the first ready message. If it is not in memory, returns undefined and calls `onLoaded` once it is read.
   */
  peek(onLoaded: () => void): Entry | undefined {
    for (let first; (first = this.requeued?.peek()); this.requeued!.pop()) {
      if (this.log.has(first.sequence) && !this.skipIfReserved(first.sequence))
        return this.log.read(first.sequence, onLoaded);
    }
    let entry;
    while ((entry = this.log.read(this.cursor, onLoaded)) && this.skipIfReserved(entry.sequence))
      this.cursor = entry.sequence + 1;
    return entry;
  }

  /** Acquires the entry that `peek` just returned. Returns whether it may have been delivered before. */
  acquire(entry: Entry): boolean {
    const { log } = this;
    const { sequence } = entry;
    this.updateUnackedCounters(entry, 1);
    if (sequence < this.cursor) this.requeued!.pop();
    else this.cursor = sequence + 1;
    if (sequence < log.deliveredWatermark) return true;
    log.deliveredWatermark = sequence + 1;
    return false;
  }

  /** Acquires a ready message at any position, until `remove` or `unreserve`. */
  reserve(entry: Entry): void {
    this.updateUnackedCounters(entry, 1);
    (this.reserved ??= new Map()).set(entry.sequence, false);
  }

  unreserve(entry: Entry): void {
    if (this.reserved!.get(entry.sequence)) this.requeue(entry);
    else this.updateUnackedCounters(entry, -1);
    this.reserved!.delete(entry.sequence);
  }

  remove(entry: Entry): void {
    this.updateUnackedCounters(entry, -1);
    this.reserved?.delete(entry.sequence);
    this.log.settle(entry);
  }

  requeue(entry: Entry): void {
    this.updateUnackedCounters(entry, -1);
    (this.requeued ??= new Heap(getSequence)).push(entry);
  }

  /** Removes the ready messages, and returns how many there were. */
  purge(): number {
    const { log, ready } = this;
    for (const entry of this.requeued?.values() ?? []) if (!this.skipIfReserved(entry.sequence)) log.settle(entry);
    this.requeued = undefined;
    if (this.ready === 0) return ready;
    let bodyBytes = this.readyBytes;
    let durableBodyBytes = log.durableBodyBytes - this.unackedDurableBytes;
    const kept = [...(this.reserved?.keys() ?? [])].filter((sequence) => sequence >= this.cursor).sort((a, b) => a - b);
    for (const end of [...kept, log.nextSequence]) {
      if (end > this.cursor) {
        log.settleRange(this.cursor, end, bodyBytes, durableBodyBytes);
        bodyBytes = durableBodyBytes = 0;
      }
      if (this.skipIfReserved(end)) this.cursor = end + 1;
    }
    return ready;
  }

  /** Visits the ready messages from the sequence number `from`, without acquiring them, until `visit` returns false. */
  async scanReady(from: number, visit: (entry: Entry) => boolean): Promise<void> {
    const requeuedSequences = (this.requeued?.values() ?? []).map(getSequence).filter((sequence) => sequence >= from);
    const requeuedSet = new Set(requeuedSequences);
    const start = requeuedSequences.reduce(
      (lowest, sequence) => Math.min(lowest, sequence),
      Math.max(from, this.cursor),
    );
    await scanLog(
      this.log,
      start,
      (entry) =>
        (entry.sequence < this.cursor && !requeuedSet.has(entry.sequence)) ||
        this.reserved?.has(entry.sequence) ||
        visit(entry),
    );
  }

  private skipIfReserved(sequence: number): boolean {
    if (!this.reserved?.has(sequence)) return false;
    this.reserved.set(sequence, true);
    return true;
  }

  private updateUnackedCounters({ bodyBytes, durable }: Entry, sign: number): void {
    this.unackedCount += sign;
    this.unackedBytes += sign * bodyBytes;
    if (durable) this.unackedDurableBytes += sign * bodyBytes;
  }
}
