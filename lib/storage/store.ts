import { Slab } from '../memory/slab.ts';
import { getErrorCode } from '../support/errors.ts';
import { Backpressure } from './io/backpressure.ts';
import { generateBackupFrames, type StoreSnapshot } from './backup/stream.ts';
import { CatalogWriter } from './catalog/catalog-writer.ts';
import type { Catalog, CatalogChange } from './catalog/catalog.ts';
import { Checkpointer } from './checkpoint/checkpointer.ts';
import { CorruptionReporter } from './recovery/corruption-reporter.ts';
import type { Corruption } from './corruption.ts';
import { DiskBudget } from './io/disk-budget.ts';
import type { Disk } from './io/disk.ts';
import { ResidentMemory } from './log/entry.ts';
import { ExtentCache } from './extents/extent-cache.ts';
import { type SavedState, METADATA_PREFIX } from './format.ts';
import { Journal } from './journal/journal.ts';
import { DirtySet } from './log/dirty-set.ts';
import { defaultLimits, type StoreLimits } from './limits.ts';
import type { Log, LogServices } from './log/log.ts';
import { createRetryingCatalog, createRetryingDisk, type RetryPolicy } from './retry.ts';
import { type Durability, QueueStore } from './log/queue-store.ts';
import { RecentRecords } from './journal/recent-records.ts';
import { RecordArena } from './record.ts';
import { loadState, recoverLogs } from './recovery/recovery.ts';
import type { ReserveFile } from './io/reserve-file.ts';
import { WorkingSpace } from './checkpoint/working-space.ts';

const MAINTENANCE_INTERVAL_MS = 1000;
/** Spare journal files are deleted once the journal has been idle for this many maintenance intervals. */
const MAX_IDLE_INTERVALS = 3;
/** When disk space is low, a journal file of mostly settled records is retired at this fraction of `journalBytes`. */
const LOW_DISK_JOURNAL_FRACTION = 1 / 16;

export type StoreOptions = {
  /** The store can no longer guarantee durability, and the process must stop. */
  onFailure(error: Error): void;
  onCorruption(corruption: Corruption): void;
  /** Startup found the last write to `file` incomplete, as after a crash. */
  onTornWrite?(file: string, position: number): void;
  /** The disk is full or descriptors have run out; the store waits and tries again. */
  onResourceExhaustion(error: unknown): void;
  /** A caller's callback threw, and no queue's `faultHandler` is responsible. Without this the error is left uncaught. */
  onCallbackError?(error: unknown): void;
  /** The limit of the disk budget. A store that has one also keeps the reserve file filled. */
  diskFreeLimit?: number;
  repair?: boolean;
  limits?: Partial<StoreLimits>;
};

/** A node's storage: the logs of its queues, and small values such as definitions. */
export class Store implements Durability {
  readonly identity: string;
  /** Whether the last process to use this directory shut down cleanly. */
  readonly stoppedCleanly: boolean;
  readonly queues = new Map<string, QueueStore>();
  readonly arena = new RecordArena();
  /** Asked before `bytes` of a large record are read into memory. After false the read is tried again later. */
  claimHeadroom: (bytes: number) => boolean = () => true;
  readonly diskBudget: DiskBudget;
  /** Holds while writers are outrunning the disk. Unlike `isCongested`, it ends without anything being deleted. */
  readonly writeBackpressure: Backpressure;
  private readonly backpressure: Backpressure;
  private readonly reserve: ReserveFile | undefined;
  private readonly space: WorkingSpace;
  private readonly disk: Disk;
  private readonly catalog: Catalog;
  private readonly metadataWriter: CatalogWriter;
  private readonly corruptionReporter: CorruptionReporter;
  private readonly services: LogServices;
  private readonly checkpointer: Checkpointer;
  private readonly limits: StoreLimits;
  private readonly options: StoreOptions;
  private readonly failed = Promise.withResolvers<void>();
  /** The last job in the checkpointer's queue. */
  private lastJob: Promise<void> | undefined = undefined;
  private measurement: Promise<void> | undefined = undefined;
  private idleIntervalCount = 0;
  private maintenanceTimer: NodeJS.Timeout | undefined = undefined;
  private phase: 'opening' | 'open' | 'closing' | 'failed' = 'opening';

  private constructor(disk: Disk, catalog: Catalog, state: SavedState, options: StoreOptions, reserve?: ReserveFile) {
    this.identity = state.identity;
    this.stoppedCleanly = state.clean;
    this.options = options;
    this.limits = { ...defaultLimits, ...options.limits };
    this.reserve = reserve;
    const retryPolicy: RetryPolicy = {
      reclaimSpace: () => this.reclaimSpace(),
      shouldWait: (error) => this.phase === 'open' && (options.onResourceExhaustion(error), true),
    };
    this.disk = createRetryingDisk(disk, retryPolicy);
    this.catalog = createRetryingCatalog(catalog, disk, retryPolicy);
    this.metadataWriter = new CatalogWriter(this.catalog);
    this.corruptionReporter = new CorruptionReporter(this, this.disk, {
      onCorruption: (corruption) => options.onCorruption(corruption),
      onFailure: this.fail,
    });
    const journal = new Journal(this.disk, state.identity, this.limits.journalGrowthBytes, {
      getPendingMetadataWrite: () => this.metadataWriter.pending,
      onWrite: (bytes) => {
        this.idleIntervalCount = 0;
        this.diskBudget.recordWrite(bytes);
        this.reconcileState();
      },
      invokeCallback: this.invokeCallback,
      onFailure: this.fail,
    });
    const memory = new ResidentMemory();
    this.services = {
      journal,
      memory,
      recentRecords: new RecentRecords(journal),
      cache: new ExtentCache(this.disk, this.limits, {
        onCorruption: (corruption, log) => this.corruptionReporter.reportCorruption(corruption, log),
        onReadError: (_file, error) => options.repair === true && getErrorCode(error) === 'EIO',
        claimHeadroom: (bytes) => this.claimHeadroom(bytes),
        invokeCallback: this.invokeCallback,
        onFailure: this.fail,
      }),
      dirtySet: new DirtySet(),
    };
    const { identity, limits } = this;
    this.diskBudget = new DiskBudget(
      options.diskFreeLimit ?? 0,
      // A checkpoint may have to copy every resident record.
      { measureFreeBytes: () => disk.getFreeBytes(), getPendingBytes: () => journal.unwrittenBytes + memory.bytes },
      this.invokeCallback,
    );
    this.diskBudget.refresh();
    this.space = new WorkingSpace(this.diskBudget, reserve, limits.journalBytes);
    this.writeBackpressure = new Backpressure(() => this.isWriteBehind, this.invokeCallback);
    this.backpressure = new Backpressure(() => this.isCongested, this.invokeCallback);
    this.checkpointer = new Checkpointer({
      ...this.services,
      disk: this.disk,
      catalog: this.catalog,
      identity,
      limits,
      space: this.space,
    });
    memory.setLimit(limits.residentBytes, () => this.reconcileState());
  }

  static async open(disk: Disk, catalog: Catalog, options: StoreOptions, reserve?: ReserveFile): Promise<Store> {
    const state = await loadState(disk, catalog);
    const store = new Store(disk, catalog, state, options, reserve);
    try {
      await recoverLogs(state, {
        ...store.services,
        disk,
        catalog,
        checkpointer: store.checkpointer,
        getOrCreateQueue: (id) => store.getOrCreateQueue(id),
        corruptionReporter: store.corruptionReporter,
        onTornWrite: (file, position) => options.onTornWrite?.(file, position),
        repair: options.repair ?? false,
      });
    } catch (error) {
      await store.corruptionReporter.pendingWrites;
      await store.closeFiles();
      throw error;
    }
    store.phase = 'open';
    store.refillReserve();
    store.maintenanceTimer = setInterval(() => store.runMaintenance(), MAINTENANCE_INTERVAL_MS).unref();
    return store;
  }

  /** Whether writers should wait for `onUncongested`: the disk is too slow for them, or nearly full. */
  get isCongested(): boolean {
    return this.isWriteBehind || this.diskBudget.isExhausted;
  }

  private get isWriteBehind(): boolean {
    const { memory, journal } = this.services;
    const { residentBytes, journalBytes } = this.limits;
    return (
      memory.bytes > 1.5 * residentBytes ||
      journal.unwrittenBytes > journalBytes / 2 ||
      journal.position > 2 * journalBytes
    );
  }

  /** While the store is congested, returns a promise that resolves when the congestion ends. */
  getBackpressure(): Promise<void> | undefined {
    return this.isCongested ? this.waitUntilUncongested() : undefined;
  }

  /** The store of a queue, created on first use. */
  getOrCreateQueue(id: string): QueueStore {
    return this.queues.getOrInsertComputed(id, () => new QueueStore(id, this.services, this));
  }

  dropQueue(id: string): void {
    const queue = this.queues.get(id);
    this.queues.delete(id);
    for (const logName of queue?.logs.keys() ?? []) queue!.dropLog(logName);
  }

  /** A message is durable only if its queue's definition is, so this also waits for pending metadata. */
  onDurable(callback: (isDurable: boolean) => void): void {
    const { pending } = this.metadataWriter;
    this.services.journal.onFlushed(() => {
      if (pending)
        pending.then(
          () => this.invokeCallback(() => callback(true)),
          () => this.invokeCallback(() => callback(false)),
        );
      else callback(true);
    });
  }

  /** Call only while congested. */
  onUncongested(resume: () => void): void {
    this.backpressure.onUncongested(resume);
  }

  waitUntilUncongested(): Promise<void> {
    return this.backpressure.waitUntilUncongested();
  }

  readMetadata(prefix: string, visit: (key: string, value: unknown) => void): Promise<void> {
    return this.catalog.read(METADATA_PREFIX + prefix, (key, value) => visit(key.slice(METADATA_PREFIX.length), value));
  }

  /** Atomic. Resolves once these changes, and all earlier ones, are on disk. */
  async writeMetadata(changes: readonly CatalogChange[]): Promise<void> {
    try {
      await (changes.length > 0
        ? this.metadataWriter.write(changes.map(([key, value]) => [METADATA_PREFIX + key, value]))
        : this.metadataWriter.pending);
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  /** Runs a checkpoint that covers everything so far. */
  checkpoint(): Promise<void> {
    const { checkpointer } = this;
    return this.enqueueJob(async () => {
      while (checkpointer.isCompactionBehind) await checkpointer.runCompaction();
      await checkpointer.checkpoint();
    });
  }

  /** Frees all the disk space that periodic maintenance would. */
  async runCompaction(): Promise<void> {
    await this.measurement;
    await this.measureFiles();
    while (this.phase === 'open' && this.checkpointer.needsMaintenance)
      await this.enqueueJob(() => this.checkpointer.runCompaction());
  }

  /**
   * Streams a consistent snapshot, without the metadata whose keys start with one of `excludedPrefixes`.
   * No file is deleted until the generator finishes or is returned.
   */
  createBackupStream(excludedPrefixes: readonly string[]): AsyncGenerator<Buffer, void> {
    const createSnapshot = (): Promise<StoreSnapshot> =>
      new Promise((resolve, reject) => {
        void this.enqueueJob(() => this.checkpointer.createSnapshot().then(resolve, reject)).then(() =>
          reject(new Error('the store has stopped')),
        );
      });
    return generateBackupFrames(this.disk, createSnapshot, excludedPrefixes);
  }

  /** Flushes everything and stops. Nothing may be written from here on. */
  async close(): Promise<void> {
    clearInterval(this.maintenanceTimer);
    if (this.phase === 'open') {
      this.phase = 'closing';
      await Promise.race([this.writeFinalCheckpoint().catch(this.fail), this.failed.promise]);
    }
    await this.closeFiles();
    await this.catalog.close();
  }

  private async closeFiles(): Promise<void> {
    await Promise.all([this.services.journal.close(), this.measurement]);
    this.services.cache.stop();
    await this.disk.close();
    await this.reserve?.close();
  }

  private async writeFinalCheckpoint(): Promise<void> {
    await Promise.all([this.lastJob, this.metadataWriter.pending, this.corruptionReporter.pendingWrites]);
    if (this.phase === 'failed') return;
    for (const queue of this.queues.values()) {
      for (const log of queue.logs.values()) if (log.count > 0) log.markChanged();
    }
    await this.checkpointer.checkpoint(true);
  }

  private reconcileState(): void {
    if (!this.lastJob && this.phase === 'open') this.startNextJob();
    this.diskBudget.reportChange();
    this.writeBackpressure.notifyWaiters();
    this.backpressure.notifyWaiters();
  }

  private startNextJob(): void {
    const { checkpointer, limits } = this;
    const { memory, journal, dirtySet } = this.services;
    const isFull = memory.bytes > limits.residentBytes || journal.position > limits.journalBytes;
    const needsCheckpoint = isFull || dirtySet.newLogCount > limits.newLogs || this.shouldReclaimJournal();
    if (checkpointer.isCompactionBehind) void this.enqueueJob(() => checkpointer.runCompaction());
    else if (needsCheckpoint && this.canCheckpoint()) void this.checkpoint();
  }

  /** A minimal checkpoint frees no disk space, so it runs only when writers wait for it. */
  private canCheckpoint(): boolean {
    const { checkpointer } = this;
    return checkpointer.hasSpaceForCheckpoint || (this.isWriteBehind && checkpointer.hasSpaceForMinimalCheckpoint);
  }

  private shouldReclaimJournal(): boolean {
    const { memory, journal } = this.services;
    const minBytes = Math.max(2 * memory.bytes, this.limits.journalBytes * LOW_DISK_JOURNAL_FRACTION);
    return journal.position > minBytes && this.space.isLow;
  }

  private measureFiles(): Promise<void> {
    return (this.measurement ??= this.checkpointer
      .measureFiles(() => this.phase !== 'open')
      .catch(this.fail)
      .finally(() => (this.measurement = undefined)));
  }

  /** Never rejects: a job that fails ends the store. */
  private enqueueJob(job: () => Promise<void>): Promise<void> {
    const completion: Promise<void> = Promise.resolve(this.lastJob)
      .then(() => (this.phase === 'open' ? job() : undefined))
      .then(() => {
        if (this.lastJob === completion) this.lastJob = undefined;
        this.diskBudget.update();
        this.reconcileState();
        if (!this.lastJob && this.phase === 'open' && this.checkpointer.needsCompaction)
          void this.enqueueJob(() => this.checkpointer.runCompaction());
      })
      .catch(this.fail);
    return (this.lastJob = completion);
  }

  private runMaintenance(): void {
    const { dirtySet, cache, journal } = this.services;
    cache.trim();
    Slab.trimPool();
    journal.writeTrailerBatch();
    this.diskBudget.update();
    this.refillReserve();
    this.reconcileState();
    if (++this.idleIntervalCount > MAX_IDLE_INTERVALS || this.space.isLow) journal.removeSpares().catch(this.fail);
    if (dirtySet.spaceWasFreed) void this.measureFiles();
    // Low space allows less waste, and more space allows compaction that did not fit.
    if (!(dirtySet.spaceWasFreed || this.space.isLow) || this.lastJob) return;
    dirtySet.spaceWasFreed = false;
    if (this.checkpointer.needsMaintenance) void this.enqueueJob(() => this.checkpointer.runCompaction());
  }

  private refillReserve(): void {
    if (this.options.diskFreeLimit !== undefined) void this.reserve?.refill();
  }

  /** A write has found the disk full. The budget is updated first, so that publishers do not take what is released. */
  private async reclaimSpace(): Promise<boolean> {
    this.diskBudget.update();
    return (await this.services.journal.removeSpares()) || ((await this.reserve?.releaseStep()) ?? false);
  }

  /** Runs a caller's code. What it throws is no failure of storage; it belongs to the queue of `log`, if there is one. */
  private readonly invokeCallback = (callback: () => void, log?: Log): void => {
    try {
      callback();
    } catch (error) {
      const faultHandler = log?.queue.faultHandler;
      if (faultHandler) this.invokeCallback(() => faultHandler.fail(error));
      else if (this.options.onCallbackError) this.options.onCallbackError(error);
      else
        queueMicrotask(() => {
          throw error;
        });
    }
  };

  private readonly fail = (error: unknown): void => {
    if (this.phase === 'failed') return;
    this.phase = 'failed';
    this.services.journal.stop();
    this.failed.resolve();
    this.options.onFailure(error instanceof Error ? error : new Error(String(error)));
  };
}
