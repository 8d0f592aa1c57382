import type { Disk } from '../io/disk.ts';
import { Entry } from '../log/entry.ts';
import type { DataFile, Extent } from '../extents/extent.ts';
import { getLiveBytes, isSparse } from './live-bytes.ts';
import type { Log, LogServices } from '../log/log.ts';
import type { RecordCopies } from './record-copies.ts';
import { readRecordIndex } from '../extents/record-index.ts';
import { type RecordArena, SHARED_SLAB_BYTES } from '../record.ts';

/** One round holds its records in memory, and delays the next checkpoint. */
const ROUND_BYTES = 8 << 20;
const ROUND_ENTRIES = 16_000;
const ROUND_EXTENTS = 1024;
const MIN_MERGE_COUNT = 8;
/** A file of shared extents is merged with others while it is smaller than this many small extents. */
const SMALL_FILE_EXTENTS = 32;
/** So is a larger one, up to this many small extents, if it has `DENSE_EXTENT_COUNT` for the bytes of each. */
const LARGE_FILE_EXTENTS = 1024;
const DENSE_EXTENT_COUNT = 4;
/** A pass keeps the position of each record in memory. A checkpoint has fewer shared records than this. */
const MAX_MERGED_FILE_RECORDS = 160_000;

/**
 * The files for one pass: those that are mostly dead, emptiest first, once there is more waste than is allowed.
 * Their live bytes together are at most `maxBytes`.
 */
export function selectSparseFiles(files: Iterable<DataFile>, allowedWasteBytes: number, maxBytes: number): DataFile[] {
  const sparse = [...files]
    .filter((file) => file.extents.size > 0)
    .map((file) => ({ file, liveBytes: getLiveBytes(file) }))
    .filter(({ file, liveBytes }) => isSparse(file, liveBytes));
  const wasteBytes = sparse.reduce((sum, { file, liveBytes }) => sum + file.bytes - liveBytes, 0);
  if (wasteBytes <= allowedWasteBytes) return [];
  sparse.sort((a, b) => a.liveBytes / a.file.bytes - b.liveBytes / b.file.bytes);
  const selected: DataFile[] = [];
  let selectedBytes = 0;
  for (const { file, liveBytes } of sparse) {
    if (selectedBytes >= ROUND_BYTES || selectedBytes + liveBytes > maxBytes) continue;
    selected.push(file);
    selectedBytes += liveBytes;
  }
  return selected;
}

function isWorthMerging(file: DataFile, smallExtentBytes: number): boolean {
  let smallCount = 0;
  let liveCount = 0;
  let liveBytes = 0;
  for (const extent of file.extents) {
    if (extent.isShared && extent.liveBytes < smallExtentBytes) smallCount++;
    liveCount += extent.liveCount;
    liveBytes += extent.liveBytes;
  }
  return (
    smallCount > 0 &&
    file.bytes < Math.max(SMALL_FILE_EXTENTS, smallCount / DENSE_EXTENT_COUNT) * smallExtentBytes &&
    file.bytes < (MAX_MERGED_FILE_RECORDS * liveBytes) / liveCount
  );
}

/**
 * Small shared extents are merged file by file, since merging those of one log would duplicate their records.
 * Only files of like size are merged, so a record is rewritten a logarithmic number of times.
 */
export function findMergeableFiles(files: Iterable<DataFile>, smallExtentBytes: number, maxBytes: number): DataFile[] {
  const allFiles = [...files];
  // A pass holds its records twice until it ends, so it takes at most half of a large store.
  const halfStoreBytes = allFiles.reduce((sum, { bytes }) => sum + bytes, 0) / 2;
  const largeFileBytes = Math.min(LARGE_FILE_EXTENTS * smallExtentBytes, halfStoreBytes / MIN_MERGE_COUNT);
  const maxFileBytes = Math.min(
    Math.max(SMALL_FILE_EXTENTS * smallExtentBytes, largeFileBytes),
    maxBytes / MIN_MERGE_COUNT,
  );
  const candidates = allFiles.filter((file) => file.bytes < maxFileBytes && isWorthMerging(file, smallExtentBytes));
  const tiers = Map.groupBy(candidates, ({ bytes }) => Math.floor(Math.log(bytes) / Math.log(MIN_MERGE_COUNT)));
  return (
    tiers
      .values()
      .find((tier) => tier.length >= MIN_MERGE_COUNT)
      ?.slice(0, MIN_MERGE_COUNT) ?? []
  );
}

/**
 * The small extents that a slowly filling log leaves at its end, one per checkpoint. An older one
 * joins only if it does not outweigh the rest, so a record is rewritten a logarithmic number of times.
 */
export function findMergeableExtents(log: Log, smallExtentBytes: number): Extent[] {
  let start = log.extents.length;
  for (let bytes = 0; start > 0; bytes += log.extents[--start].liveBytes) {
    const { liveBytes, isShared } = log.extents[start - 1];
    if (isShared) break;
    const selectedCount = log.extents.length - start;
    if (
      liveBytes >= smallExtentBytes ||
      selectedCount >= ROUND_EXTENTS ||
      (selectedCount >= MIN_MERGE_COUNT && liveBytes > bytes)
    )
      break;
  }
  const extents = log.extents.slice(start);
  const bytes = extents.reduce((sum, extent) => sum + extent.liveBytes, 0);
  while (extents.length >= MIN_MERGE_COUNT && 2 * extents[0].liveBytes > bytes) extents.shift();
  return extents.length >= MIN_MERGE_COUNT ? extents : [];
}

/** Moves all extents of some files to one new file, in rounds. Records that they share stay shared. */
export class CompactionPass {
  readonly copies: RecordCopies;
  /**
   * Grouped by log, so that adjacent extents meet in one round and merge. The next is last. The log with the most
   * bytes goes first, since only the first log to hold a record gets it in sequence.
   */
  private readonly remaining: Extent[];
  private readonly expectedBytes: number;

  constructor(files: DataFile[], copies: RecordCopies) {
    this.copies = copies;
    this.expectedBytes = files.reduce((sum, file) => sum + getLiveBytes(file), 0);
    const extentsByLog = Map.groupBy(
      files.flatMap(({ extents }) => [...extents]),
      ({ log }) => log,
    );
    this.remaining = Array.from(extentsByLog, ([{ id }, extents]) => ({
      id,
      extents: extents.sort((a, b) => b.first - a.first),
      bytes: extents.reduce((sum, { liveBytes }) => sum + liveBytes, 0),
    }))
      .sort((a, b) => a.bytes - b.bytes || b.id - a.id)
      .flatMap(({ extents }) => extents);
  }

  /** An estimate of what the next round writes. */
  get nextRoundBytes(): number {
    return Math.min(ROUND_BYTES, this.expectedBytes - this.copies.file.bytes);
  }

  get isFinished(): boolean {
    return this.remaining.length === 0;
  }

  fillRound(round: CompactionRound): void {
    while (!round.isFull && !this.isFinished) {
      const extent = this.remaining.pop()!;
      if (!extent.isRemoved) round.add(extent);
    }
  }
}

/** Reads the unsettled records of some extents into memory, so that they can be written anew. */
export class CompactionRound {
  /** The extent of each entry whose `position` in that extent's file is known. */
  readonly origins = new Map<Entry, Extent>();
  private readonly entriesByExtent = new Map<Extent, Entry[]>();
  private bytes = 0;
  private entryCount = 0;
  private readonly services: LogServices & { disk: Disk };
  private readonly arena: RecordArena;

  constructor(services: CompactionRound['services'], arena: RecordArena) {
    this.services = services;
    this.arena = arena;
  }

  get extentCount(): number {
    return this.entriesByExtent.size;
  }

  get isFull(): boolean {
    return this.bytes >= ROUND_BYTES || this.entryCount >= ROUND_ENTRIES || this.entriesByExtent.size >= ROUND_EXTENTS;
  }

  add(extent: Extent): void {
    if (this.entriesByExtent.has(extent)) return;
    this.entriesByExtent.set(extent, []);
    this.bytes += extent.liveBytes;
    this.entryCount += extent.liveCount;
  }

  async load(): Promise<void> {
    await Promise.all([...this.entriesByExtent].map(([extent, entries]) => this.loadExtent(extent, entries)));
    for (const [extent, entries] of this.entriesByExtent) {
      if (extent.indexLocation && !(await this.resolvePositions(extent, entries))) continue;
      for (const entry of entries) this.origins.set(entry, extent);
    }
  }

  /** Passes each range of adjacent extents to `pack`, and replaces the range with the result. */
  rewrite(pack: (log: Log, entries: Entry[]) => Extent[]): void {
    for (const extent of this.entriesByExtent.keys()) {
      const { log } = extent;
      if (extent.isRemoved) {
        this.takeLiveEntries(extent);
        continue;
      }
      let start = log.findExtentIndex(extent.first);
      let end = start + 1;
      while (this.entriesByExtent.has(log.extents[start - 1])) start--;
      while (this.entriesByExtent.has(log.extents[end])) end++;
      const entries = log.extents.slice(start, end).flatMap((adjacentExtent) => this.takeLiveEntries(adjacentExtent));
      log.replaceExtents(start, end, pack(log, entries));
    }
  }

  private loadExtent(extent: Extent, entries: Entry[]): Promise<void> {
    return new Promise((resolve, reject) => {
      let sequence = 0;
      // An exception here is the store's, so it must not reach the queue's fault handler.
      const resume = (): void => void Promise.try(copy).catch(reject);
      const copy = (): void => {
        for (; !extent.isRemoved && (sequence = extent.findNextLive(sequence)) < extent.end; sequence++) {
          const stored = extent.contents?.getEntry(sequence);
          if (!stored) return this.services.cache.requestRead(extent, sequence, Infinity, resume);
          // A large record has a dedicated slab.
          const hasDedicatedSlab = stored.length > SHARED_SLAB_BYTES;
          const { slab, offset } = hasDedicatedSlab ? stored : this.arena.copy(stored);
          const entry = new Entry(slab, offset, sequence, stored.durable);
          entry.position = extent.contents!.readPosition!.position;
          this.services.memory.pin(entry);
          if (!hasDedicatedSlab) slab.release();
          entries.push(entry);
        }
        // The extent is about to be replaced, and must not displace what consumers are reading.
        this.services.cache.evict(extent);
        resolve();
      };
      copy();
    });
  }

  /** Converts logical positions into file positions. Returns false if the record index is unreadable. */
  private async resolvePositions({ file, indexLocation }: Extent, entries: Entry[]): Promise<boolean> {
    const index = await readRecordIndex(this.services.disk, file.name, indexLocation!).catch(() => undefined);
    if (!index) return false;
    let ordinal = 0;
    let offset = 0;
    for (const entry of entries) {
      while (offset < entry.position) offset += index.lengths[ordinal++];
      entry.position = index.positions[ordinal];
    }
    return true;
  }

  private takeLiveEntries(extent: Extent): Entry[] {
    const entries = this.entriesByExtent.get(extent)!;
    this.entriesByExtent.delete(extent);
    for (const entry of entries) if (!extent.has(entry.sequence)) this.services.memory.unpin(entry);
    return entries.filter((entry) => extent.has(entry.sequence));
  }
}
