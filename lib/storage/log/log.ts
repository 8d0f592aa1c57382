import { SequenceMap } from '../../memory/sequence-map.ts';
import { Entry, type ResidentMemory } from './entry.ts';
import type { ExtentCache } from '../extents/extent-cache.ts';
import type { Extent } from '../extents/extent.ts';
import type { SavedLog } from '../format.ts';
import { type BatchWriter, LastOperationOffsets, Operation } from '../journal/batch.ts';
import type { Journal } from '../journal/journal.ts';
import type { DirtySet } from './dirty-set.ts';
import type { QueueStore } from './queue-store.ts';
import type { RecentRecords } from '../journal/recent-records.ts';
import type { RecordRef } from '../record.ts';

/** What the logs of a store share. */
export type LogServices = {
  journal: Journal;
  memory: ResidentMemory;
  cache: ExtentCache;
  dirtySet: DirtySet;
  recentRecords: RecentRecords;
};

/** The value that removes an attribute. */
export const NO_ATTRIBUTE = NaN;

const READ_AHEAD_EXTENTS = 4;
const MAX_SETTLE_COUNT = 2 ** 31;
/** A new log's open operation is written in this many batches, so that one corrupt batch does not orphan the rest. */
const OPEN_OPERATION_REPEATS = 2;

/**
 * Records under rising sequence numbers, each kept until it is settled.
 * The newest are in memory (the tail); checkpoints move them to extents on disk.
 */
export class Log {
  readonly id: number;
  readonly queue: QueueStore;
  readonly name: string;
  nextSequence = 0;
  /** Unsettled records, and the sum of their bodies. Limits drop records by the sum, so an estimate of it errs low. */
  count = 0;
  bodyBytes = 0;
  durableBodyBytes = 0;
  /** Exclusive bound of what may have been delivered, advanced by the reader. After a crash it covers every record. */
  deliveredWatermark = 0;
  /** Numeric attributes of unsettled records, by sequence number; negative keys belong to the log itself. */
  attributes: Map<number, number> | undefined = undefined;
  /** Oldest first. Replaced rather than pushed to, which would allocate sixteen spare slots in every log. */
  extents: Extent[] = [];
  /** Whether the journal or the catalog has this log. */
  isStored = false;
  isDropped = false;
  private readonly tail = new SequenceMap<Entry>();
  private readonly lastOffsets = new LastOperationOffsets();
  private readonly services: LogServices;
  private hasChanged = false;
  private remainingOpenOperations = OPEN_OPERATION_REPEATS;
  private lastOpenBatchSerial = 0;
  /** The tail below this belongs to the checkpoint in progress. */
  private checkpointWatermark = 0;
  private lastExtentIndex = 0;
  private readAheadExtentId = 0;

  constructor(id: number, queue: QueueStore, name: string, services: LogServices) {
    this.id = id;
    this.queue = queue;
    this.name = name;
    this.services = services;
  }

  /** Adds a record, which stays in its slab. `sequence` may skip numbers, as a follower's must. */
  append(record: RecordRef, durable: boolean, sequence = this.nextSequence): Entry {
    // Only a replica, which has an observer, gets its own copy of what other queues get too.
    const original =
      durable && this.queue.observer ? this.services.recentRecords.findOrAdd(record, this, sequence) : undefined;
    const { slab, offset } = original ?? record;
    const entry = new Entry(slab, offset, sequence, durable);
    this.appendToTail(entry);
    if (original) this.getBatch().appendReference(this.id, this.lastOffsets, entry, original.position);
    else if (durable) this.getBatch().append(this.id, this.lastOffsets, entry);
    this.queue.observer?.onAppend(this, entry);
    return entry;
  }

  /** Removes a record permanently. Idempotent. */
  settle(entry: Entry): void {
    const { sequence, bodyBytes } = entry;
    const resident = this.tail.remove(sequence);
    if (resident) this.services.memory.unpin(resident);
    else if (!this.removeFromExtent(sequence, entry.length)) return;
    this.attributes?.delete(sequence);
    const storedBytes = this.subtractFromTotals(1, bodyBytes, entry.durable ? bodyBytes : 0);
    if (entry.durable) this.getBatch().settle(this.id, this.lastOffsets, sequence, 1, storedBytes);
    this.queue.observer?.onSettle(this, sequence, sequence + 1, bodyBytes);
  }

  /** Removes `from <= sequence < to` without reading it. Pass `bodyBytes` if known; otherwise it is estimated. */
  settleRange(from: number, to: number, bodyBytes?: number, durableBodyBytes = bodyBytes): void {
    // A replay applies a batch's appends first, so the range must not reach those that are yet to come.
    const end = Math.min(to, this.nextSequence);
    const bytesBefore = this.bodyBytes;
    const storedBytes = this.removeRangeFromMemory(from, end, bodyBytes, durableBodyBytes);
    for (let start = from; this.isStored && start < end; start += MAX_SETTLE_COUNT) {
      const count = Math.min(end - start, MAX_SETTLE_COUNT);
      this.getBatch().addOperation(Operation.settle, this.id, start, count, start === from ? storedBytes : 0);
    }
    this.queue.observer?.onSettle(this, from, to, bytesBefore - this.bodyBytes);
  }

  /** Replaces an estimate with the true sum. */
  correctBodyBytes(bodyBytes: number): void {
    const excess = this.bodyBytes - bodyBytes;
    if (excess === 0 || this.count === 0) return;
    this.journalByteDecrease(this.subtractFromTotals(0, excess, excess));
  }

  setAttribute(sequence: number, value: number, durable: boolean): void {
    if (!this.applyAttribute(sequence, value)) return;
    if (durable) this.getBatch().addOperation(Operation.setAttribute, this.id, sequence, 0, value);
    this.queue.observer?.onAttribute(this, sequence, value);
  }

  /** Sets the next sequence number, up or down; there must be no record from there on. Ends the journal's batch. */
  setNextSequence(sequence: number): void {
    this.applyNextSequence(sequence);
    this.getBatch().addOperation(Operation.setNextSequence, this.id, sequence, 0, 0);
    this.services.journal.sealBatch();
  }

  has(sequence: number): boolean {
    return (
      this.tail.get(sequence) !== undefined || (this.extents[this.findExtentIndex(sequence)]?.has(sequence) ?? false)
    );
  }

  /** The first unsettled sequence number from `from` on, or Infinity. Never touches the disk. */
  findFirstSequence(from: number): number {
    for (let index = this.findExtentIndex(from); index < this.extents.length; index++) {
      const sequence = this.extents[index].findNextLive(from);
      if (sequence < this.extents[index].end) return sequence;
    }
    return this.tail.getCeilingItem(from)?.sequence ?? Infinity;
  }

  /**
   * The first unsettled record at or after `from`. Returns undefined if there is none, or if it must be
   * read from disk first: then `onLoaded` is called when the read should be retried.
   */
  read(from: number, onLoaded: () => void): Entry | undefined {
    for (let index = this.findExtentIndex(from); index < this.extents.length; index++) {
      const extent = this.extents[index];
      const sequence = extent.findNextLive(from);
      if (sequence === extent.end) continue;
      const entry = extent.contents?.getEntry(sequence);
      if (!entry) this.services.cache.requestRead(extent, sequence, sequence, onLoaded);
      // Read ahead only past the first quarter of the extent, so that peeking at the head does not trigger it.
      else if (this.readAheadExtentId !== extent.id && sequence - extent.first >= (extent.end - extent.first) >> 2) {
        this.readAheadExtentId = extent.id;
        this.services.cache.readAhead(this.extents.slice(index + 1, index + 1 + READ_AHEAD_EXTENTS));
      }
      return entry;
    }
    return this.tail.getCeilingItem(from);
  }

  // The methods below are internal to storage. They change only memory, unless documented otherwise.

  getResidentEntry(sequence: number): Entry | undefined {
    return this.tail.get(sequence);
  }

  appendToTail(entry: Entry): void {
    this.tail.push(entry.sequence, entry);
    this.services.memory.pin(entry);
    this.nextSequence = entry.sequence + 1;
    this.count++;
    this.bodyBytes += entry.bodyBytes;
    if (entry.durable) this.durableBodyBytes += entry.bodyBytes;
    this.markChanged();
  }

  /** Returns the decrease of `durableBodyBytes`. Without `bodyBytes`, records on disk count at their upper bound. */
  removeRangeFromMemory(from: number, to: number, bodyBytes?: number, durableBodyBytes = bodyBytes): number {
    let count = 0;
    let estimate = 0;
    this.tail.removeRange(from, to, (entry) => {
      this.services.memory.unpin(entry);
      count++;
      estimate += entry.bodyBytes;
    });
    const start = this.findExtentIndex(from);
    let end = start;
    for (; end < this.extents.length && this.extents[end].first < to; end++) {
      const extent = this.extents[end];
      const removed = extent.removeRange(from, to);
      count += removed;
      if (removed > 0 && bodyBytes === undefined) estimate += extent.getMaxBodyBytes(from, to);
      this.services.dirtySet.recordExtentChange(extent);
    }
    const affectedExtents = this.extents.slice(start, end);
    if (affectedExtents.some((extent) => extent.liveCount === 0)) {
      this.replaceExtents(
        start,
        end,
        affectedExtents.filter((extent) => extent.liveCount > 0),
      );
    }
    if (this.attributes && to - from <= this.attributes.size)
      for (let key = from; key < to; key++) this.attributes.delete(key);
    else for (const key of this.attributes?.keys() ?? []) if (key >= from && key < to) this.attributes!.delete(key);
    return this.subtractFromTotals(count, bodyBytes ?? estimate, durableBodyBytes ?? estimate);
  }

  applyAttribute(sequence: number, value: number): boolean {
    if (sequence >= 0 && !this.has(sequence)) return false;
    if (Object.is(value, NO_ATTRIBUTE)) this.attributes?.delete(sequence);
    else (this.attributes ??= new Map()).set(sequence, value);
    this.markChanged();
    return true;
  }

  applyNextSequence(sequence: number): void {
    const last = this.extents.at(-1);
    if (last && last.end > sequence) {
      last.end = sequence;
      this.services.dirtySet.recordExtentChange(last);
    }
    this.nextSequence = sequence;
    this.deliveredWatermark = Math.min(this.deliveredWatermark, sequence);
    this.checkpointWatermark = Math.min(this.checkpointWatermark, sequence);
    this.markChanged();
  }

  /** Journals the byte decrease, since the catalog may drop these records long before it saves this log. */
  discardCorruptRecords(sequences: number[], maxBodyBytes: number): void {
    let storedBytes = this.subtractFromTotals(0, maxBodyBytes, maxBodyBytes);
    for (const sequence of sequences) storedBytes += this.removeRangeFromMemory(sequence, sequence + 1, 0);
    this.journalByteDecrease(storedBytes);
  }

  /** Empties the log and removes it from the stored state. */
  drop(journaled: boolean): void {
    this.removeRangeFromMemory(0, Infinity);
    this.isDropped = true;
    // Thousands of logs may be created and dropped before the next checkpoint.
    this.services.dirtySet.logs.delete(this);
    this.hasChanged = false;
    if (!this.isStored) return;
    if (journaled) this.getBatch().addOperation(Operation.drop, this.id, 0, 0, 0);
    this.services.dirtySet.recordLogRemoval(this);
  }

  markChanged(): void {
    if (this.hasChanged) return;
    this.hasChanged = true;
    this.services.dirtySet.logs.add(this);
  }

  /** Assigns the current tail to a checkpoint. Returns the matching state, unless the log is not stored. */
  beginCheckpoint(): SavedLog | undefined {
    if (this.isDropped) this.removeRangeFromMemory(0, Infinity);
    this.hasChanged = false;
    this.checkpointWatermark = this.nextSequence;
    if (!this.isStored || this.isDropped) return undefined;
    this.remainingOpenOperations = 0;
    const { id, queue, nextSequence, durableBodyBytes: bodyBytes } = this;
    return {
      id,
      queue: queue.id,
      lane: this.name,
      label: queue.label,
      nextSequence,
      deliveredBelow: this.deliveredWatermark,
      bodyBytes,
      notes: this.attributes?.size ? [...this.attributes] : undefined,
    };
  }

  /** Removes up to `maxCount` pinned entries of the checkpoint's tail. The caller must add extents synchronously. */
  takeTail(maxCount: number): Entry[] {
    const { tail, checkpointWatermark } = this;
    if (checkpointWatermark === this.nextSequence && tail.size <= maxCount) return tail.size > 0 ? tail.drain() : [];
    const entries: Entry[] = [];
    while (entries.length < maxCount && tail.firstKey < checkpointWatermark) entries.push(tail.remove(tail.firstKey)!);
    return entries;
  }

  /** Replaces the extents from `start` up to `end` with `replacements`, and releases those that are not kept. */
  replaceExtents(start: number, end: number, replacements: Extent[]): void {
    for (const extent of this.extents.splice(start, end - start, ...replacements)) {
      if (replacements.includes(extent)) continue;
      extent.file.extents.delete(extent);
      this.services.cache.evict(extent);
      this.services.dirtySet.recordExtentRemoval(extent);
    }
  }

  /** The index of the first extent that reaches past `sequence`. */
  findExtentIndex(sequence: number): number {
    const { extents, lastExtentIndex: hint } = this;
    if (extents.length === 0 || extents[extents.length - 1].end <= sequence) return extents.length;
    if (hint < extents.length && extents[hint].first <= sequence && sequence < extents[hint].end) return hint;
    let low = 0;
    for (let high = extents.length - 1; low < high;) {
      const middle = (low + high) >>> 1;
      if (extents[middle].end <= sequence) low = middle + 1;
      else high = middle;
    }
    return (this.lastExtentIndex = low);
  }

  private getBatch(): BatchWriter {
    const batch = this.services.journal.openBatch();
    if (this.remainingOpenOperations > 0 && this.lastOpenBatchSerial !== batch.serial) this.writeOpenOperation(batch);
    return batch;
  }

  private writeOpenOperation(batch: BatchWriter): void {
    if (this.isDropped) return;
    batch.open(this.id, { queue: this.queue.id, lane: this.name, label: this.queue.label });
    this.remainingOpenOperations--;
    this.lastOpenBatchSerial = batch.serial;
    if (!this.isStored) this.services.dirtySet.newLogCount++;
    this.isStored = true;
    this.markChanged();
  }

  /** Returns the decrease of `durableBodyBytes`. Journal exactly that value, so that a replay gets the same total. */
  private subtractFromTotals(count: number, bodyBytes: number, durableBodyBytes: number): number {
    const before = this.durableBodyBytes;
    this.count -= count;
    // The totals may be estimates, which are reset when the log becomes empty.
    this.bodyBytes = this.count > 0 ? Math.max(0, this.bodyBytes - bodyBytes) : 0;
    this.durableBodyBytes = this.count > 0 ? Math.max(0, before - durableBodyBytes) : 0;
    this.markChanged();
    return before - this.durableBodyBytes;
  }

  private journalByteDecrease(storedBytes: number): void {
    if (this.isStored) this.getBatch().addOperation(Operation.settle, this.id, 0, 0, storedBytes);
  }

  private removeFromExtent(sequence: number, bytes: number): boolean {
    const index = this.findExtentIndex(sequence);
    const extent = this.extents.at(index);
    if (!extent?.has(sequence)) return false;
    extent.remove(sequence, bytes);
    if (extent.liveCount === 0) this.replaceExtents(index, index + 1, []);
    else this.services.dirtySet.recordExtentChange(extent);
    return true;
  }
}
