import { Slab } from '../../memory/slab.ts';
import { getErrorCode, getErrorMessage } from '../../support/errors.ts';
import { type Corruption, describeCorruption, REPAIR_ADVICE } from '../corruption.ts';
import type { Disk } from '../io/disk.ts';
import { LoadedContents } from './extent-contents.ts';
import type { ReadPosition, Extent } from './extent.ts';
import type { Log } from '../log/log.ts';
import { readExtentBytes } from './record-index.ts';

/** Reads share libuv's four threads with the journal, which must never wait for one. */
const MAX_CONCURRENT_READS = 2;
/** A stream's extents remain after a read. Evicting those behind a reader lets it reuse a few hot slabs. */
const MAX_CONSECUTIVE_CACHED_EXTENTS = 6;
/** Larger extents, which hold one large record each, are read one at a time and only when there is memory for them. */
const LARGE_EXTENT_BYTES = 4 << 20;
const HEADROOM_RETRY_MS = 50;

export type CacheLimits = {
  cacheBytes: number;
  /** The minimum read window of each log, regardless of the number of readers. */
  minWindowBytes: number;
};

export type CacheEvents = {
  onCorruption(corruption: Corruption, log: Log): void;
  /** A read failed, possibly transiently. Returns whether to treat the requested records as lost. */
  onReadError(file: string, error: unknown): boolean;
  /** Runs a callback of the queue that owns `log`, and isolates the cache from its exceptions. */
  invokeCallback(callback: () => void, log: Log): void;
  /** Whether `bytes` of memory may be allocated for a large extent now. */
  claimHeadroom(bytes: number): boolean;
  onFailure(error: unknown): void;
};

/** A pending read: the lowest and highest requested sequence numbers, and the callbacks. */
type ReadRequest = { from: number; to: number; waiters: Set<() => void> };

/**
 * Reads extents back from disk, checks them, and keeps the latest in memory. When too many logs are
 * being read for each to have a whole extent, each gets a window that continues where its last one ended.
 */
export class ExtentCache {
  private readonly cached = new Map<Extent, LoadedContents>();
  private cachedBytes = 0;
  private readonly pendingReads = new Map<Extent, ReadRequest>();
  private readonly activeReads = new Set<Extent>();
  /** The ids of the logs that have read since the last trim, and how many did before it. */
  private readonly readerLogIds = new Set<number>();
  private previousReaderCount = 0;
  private headroomRetry: NodeJS.Timeout | undefined = undefined;
  private stopped = false;
  private readonly disk: Disk;
  private readonly limits: CacheLimits;
  private readonly events: CacheEvents;

  constructor(disk: Disk, limits: CacheLimits, events: CacheEvents) {
    this.disk = disk;
    this.limits = limits;
    this.events = events;
  }

  /** Calls `onLoaded` when a read of `from` to `to` should be retried. The records may be evicted right afterwards. */
  requestRead(extent: Extent, from: number, to: number, onLoaded?: () => void): void {
    const request = this.pendingReads.getOrInsertComputed(extent, () => ({ from, to, waiters: new Set() }));
    request.from = Math.min(request.from, from);
    request.to = Math.max(request.to, to);
    if (onLoaded) request.waiters.add(onLoaded);
    if (onLoaded && to < Infinity) this.readerLogIds.add(extent.log.id);
    this.startReads();
  }

  readAhead(extents: Extent[]): void {
    let remainingBytes = this.bytesPerReader / 2;
    for (const extent of extents) {
      remainingBytes -= extent.fileBytes;
      if (remainingBytes >= 0 && !extent.contents) this.requestRead(extent, extent.first, Infinity);
    }
  }

  evict(extent: Extent): void {
    const contents = this.cached.get(extent);
    if (!contents) return;
    this.cached.delete(extent);
    this.cachedBytes -= contents.slab.bytes.length;
    extent.readPosition = contents.readPosition;
    extent.contents = undefined;
    contents.release();
  }

  /** Call periodically. Empties the cache once no log has been read for several calls. */
  trim(): void {
    if (this.readerLogIds.size + this.previousReaderCount === 0)
      for (const extent of this.cached.keys()) this.evict(extent);
    this.previousReaderCount = Math.max(this.readerLogIds.size, Math.floor(this.previousReaderCount / 2));
    this.readerLogIds.clear();
  }

  /** Starts no further read. */
  stop(): void {
    this.stopped = true;
    clearTimeout(this.headroomRetry);
  }

  private get bytesPerReader(): number {
    return Math.floor(this.limits.cacheBytes / 2 / Math.max(1, this.readerLogIds.size, this.previousReaderCount));
  }

  private startReads(): void {
    for (const [extent, request] of this.pendingReads) {
      if (this.activeReads.size >= MAX_CONCURRENT_READS || this.stopped) return;
      if (this.activeReads.has(extent) || (isLarge(extent) && !this.admitLargeRead(extent))) continue;
      this.executeRead(extent, request).catch((error: unknown) => this.events.onFailure(error));
    }
  }

  private admitLargeRead(extent: Extent): boolean {
    if (extent.isRemoved) return true;
    if (this.headroomRetry || this.activeReads.values().some(isLarge)) return false;
    if (this.events.claimHeadroom(extent.fileBytes)) return true;
    // The eviction waits too, since a reader may use the last large extent in a later iteration than its callback.
    this.headroomRetry = setTimeout(() => {
      this.headroomRetry = undefined;
      for (const cached of this.cached.keys()) if (isLarge(cached)) this.evict(cached);
      this.startReads();
    }, HEADROOM_RETRY_MS);
    return false;
  }

  private async executeRead(extent: Extent, request: ReadRequest): Promise<void> {
    this.activeReads.add(extent);
    const contents = (await this.readWindow(extent, request)) ?? (await this.readWhole(extent, request));
    this.pendingReads.delete(extent);
    this.activeReads.delete(extent);
    if (extent.isRemoved) contents?.release();
    else if (contents) this.insertContents(extent, contents);
    this.startReads();
    for (const onLoaded of request.waiters) this.events.invokeCallback(onLoaded, extent.log);
  }

  /** At least three records of the extent's mean size. */
  private getWindowBytes(extent: Extent): number {
    const recordBytes = Math.ceil(extent.liveBytes / Math.max(1, extent.liveCount));
    return Math.max(this.bytesPerReader, this.limits.minWindowBytes, 3 * recordBytes);
  }

  private async readWindow(extent: Extent, request: ReadRequest): Promise<LoadedContents | undefined> {
    const start: ReadPosition | undefined = this.cached.get(extent)?.readPosition ?? extent.readPosition;
    if (extent.isRemoved || !start || start.sequence > request.from || request.to === Infinity) return undefined;
    const length = Math.min(this.getWindowBytes(extent), extent.position + extent.fileBytes - start.position);
    const slab = Slab.acquire(length);
    // Any error recurs, and is reported, when the whole extent is read.
    const bytesRead = await readExtentBytes(this.disk, extent, start.position, length, slab).catch(() => 0);
    return releaseUnlessCovering(LoadedContents.parseWindow(extent, slab, bytesRead, start), request);
  }

  private async readWhole(extent: Extent, request: ReadRequest): Promise<LoadedContents | undefined> {
    if (extent.isRemoved || this.stopped) return undefined;
    const { file, fileBytes, log } = extent;
    const position = extent.indexLocation?.position ?? extent.position;
    const slab = Slab.acquire(fileBytes);
    let reason = 'checksum mismatch';
    const bytesRead = await readExtentBytes(this.disk, extent, extent.position, fileBytes, slab).catch(
      (error: unknown) => {
        const isMissing = getErrorCode(error) === 'ENOENT';
        if (!isMissing && !extent.isRemoved && !this.events.onReadError(file.name, error)) {
          const corruption = { file: file.name, position, reason: getErrorMessage(error), queue: log.queue.label };
          throw new Error(`cannot read ${describeCorruption(corruption)}; if the error persists, ${REPAIR_ADVICE}`);
        }
        reason = isMissing ? 'the file is missing' : 'the file cannot be read';
        return 0;
      },
    );
    const { contents, lost } = LoadedContents.parseExtent(extent, slab, bytesRead);
    if (lost.length > 0 && !extent.isRemoved) {
      const bytes = slab.getRange(0, bytesRead);
      this.events.onCorruption(
        { file: file.name, position, reason, queue: log.queue.label, messages: lost.length, bytes },
        log,
      );
      this.events.invokeCallback(() => log.queue.observer?.onCorruption(log, lost), log);
      log.discardCorruptRecords(lost, contents.getMaxCorruptBodyBytes());
    }
    const windowBytes = this.getWindowBytes(extent);
    const window = windowBytes < fileBytes && request.to < Infinity && contents.copyWindow(request.from, windowBytes);
    if (!window || !releaseUnlessCovering(window, request)) return contents;
    contents.release();
    return window;
  }

  private insertContents(extent: Extent, contents: LoadedContents): void {
    const bytes = contents.slab.bytes.length;
    const { log } = extent;
    const evictionIndex = log.findExtentIndex(extent.first) - MAX_CONSECUTIVE_CACHED_EXTENTS;
    if (evictionIndex >= 0) this.evict(log.extents[evictionIndex]);
    this.evict(extent);
    for (const oldest of this.cached.keys()) {
      if (this.cachedBytes + bytes <= this.limits.cacheBytes) break;
      this.evict(oldest);
    }
    extent.contents = contents;
    this.cached.set(extent, contents);
    this.cachedBytes += bytes;
  }
}

const isLarge = (extent: Extent): boolean => extent.fileBytes > LARGE_EXTENT_BYTES;

function releaseUnlessCovering(contents: LoadedContents, { from, to }: ReadRequest): LoadedContents | undefined {
  if (contents.hasRecord(from) && contents.hasRecord(to)) return contents;
  contents.release();
  return undefined;
}
