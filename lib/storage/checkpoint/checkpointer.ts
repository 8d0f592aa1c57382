import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Slab } from '../../memory/slab.ts';
import type { StoreSnapshot } from '../backup/stream.ts';
import type { Catalog, CatalogChange } from '../catalog/catalog.ts';
import {
  CompactionPass,
  CompactionRound,
  findMergeableFiles,
  findMergeableExtents,
  selectSparseFiles,
} from './compaction.ts';
import type { Disk } from '../io/disk.ts';
import { type Entry, NOT_IN_JOURNAL } from '../log/entry.ts';
import { ExtentPacker, type PackingLimits, type PackingSources } from './extent-packer.ts';
import { DataFile } from '../extents/extent.ts';
import {
  EXTENT_PREFIX,
  getExtentFileName,
  FORMAT_VERSION,
  getJournalFileName,
  parseJournalId,
  LOG_PREFIX,
  type SavedState,
  STATE_KEY,
} from '../format.ts';
import { measureLiveBytes, needsMeasurement } from './live-bytes.ts';
import type { Log, LogServices } from '../log/log.ts';
import { RecordCopies } from './record-copies.ts';
import { RecordArena } from '../record.ts';
import type { WorkingSpace } from './working-space.ts';

export type CheckpointLimits = PackingLimits & {
  /** Sparse files are not compacted until their dead bytes exceed this total. */
  wasteBytes: number;
  /** The work, counted in entries, after which a job yields to the event loop. */
  workPerIteration: number;
};

/** Making or saving an extent costs about as much as this many entries. */
const EXTENT_WORK = 40;

/** A journal file with this fraction of shared records is kept whole, since a copy of them would be nearly as large. */
const SHARED_JOURNAL_FRACTION = 3 / 4;
/** When disk space is low, this fraction of `wasteBytes` is allowed. */
const LOW_DISK_WASTE_FRACTION = 1 / 16;

type CheckpointerDependencies = LogServices & {
  disk: Disk;
  catalog: Catalog;
  identity: string;
  limits: CheckpointLimits;
  space: WorkingSpace;
};

/**
 * Moves what is in memory to extents and the catalog, and rewrites extents; one job at a time.
 * Crash safety depends on the order: flush data files, reference them in the catalog, then delete old files.
 *
 * The catalog holds each log as it was at the end of a journal file. Its extents may already lack records
 * that the next file settles, since settling is idempotent; so they can be saved incrementally, at any time.
 */
export class Checkpointer {
  readonly files = new Map<string, DataFile>();
  /** Snapshots in progress. No file is deleted while there is one. */
  private snapshotCount = 0;
  private readonly logsToMerge = new Set<Log>();
  /** Extents created by checkpoints, minus those that compaction has since processed. */
  private unmergedExtentCount = 0;
  private pass: CompactionPass | undefined = undefined;
  /** The journal file of the checkpoint in progress. */
  private retiringFile: DataFile | undefined = undefined;
  private iterationWork = 0;
  private readonly arena = new RecordArena();
  private readonly dependencies: CheckpointerDependencies;

  constructor(dependencies: CheckpointerDependencies) {
    this.dependencies = dependencies;
  }

  /** Whether `runCompaction` would free disk space or shorten the index. */
  get needsMaintenance(): boolean {
    return this.needsCompaction || this.getUnusedFiles().length > 0;
  }

  get needsCompaction(): boolean {
    return this.pass !== undefined || this.logsToMerge.size > 0 || this.selectFilesToCompact().length > 0;
  }

  /** Whether a copy of all resident records fits on disk. A checkpoint that waits for space blocks compaction. */
  get hasSpaceForCheckpoint(): boolean {
    return this.dependencies.memory.bytes <= this.dependencies.space.bytes;
  }

  /** Whether a checkpoint fits that keeps the journal file, and so copies only extents with a transient record. */
  get hasSpaceForMinimalCheckpoint(): boolean {
    const { memory, limits, space } = this.dependencies;
    return memory.transientBytes + memory.transientCount * limits.extentBytes <= space.bytes;
  }

  /** Whether compaction must precede the next checkpoint, or the index would grow faster than it is merged. */
  get isCompactionBehind(): boolean {
    if (this.unmergedExtentCount > 0 && !this.needsMaintenance) this.unmergedExtentCount = 0;
    return this.unmergedExtentCount > 0;
  }

  getOrCreateFile(name: string): DataFile {
    if (!this.files.has(name)) this.files.set(name, new DataFile(name));
    return this.files.get(name)!;
  }

  /** Retires the journal's file. `clean` marks the last checkpoint of a clean shutdown. */
  async checkpoint(clean = false): Promise<void> {
    const { journal, memory } = this.dependencies;
    const retired = journal.position > 0 ? this.getOrCreateFile(getJournalFileName(journal.fileId)) : undefined;
    const isJournalShared = Math.min(journal.sharedBytes, memory.bytes) >= journal.position * SHARED_JOURNAL_FRACTION;
    const getJournalFile = ({ position }: Entry): DataFile | undefined =>
      position === NOT_IN_JOURNAL ? undefined : retired;
    if (retired) journal.rotate();
    this.retiringFile = retired;
    await this.saveLogs({ getJournalFile, isJournalShared }, clean);
    this.retiringFile = undefined;
  }

  /** The first checkpoint after a start, when the entries in memory point into the replayed files. */
  checkpointReplayed(filesBySlab: ReadonlyMap<Slab, DataFile>): Promise<void> {
    return this.saveLogs({ getJournalFile: ({ slab }) => filesBySlab.get(slab) }, false);
  }

  /** Finds the sparse files among those whose extents share records. May run beside the jobs. */
  async measureFiles(isCancelled: () => boolean): Promise<void> {
    for (const file of this.files.values()) {
      if (isCancelled()) return;
      if (file === this.retiringFile || file === this.pass?.copies.file || !needsMeasurement(file)) continue;
      await measureLiveBytes(this.dependencies.disk, file, isCancelled);
      this.dependencies.dirtySet.spaceWasFreed = true;
      await yieldToEventLoop();
    }
  }

  /** One round of compaction. Also removes the files that are no longer needed. */
  async runCompaction(): Promise<void> {
    // A round that waits for disk space would keep all files from being deleted.
    if (this.pass && this.pass.nextRoundBytes > this.dependencies.space.bytes) this.pass = undefined;
    const pass = (this.pass ??= new CompactionPass(this.selectFilesToCompact(), this.createExtentFile()));
    const round = this.planCompaction(pass);
    this.unmergedExtentCount = Math.max(0, this.unmergedExtentCount - Math.max(1, round.extentCount));
    await round.load();
    const packer = new ExtentPacker(
      pass.copies,
      { origins: round.origins },
      this.dependencies.limits,
      this.dependencies,
    );
    round.rewrite((log, entries) => packer.pack(log, entries));
    await this.commit(packer, [], false);
    if (pass.isFinished) this.pass = undefined;
  }

  /** Must run as a job, since between jobs only the catalog and the journal's current file change. */
  async createSnapshot(): Promise<StoreSnapshot> {
    const { catalog, journal, dirtySet } = this.dependencies;
    await journal.waitUntilFlushed();
    const items = await catalog.createSnapshot('');
    const { fileId, position } = journal.flushedPosition;
    const files = Array.from(this.files.values(), ({ name, bytes }) => ({ name, bytes }));
    this.snapshotCount++;
    const release = (): void => {
      this.snapshotCount--;
      dirtySet.spaceWasFreed = true;
    };
    return { items, files: [...files, { name: getJournalFileName(fileId), bytes: position }], release };
  }

  private selectFilesToCompact(): DataFile[] {
    const { limits, space } = this.dependencies;
    const allowedWasteBytes = limits.wasteBytes * (space.isLow ? LOW_DISK_WASTE_FRACTION : 1);
    const sparse = selectSparseFiles(this.files.values(), allowedWasteBytes, space.bytes);
    return sparse.length > 0
      ? sparse
      : findMergeableFiles(this.files.values(), limits.smallExtentBytes, space.spareBytes);
  }

  private planCompaction(pass: CompactionPass): CompactionRound {
    const { limits } = this.dependencies;
    const round = new CompactionRound(this.dependencies, this.arena);
    pass.fillRound(round);
    // Merging frees no space, and must not wait for any.
    if (this.dependencies.space.isLow) this.logsToMerge.clear();
    for (const log of this.logsToMerge) {
      if (round.isFull) break;
      this.logsToMerge.delete(log);
      for (const extent of findMergeableExtents(log, limits.smallExtentBytes)) round.add(extent);
    }
    return round;
  }

  private createExtentFile(): RecordCopies {
    return new RecordCopies(new DataFile(getExtentFileName(this.dependencies.dirtySet.nextId++)));
  }

  private async saveLogs(sources: PackingSources, clean: boolean): Promise<void> {
    const { disk, journal, dirtySet, limits, memory } = this.dependencies;
    const retired = this.retiringFile;
    const areRecordsDistinct = !memory.mayShareRecords;
    memory.mayShareRecords = false;
    const keepsJournal = sources.isJournalShared || !this.hasSpaceForCheckpoint;
    const logs = dirtySet.takeLogs();
    const savedLogs = logs.map((log) => log.beginCheckpoint());
    const rotated = journal.waitUntilFlushed();
    const packer = new ExtentPacker(
      this.createExtentFile(),
      { ...sources, keepsJournal, areRecordsDistinct },
      limits,
      this.dependencies,
    );
    const changes: CatalogChange[] = [];
    for (const [index, log] of logs.entries()) {
      if (savedLogs[index]) changes.push([LOG_PREFIX + log.id, savedLogs[index]]);
      let tail = log.takeTail(limits.workPerIteration);
      if (tail.length > 0) this.unmergedExtentCount++;
      for (; tail.length > 0; tail = log.takeTail(limits.workPerIteration)) {
        log.extents = log.extents.concat(packer.pack(log, clean ? this.discardTransient(tail) : tail));
        if (findMergeableExtents(log, limits.smallExtentBytes).length > 0) this.logsToMerge.add(log);
        if (this.consumeWorkBudget(tail.length + EXTENT_WORK)) await yieldToEventLoop();
      }
      if (this.consumeWorkBudget(1)) await yieldToEventLoop();
    }
    const measured = rotated.then(async () => retired && (retired.bytes = await disk.getFileSize(retired.name)));
    await this.commit(packer, changes, clean, measured);
  }

  /** No restart will find these entries, so a clean shutdown needs no disk space for them. */
  private discardTransient(entries: Entry[]): Entry[] {
    for (const entry of entries) if (!entry.durable) this.dependencies.memory.unpin(entry);
    return entries.filter(({ durable }) => durable);
  }

  private async commit(
    packer: ExtentPacker,
    changes: CatalogChange[],
    clean: boolean,
    rotated?: Promise<unknown>,
  ): Promise<void> {
    const { disk, catalog, journal, dirtySet, identity } = this.dependencies;
    await Promise.all([packer.write(disk, rotated), rotated]);
    packer.release();
    if (packer.file.bytes > 0) this.files.set(packer.file.name, packer.file);

    // A file may be deleted only if this batch removes all its extents, so collect both synchronously.
    const { extents, removedKeys } = dirtySet.takeRemovals();
    const unused = this.getUnusedFiles();
    for (const key of removedKeys) changes.push([key, undefined]);
    for (const extent of [...extents, ...packer.extents]) {
      const saved = extent.serialize();
      if (saved || extent.inCatalog) changes.push([EXTENT_PREFIX + extent.id, saved]);
      extent.inCatalog = saved !== undefined;
      if (this.consumeWorkBudget(EXTENT_WORK)) await yieldToEventLoop();
    }
    const state: SavedState = {
      format: FORMAT_VERSION,
      identity,
      journalFrom: journal.fileId,
      nextId: dirtySet.nextId,
      clean,
    };
    changes.push([STATE_KEY, state]);
    // A settled record may have moved to another queue; that append must be durable before the catalog drops it.
    await journal.waitUntilFlushed();
    await catalog.write(changes);

    for (const { name, bytes } of unused) {
      this.files.delete(name);
      await (parseJournalId(name) === undefined ? disk.remove(name) : journal.recycleFile(name, bytes));
    }
    dirtySet.spaceWasFreed = true;
  }

  private getUnusedFiles(): DataFile[] {
    if (this.snapshotCount > 0) return [];
    return [...this.files.values()].filter((file) => file.extents.size === 0 && file !== this.pass?.copies.file);
  }

  private consumeWorkBudget(workUnits: number): boolean {
    this.iterationWork += workUnits;
    if (this.iterationWork < this.dependencies.limits.workPerIteration) return false;
    this.iterationWork = 0;
    return true;
  }
}
