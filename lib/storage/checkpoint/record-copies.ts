import type { Slab } from '../../memory/slab.ts';
import type { DataFile } from '../extents/extent.ts';

/** What holds a record before it is copied. With the record's offset there, it identifies the record across logs. */
export type RecordSource = Slab | DataFile;

/** The bytes of one extent that other extents of the same file use too. */
export type SharedBytesCounter = { sharedBytes: number };

const INITIAL_SLOT_COUNT = 1024;
const FREE = -1;
const GOLDEN_RATIO_32 = 0x9e3779b1 | 0;

/** A new file of extents, and where each record was put in it, so that logs which hold the same record share one copy. */
export class RecordCopies {
  readonly file: DataFile;
  private readonly sourceIds = new Map<RecordSource, number>();
  private lastSource: RecordSource | undefined = undefined;
  private lastSourceId = 0;
  /** An open-addressing hash table, since a Map makes a checkpoint 20% slower. A slot has an ordinal, or FREE. */
  private slots = new Int32Array(INITIAL_SLOT_COUNT).fill(FREE);
  // By the ordinal of a copy: its key, its position, and the counter of its first extent until another uses it.
  private readonly copySourceIds: number[] = [];
  private readonly offsets: number[] = [];
  private readonly positions: number[] = [];
  private readonly counters: (SharedBytesCounter | undefined)[] = [];

  constructor(file: DataFile) {
    this.file = file;
  }

  /** Returns the position of the next `length` bytes of the file, which the caller must write. */
  allocatePosition(length: number): number {
    this.file.bytes += length;
    return this.file.bytes - length;
  }

  /** The record's position in the file. One that is not there yet gets it from `allocatePosition`. */
  getOrAllocatePosition(source: RecordSource, offset: number, length: number, counter: SharedBytesCounter): number {
    if (source !== this.lastSource) {
      this.lastSource = source;
      this.lastSourceId = this.sourceIds.getOrInsert(source, this.sourceIds.size);
    }
    const slot = this.findSlot(this.lastSourceId, offset);
    if (this.slots[slot] !== FREE) return this.shareCopy(this.slots[slot], length, counter);
    const position = this.allocatePosition(length);
    this.slots[slot] = this.positions.length;
    this.copySourceIds.push(this.lastSourceId);
    this.offsets.push(offset);
    this.positions.push(position);
    this.counters.push(counter);
    if (2 * this.positions.length > this.slots.length) this.growTable();
    return position;
  }

  private shareCopy(ordinal: number, length: number, counter: SharedBytesCounter): number {
    const firstCounter = this.counters[ordinal];
    if (firstCounter) firstCounter.sharedBytes += length;
    this.counters[ordinal] = undefined;
    counter.sharedBytes += length;
    return this.positions[ordinal];
  }

  /** The slot that has this record, or the free one for it. */
  private findSlot(sourceId: number, offset: number): number {
    const { slots, offsets, copySourceIds } = this;
    const mask = slots.length - 1;
    let slot = Math.imul(offset + Math.imul(sourceId, GOLDEN_RATIO_32), GOLDEN_RATIO_32) >>> Math.clz32(mask);
    while (slots[slot] !== FREE && (offsets[slots[slot]] !== offset || copySourceIds[slots[slot]] !== sourceId))
      slot = (slot + 1) & mask;
    return slot;
  }

  private growTable(): void {
    const { offsets, copySourceIds } = this;
    this.slots = new Int32Array(4 * this.slots.length).fill(FREE);
    for (let ordinal = 0; ordinal < offsets.length; ordinal++)
      this.slots[this.findSlot(copySourceIds[ordinal], offsets[ordinal])] = ordinal;
  }
}
