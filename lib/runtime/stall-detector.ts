export const STALL_TIMEOUT_MS = 5000;
const SAMPLE_INTERVAL_MS = 500;
/** Less than this in `STALL_TIMEOUT_MS` is no progress. */
const MIN_PROGRESS_BYTES = 256 << 10;

/** Memory that only a client can free: by sending the rest of a message, by committing, or by reading its socket. */
export interface MemoryHolder {
  readonly heldBytes: number;
  /** Changes as the client works towards freeing the memory. */
  readonly progressBytes: number;
  /** `waiting` needs more memory first; `throttled` is slowed by the broker for another reason. */
  readonly state: 'running' | 'waiting' | 'throttled';
  /** Whether it occupies something that only one holder can have, however little it holds. */
  readonly isExclusive: boolean;
  evict(): void;
}

/** A holder as it was at its last progress, or its last change of state. */
type HolderSample = Pick<MemoryHolder, 'heldBytes' | 'progressBytes' | 'state'> & { time: number };

/** While memory is contended, evicts the holders that make no progress. Otherwise they may hold it for any time. */
export class StallDetector {
  readonly holders = new Set<MemoryHolder>();
  private samples = new Map<MemoryHolder, HolderSample>();
  private sampleTime = -Infinity;
  /** When a large holder last made progress or freed its memory, which waiting holders may then get. */
  private activityTime = -Infinity;

  /** Call when the contention has ended. */
  reset(): void {
    this.samples.clear();
  }

  /** Call periodically during contention. Stalled holders may together keep `toleratedBytes`; the largest go first. */
  evictStalledHolders(now: number, toleratedBytes: number): void {
    if (now - this.sampleTime < SAMPLE_INTERVAL_MS) return;
    this.updateSamples(now, toleratedBytes);
    const stalled = [...this.samples]
      .filter(([, { time }]) => now - time >= STALL_TIMEOUT_MS)
      .map(([holder]) => holder)
      .sort((a, b) => b.heldBytes - a.heldBytes);
    const idle = stalled.filter(({ state }) => state === 'running');
    const waiting = stalled.filter(({ state }) => state === 'waiting');
    // Waiting holders are evicted only in a deadlock, and only enough of them for the others to continue.
    const hasEvicted =
      evictExcess(idle, toleratedBytes, Infinity) ||
      (now - this.activityTime > STALL_TIMEOUT_MS && evictExcess(waiting, toleratedBytes, toleratedBytes));
    if (hasEvicted) this.activityTime = now;
  }

  private updateSamples(now: number, toleratedBytes: number): void {
    const previousSamples = this.samples;
    this.samples = new Map();
    this.sampleTime = now;
    for (const holder of this.holders) {
      const { heldBytes, progressBytes, state, isExclusive } = holder;
      const previous = previousSamples.get(holder);
      const isUnchanged =
        previous?.state === state && Math.abs(progressBytes - previous.progressBytes) < MIN_PROGRESS_BYTES;
      const isLarge = isExclusive || Math.max(heldBytes, previous?.heldBytes ?? 0) > toleratedBytes;
      if (isLarge && (!isUnchanged || state === 'throttled')) this.activityTime = now;
      if (heldBytes === 0) continue;
      this.samples.set(holder, isUnchanged ? previous : { heldBytes, progressBytes, state, time: now });
    }
  }
}

/**
 * Evicts in order until the rest hold at most `toleratedBytes`, or `targetBytes` are freed. Returns whether it evicted
 * any.
 */
function evictExcess(holders: MemoryHolder[], toleratedBytes: number, targetBytes: number): boolean {
  const totalBytes = holders.reduce((sum, { heldBytes }) => sum + heldBytes, 0);
  let freedBytes = 0;
  for (const holder of holders) {
    const isExcess = totalBytes - freedBytes > toleratedBytes && freedBytes < targetBytes;
    if (!isExcess && !holder.isExclusive) continue;
    freedBytes += holder.heldBytes;
    holder.evict();
  }
  return freedBytes > 0;
}
