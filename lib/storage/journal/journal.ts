import { getErrorCode } from '../../support/errors.ts';
import type { Disk, WritableFile } from '../io/disk.ts';
import { getJournalFileName, getSpareFileName } from '../format.ts';
import { BatchWriter, computeFileSalt } from './batch.ts';
import { prefaultSecondHalf } from './prefault.ts';

/** Operations without a waiter (acknowledgements, unconfirmed publishes) are buffered up to this time or size. */
const LAZY_FLUSH_MS = 20;
const LAZY_FLUSH_BYTES = 1 << 20;
/** A flush inside a file is much faster than one that grows it, so small batches grow it by a lot of zeros. */
const SMALL_BATCH_BYTES = 32 << 10;
/** A file shorter than this many growth steps is not prefaulted. */
const MIN_PREFAULT_GROWTH_STEPS = 8;
const MAX_SPARE_FILES = 2;
const MAX_SPARE_BYTES = 64 << 20;

export type JournalEvents = {
  getPendingMetadataWrite(): Promise<void> | undefined;
  onWrite(bytes: number): void;
  /** Runs a waiter, and isolates the journal from its exceptions. */
  invokeCallback(callback: () => void): void;
  onFailure(error: unknown): void;
};

type JournalFile = { output: WritableFile; bytes: number; salt: number };

/** The node's one append-only log of what happened to durable messages. One batch is written at a time. */
export class Journal {
  private batch: BatchWriter;
  private readonly sealed: BatchWriter[] = [];
  private sealedBytes = 0;
  private earlierSharedBytes = 0;
  private readonly spares: string[] = [];
  private file: JournalFile | undefined = undefined;
  private needsTrailerBatch = false;
  private writing = false;
  private stopped = false;
  private isFlushScheduled = false;
  private lazyFlushTimer: NodeJS.Timeout | undefined = undefined;
  private pendingPrefault: Promise<void> | undefined = undefined;
  private readonly disk: Disk;
  private readonly identity: string;
  private readonly zeros: Buffer;
  private readonly events: JournalEvents;

  constructor(disk: Disk, identity: string, growthBytes: number, events: JournalEvents) {
    this.disk = disk;
    this.identity = identity;
    this.zeros = Buffer.alloc(growthBytes);
    this.events = events;
    this.batch = new BatchWriter(1, 0, 0);
  }

  get fileId(): number {
    return this.batch.fileId;
  }

  /** How much the current file holds, written or not. */
  get position(): number {
    return this.batch.position + (this.batch.isEmpty ? 0 : this.batch.bytes);
  }

  /** How much of the current file is records that several logs took. */
  get sharedBytes(): number {
    return this.earlierSharedBytes + this.batch.sharedBytes;
  }

  /** How far the journal is on disk. */
  get flushedPosition(): { fileId: number; position: number } {
    return this.sealed.at(0) ?? this.batch;
  }

  get unwrittenBytes(): number {
    return this.sealedBytes + this.batch.bytes;
  }

  async start(fileId: number): Promise<void> {
    this.batch = new BatchWriter(1, fileId, 0);
    this.file = await this.openFile(fileId);
  }

  /** The open batch. It is sealed only between event-loop iterations, so the operations of one iteration are atomic. */
  openBatch(): BatchWriter {
    const { batch } = this;
    if (batch.isEmpty) this.lazyFlushTimer ??= setTimeout(this.flushLazily, LAZY_FLUSH_MS);
    else if (!this.isFlushScheduled && batch.bytes > LAZY_FLUSH_BYTES) this.scheduleFlush();
    return batch;
  }

  /** Calls back once everything added so far is on disk: at once, if it already is. */
  onFlushed(callback: () => void): void {
    const batch = this.batch.isEmpty ? this.sealed.at(-1) : this.batch;
    if (!batch) return callback();
    batch.waiters.push(callback);
    if (batch === this.batch) this.scheduleFlush();
  }

  waitUntilFlushed(): Promise<void> {
    return new Promise((resolve) => this.onFlushed(resolve));
  }

  /** Call periodically. A corrupt last batch looks like a torn write, so an idle journal ends with an empty batch. */
  writeTrailerBatch(): void {
    if (this.needsTrailerBatch && !this.writing && this.batch.isEmpty) this.sealBatch();
  }

  /** Seals the open batch. Never call it within a sequence of operations that must be atomic. */
  sealBatch(): void {
    const { batch } = this;
    this.sealed.push(batch);
    this.sealedBytes += batch.bytes;
    this.earlierSharedBytes = batch.endsFile ? 0 : this.sharedBytes;
    this.isFlushScheduled = false;
    this.needsTrailerBatch = !batch.isEmpty && !batch.endsFile;
    this.batch = batch.endsFile
      ? new BatchWriter(batch.serial + 1, batch.fileId + 1, 0)
      : new BatchWriter(batch.serial + 1, batch.fileId, batch.position + batch.bytes);
    if (!this.writing && !this.stopped) this.writeSealed().catch((error: unknown) => this.events.onFailure(error));
  }

  /** Ends the current file. */
  rotate(): void {
    this.batch.endsFile = true;
    this.sealBatch();
  }

  /** Keeps an unused journal file as a spare, to be overwritten later. */
  async recycleFile(name: string, bytes: number): Promise<void> {
    if (this.spares.length >= MAX_SPARE_FILES || bytes > MAX_SPARE_BYTES) return this.disk.remove(name);
    await this.renameIfExists(name, getSpareFileName(name));
    this.spares.push(getSpareFileName(name));
  }

  /** Deletes the files that were kept for reuse. Returns whether there were any. */
  async removeSpares(): Promise<boolean> {
    const names = this.spares.splice(0);
    for (const name of names) await this.disk.remove(name);
    return names.length > 0;
  }

  /** Writes no further batch; flush first to lose nothing. */
  stop(): void {
    this.stopped = true;
    clearTimeout(this.lazyFlushTimer);
  }

  async close(): Promise<void> {
    this.stop();
    await this.pendingPrefault;
    await this.file?.output.close();
  }

  private scheduleFlush(): void {
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    if (!this.writing) setImmediate(this.flushIfIdle);
  }

  private readonly flushIfIdle = (): void => {
    if (this.isFlushScheduled && !this.writing) this.sealBatch();
  };

  private readonly flushLazily = (): void => {
    this.lazyFlushTimer = undefined;
    if (!this.batch.isEmpty) this.scheduleFlush();
  };

  private async writeSealed(): Promise<void> {
    this.writing = true;
    let finished: BatchWriter | undefined;
    while (this.sealed.length > 0 && !this.stopped) {
      const batch = this.sealed[0];
      // Start this write before notifying the waiters of the previous batch.
      const written = this.write(batch);
      if (finished) this.notifyFlushed(finished);
      await written;
      finished = this.sealed.shift()!;
      this.sealedBytes -= batch.bytes;
      if (this.isFlushScheduled && this.sealed.length === 0) this.sealBatch();
    }
    this.writing = false;
    if (finished) this.notifyFlushed(finished);
  }

  private notifyFlushed(batch: BatchWriter): void {
    batch.release();
    for (const callback of batch.waiters) this.events.invokeCallback(callback);
    this.events.onWrite(batch.bytes);
  }

  private async write(batch: BatchWriter): Promise<void> {
    // A message may have moved to a new queue, and a start drops the logs of a queue that is not defined.
    if (batch.opensLog) await this.events.getPendingMetadataWrite();
    const file = this.file!;
    const buffers = batch.encode(file.salt);
    if (batch.endsFile) return this.writeLastBatch(file, buffers, batch);
    let end = batch.position + batch.bytes;
    if (end > file.bytes && batch.bytes < SMALL_BATCH_BYTES) {
      buffers.push(this.zeros);
      end += this.zeros.length;
    }
    await file.output.write(buffers, batch.position);
    file.bytes = Math.max(file.bytes, end);
  }

  /** The next file exists before this one ends, so that a start can tell when it is missing. */
  private async writeLastBatch({ output }: JournalFile, buffers: Uint8Array[], batch: BatchWriter): Promise<void> {
    try {
      this.file = await this.openFile(batch.fileId + 1);
      if (this.file.bytes === 0) await this.preallocateFile(this.file, batch.fileId + 1, batch.position);
      await output.write(buffers, batch.position);
    } finally {
      await output.close();
    }
  }

  /** No spare file was available, so a backlog is growing and the new file will reach `bytes`, like the last. */
  private async preallocateFile({ output }: JournalFile, fileId: number, bytes: number): Promise<void> {
    if (bytes < this.zeros.length * MIN_PREFAULT_GROWTH_STEPS || bytes > MAX_SPARE_BYTES) return;
    await Promise.all([this.pendingPrefault, output.write([this.zeros.subarray(0, 1)], bytes - 1)]);
    if (!this.stopped) this.pendingPrefault = prefaultSecondHalf(this.disk, getJournalFileName(fileId), bytes);
  }

  /** A missing unused file is not an error. */
  private async renameIfExists(from: string, to: string): Promise<void> {
    try {
      await this.disk.rename(from, to);
    } catch (error) {
      if (getErrorCode(error) !== 'ENOENT') throw error;
    }
  }

  private async openFile(fileId: number): Promise<JournalFile> {
    const name = getJournalFileName(fileId);
    const spare = this.spares.pop();
    if (spare) await this.renameIfExists(spare, name);
    const output = await this.disk.openForWriting(name, true);
    const [bytes] = await Promise.all([this.disk.getFileSize(name), this.disk.syncDirectory()]);
    return { output, bytes, salt: computeFileSalt(this.identity, fileId) };
  }
}
