import { setFlagsFromString } from 'node:v8';
import { Slab } from '../memory/slab.ts';

const MIN_COLLECTION_INTERVAL_MS = 500;
/** A forced collection blocks the event loop, so the next one waits this many times its duration. */
const COLLECTION_BACKOFF_FACTOR = 20;

let runCollector: (() => void) | undefined;

/** The measured memory use of the process. */
export class MemoryUsage {
  residentBytes = 0;
  /**
   * The resident memory less what freed buffers have left with the allocator. glibc seldom returns that to the system
   * but does reuse it, so an alarm that counted it would never clear.
   */
  usedBytes = 0;
  heapBytes = 0;
  private initialNativeBytes: number | undefined = undefined;
  private peakBufferBytes = 0;
  private nextCollectionTime = 0;

  measure(): void {
    let usage: NodeJS.MemoryUsage;
    try {
      usage = process.memoryUsage();
    } catch {
      // It opens a file in /proc, which fails with EMFILE at the descriptor limit. The last values remain.
      return;
    }
    const { rss, heapTotal, heapUsed, arrayBuffers } = usage;
    const nativeBytes = rss - heapTotal - arrayBuffers;
    this.initialNativeBytes ??= nativeBytes;
    this.peakBufferBytes = Math.max(this.peakBufferBytes, arrayBuffers);
    const reusableBytes = Math.min(nativeBytes - this.initialNativeBytes, this.peakBufferBytes - arrayBuffers);
    this.residentBytes = rss;
    this.usedBytes = rss - Math.max(0, reusableBytes);
    this.heapBytes = heapUsed;
  }

  collectGarbageIfDue(): void {
    const startTime = performance.now();
    if (startTime < this.nextCollectionTime) return;
    if (!runCollector) {
      setFlagsFromString('--expose-gc');
      runCollector = process.getBuiltinModule('node:vm').runInNewContext('gc') as () => void;
    }
    Slab.emptyPool();
    runCollector();
    const backoffMs = COLLECTION_BACKOFF_FACTOR * (performance.now() - startTime);
    this.nextCollectionTime = startTime + Math.max(MIN_COLLECTION_INTERVAL_MS, backoffMs);
  }
}
