import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { setBit } from '../../memory/bits.ts';
import { Slab } from '../../memory/slab.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import { computeChecksum } from '../io/checksum.ts';
import type { Disk } from '../io/disk.ts';
import type { Entry, ResidentMemory } from '../log/entry.ts';
import { type DataFile, Extent, type ExtentContents, RUN_FIELDS } from '../extents/extent.ts';
import { FileAppender } from '../io/file-appender.ts';
import { GatherList } from '../io/gather-list.ts';
import type { DirtySet } from '../log/dirty-set.ts';
import type { Log } from '../log/log.ts';
import type { RecordCopies, SharedBytesCounter } from './record-copies.ts';
import { encodeRecordIndex } from '../extents/record-index.ts';
import { addToFingerprint, getRecordTime, writeChecksum } from '../record.ts';

export type PackingLimits = {
  /** An extent is read back whole, so this is the unit of read-ahead. */
  extentBytes: number;
  /** Smaller extents are merged, and never keep a journal file alive. */
  smallExtentBytes: number;
};

const MAX_SEQUENCE_SPAN = 16384;
/** Each run is listed in the catalog and in memory, so short ones are better copied into one, or indexed on disk. */
const RUNS_PER_SMALL_EXTENT = 8;
/** Checking a record by itself has a fixed cost, which matters only where there are many small ones. */
const MIN_BULK_CHECKSUM_RECORDS = 16;
const MAX_BULK_CHECKSUM_RECORD_BYTES = 2048;
const CHECKED_BYTES_PER_ITERATION = 4 << 20;
/** Encoding a record index costs about as much as checking this many bytes, and this many more for each record. */
const INDEX_COST_BYTES = 64 << 10;
const INDEX_ITEM_COST_BYTES = 128;
/** An extent with fewer shared bytes than this may be rewritten alone, which duplicates them. */
const MIN_SHARED_FRACTION = 1 / 4;

/** The entries of an extent that is not yet written. */
class PinnedContents implements ExtentContents {
  readonly entries: Entry[];
  private readonly memory: ResidentMemory;

  constructor(entries: Entry[], memory: ResidentMemory) {
    this.entries = entries;
    this.memory = memory;
    pinHiddenClass(this);
  }

  getEntry(sequence: number): Entry {
    const { entries } = this;
    let high = Math.min(sequence - entries[0].sequence, entries.length - 1);
    for (let low = 0; entries[high].sequence !== sequence;) {
      const middle = (low + high) >>> 1;
      if (entries[middle].sequence < sequence) low = middle + 1;
      else high = middle;
    }
    return entries[high];
  }

  release(): void {
    for (const entry of this.entries) this.memory.unpin(entry);
  }
}

/** The runs of the entries at `positions`; without those, concatenated from 0. */
function computeRuns(entries: Entry[], positions?: number[]): number[] {
  const runs: number[] = [];
  let next = 0;
  for (let index = 0; index < entries.length; index++) {
    const { sequence, length } = entries[index];
    const position = positions ? positions[index] : next;
    const last = runs.length - RUN_FIELDS;
    if (last >= 0 && runs[last] + runs[last + 2] === sequence && position === next) {
      runs[last + 2]++;
      runs[last + 3] += length;
    } else {
      runs.push(sequence, position, 1, length);
    }
    next = position + length;
  }
  // A grown array has unused capacity, and this one is long-lived.
  return runs.slice();
}

/** The CRC-32 of the concatenated records, whose own checksums must already be written. */
function computeBulkChecksum(entries: Entry[]): number {
  const gatherList = new GatherList();
  for (const { slab, offset, length } of entries) gatherList.add(slab, offset, length);
  const checksum = gatherList.getBuffers().reduce((sum, buffer) => computeChecksum(buffer, sum), 0);
  gatherList.release();
  return checksum;
}

/** The files in which the entries for a packer already lie, each at its `position`. */
export type PackingSources = {
  /** The journal file of an entry, which its extent may go on using. */
  getJournalFile?: (entry: Entry) => DataFile | undefined;
  /** Whether even small and scattered extents stay in their journal file. */
  keepsJournal?: boolean;
  /** Whether most records of the journal file are held by several logs. */
  isJournalShared?: boolean;
  /** Whether no two entries have the same record, so that none needs a lookup. */
  areRecordsDistinct?: boolean;
  /** The extent that an entry was read from, whose file is being compacted. */
  origins?: ReadonlyMap<Entry, Extent>;
};

type Placement = {
  file: DataFile;
  /** Of each record in `file`. */
  positions: number[];
  /** The records that must be written there. */
  copied: Entry[];
  /** Absent if the records are scattered, and so need a record index. */
  runs: number[] | undefined;
  /** Final once all extents are packed. */
  counter: SharedBytesCounter;
};

type PackedExtent = Pick<Placement, 'positions' | 'copied' | 'counter'> & {
  extent: Extent;
  contents: PinnedContents;
  bytes: number;
  needsIndex: boolean;
};

/**
 * Turns the entries of one checkpoint, or round of compaction, into extents: where they lie in the journal if that
 * reads well, else in a new file. That file gets each record once, however many logs hold it.
 */
export class ExtentPacker {
  private readonly packed: PackedExtent[] = [];
  private checkedBytes = 0;
  readonly file: DataFile;
  private readonly startPosition: number;
  private readonly copies: RecordCopies;
  private readonly sources: PackingSources;
  private readonly limits: PackingLimits;
  private readonly services: { memory: ResidentMemory; dirtySet: DirtySet };

  constructor(
    copies: RecordCopies,
    sources: PackingSources,
    limits: PackingLimits,
    services: ExtentPacker['services'],
  ) {
    this.file = copies.file;
    this.startPosition = copies.file.bytes;
    this.copies = copies;
    this.sources = sources;
    this.limits = limits;
    this.services = services;
  }

  get extents(): Extent[] {
    return this.packed.map(({ extent }) => extent);
  }

  /** Takes over pinned entries. The extents serve them from memory until `release`. */
  pack(log: Log, entries: Entry[]): Extent[] {
    const extents: Extent[] = [];
    for (let start = 0, end = 1; start < entries.length; start = end++) {
      let bytes = entries[start].length;
      for (; end < entries.length; bytes += entries[end++].length) {
        const { length, sequence } = entries[end];
        if (bytes + length > this.limits.extentBytes || sequence - entries[start].sequence >= MAX_SEQUENCE_SPAN) break;
        if (this.sources.keepsJournal && this.areInDifferentJournalFiles(entries[end - 1], entries[end])) break;
      }
      extents.push(this.createExtent(log, entries.slice(start, end), bytes));
    }
    return extents;
  }

  /**
   * Writes and flushes the extents' records and indexes, and sets their checksums and fingerprints.
   * Once `journalRetired` resolves, nothing else writes to the journal files and their `bytes` are known.
   */
  async write(disk: Disk, journalRetired?: Promise<unknown>): Promise<void> {
    const indexed = Map.groupBy(
      this.packed.filter(({ needsIndex }) => needsIndex),
      ({ extent }) => extent.file,
    );
    {
      await using output = new FileAppender(disk, this.file.name, this.startPosition);
      await this.writeRecords(output);
      await this.writeIndexes(output, this.file, indexed.get(this.file) ?? []);
    }
    indexed.delete(this.file);
    await journalRetired;
    for (const [file, packed] of indexed) {
      await using output = new FileAppender(disk, file.name, file.bytes);
      await this.writeIndexes(output, file, packed);
    }
  }

  release(): void {
    for (const { extent, contents } of this.packed) {
      extent.contents = undefined;
      contents.release();
    }
  }

  private async writeRecords(output: FileAppender): Promise<void> {
    for (const packed of this.packed) {
      this.writeChecksums(packed.extent, packed.contents.entries);
      packed.extent.isShared = packed.counter.sharedBytes >= packed.bytes * MIN_SHARED_FRACTION;
      for (const { slab, offset, length } of packed.copied) output.add(slab, offset, length);
      if (this.checkedBytes > CHECKED_BYTES_PER_ITERATION) this.checkedBytes = await yieldToEventLoop(0);
      if (output.isFull) await output.write();
    }
  }

  /** Ends `file` with the record indexes of these extents, and flushes it. */
  private async writeIndexes(output: FileAppender, file: DataFile, packed: PackedExtent[]): Promise<void> {
    for (const { extent, contents, positions } of packed) {
      const encoded = encodeRecordIndex({ positions, lengths: contents.entries.map(({ length }) => length) });
      extent.indexLocation = { position: output.position, bytes: encoded.length, checksum: crc32(encoded) };
      output.add(Slab.wrap(encoded), 0, encoded.length);
      this.checkedBytes += INDEX_COST_BYTES + positions.length * INDEX_ITEM_COST_BYTES;
      if (this.checkedBytes > CHECKED_BYTES_PER_ITERATION) this.checkedBytes = await yieldToEventLoop(0);
      if (output.isFull) await output.write();
    }
    file.bytes = output.position;
    await output.flush();
  }

  private writeChecksums(extent: Extent, entries: Entry[]): void {
    let fingerprint = 0;
    let bytes = 0;
    for (const entry of entries) {
      fingerprint = addToFingerprint(fingerprint, writeChecksum(entry));
      bytes += entry.length;
    }
    extent.fingerprint = fingerprint;
    if (entries.length < MIN_BULK_CHECKSUM_RECORDS || bytes > entries.length * MAX_BULK_CHECKSUM_RECORD_BYTES) return;
    extent.checksum = computeBulkChecksum(entries);
    this.checkedBytes += bytes;
  }

  private createExtent(log: Log, entries: Entry[], bytes: number): Extent {
    const first = entries[0].sequence;
    const end = entries.at(-1)!.sequence + 1;
    const live = new Uint8Array((end - first + 7) >> 3);
    const durable = entries.every((entry) => entry.durable) ? undefined : new Uint8Array(live.length);
    let newestTime = 0;
    for (const entry of entries) {
      setBit(live, entry.sequence - first);
      if (durable && entry.durable) setBit(durable, entry.sequence - first);
      newestTime = Math.max(newestTime, getRecordTime(entry));
    }

    const { file, positions, copied, runs, counter } =
      this.keepInJournal(entries, bytes) ?? this.copyToFile(entries, bytes);
    const extent = new Extent(this.services.dirtySet.nextId++, log, file, runs ?? computeRuns(entries), end, live);
    const contents = new PinnedContents(entries, this.services.memory);
    extent.liveBytes = bytes;
    extent.newestTime = newestTime;
    extent.durable = durable;
    extent.contents = contents;
    this.packed.push({ extent, contents, bytes, positions, copied, counter, needsIndex: !runs });
    return extent;
  }

  private areInDifferentJournalFiles(first: Entry, other: Entry): boolean {
    return (
      first.durable && other.durable && this.sources.getJournalFile?.(first) !== this.sources.getJournalFile?.(other)
    );
  }

  private keepInJournal(entries: Entry[], bytes: number): Placement | undefined {
    const { getJournalFile, keepsJournal, isJournalShared } = this.sources;
    if (!getJournalFile || (bytes < this.limits.smallExtentBytes && !keepsJournal)) return undefined;
    const file = getJournalFile(entries[0]);
    if (!file || entries.some((entry) => getJournalFile(entry) !== file)) return undefined;
    const positions = entries.map(({ position }) => position);
    const runs = this.findDenseRuns(entries, positions, bytes);
    const counter = { sharedBytes: isJournalShared ? bytes : 0 };
    return runs || keepsJournal ? { file, positions, copied: [], runs, counter } : undefined;
  }

  private copyToFile(entries: Entry[], bytes: number): Placement {
    const { copies, file } = this;
    const { origins, areRecordsDistinct } = this.sources;
    const counter = { sharedBytes: 0 };
    if (areRecordsDistinct) {
      const positions = entries.map(({ length }) => copies.allocatePosition(length));
      return { file, positions, copied: entries, runs: computeRuns(entries, positions), counter };
    }
    const copied: Entry[] = [];
    const positions: number[] = [];
    for (const entry of entries) {
      const origin = origins?.get(entry);
      const bytesBefore = file.bytes;
      if (origin) positions.push(copies.getOrAllocatePosition(origin.file, entry.position, entry.length, counter));
      // Slabs are reused between the rounds of a pass, so there a slab and an offset identify no record.
      else if (origins) positions.push(copies.allocatePosition(entry.length));
      else positions.push(copies.getOrAllocatePosition(entry.slab, entry.offset, entry.length, counter));
      if (file.bytes === bytesBefore) continue;
      copied.push(entry);
      // The other logs that hold it may come in a later round.
      if (origin?.isShared) counter.sharedBytes += entry.length;
    }
    const runs =
      copied.length === entries.length
        ? computeRuns(entries, positions)
        : this.findDenseRuns(entries, positions, bytes);
    return { file, positions, copied, runs, counter };
  }

  /** The runs of the entries, if one read of their span serves them well. */
  private findDenseRuns(entries: Entry[], positions: number[], bytes: number): number[] | undefined {
    let gapCount = 0;
    let end = positions[0];
    for (let index = 0; index < entries.length; index++) {
      if (positions[index] < end) return undefined;
      if (positions[index] > end) gapCount++;
      end = positions[index] + entries[index].length;
    }
    const maxRunCount = Math.max(1, (RUNS_PER_SMALL_EXTENT * bytes) / this.limits.smallExtentBytes);
    return end - positions[0] <= 2 * bytes && gapCount + 1 <= maxRunCount ? computeRuns(entries, positions) : undefined;
  }
}
