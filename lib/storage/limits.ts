import type { CheckpointLimits } from './checkpoint/checkpointer.ts';
import type { CacheLimits } from './extents/extent-cache.ts';
import { SHARED_SLAB_BYTES } from './record.ts';

/**
 * The maximum descriptors that a store holds at once: 24 for reading (16 cached, and evicted ones with reads under
 * way), 12 for each LevelDB (which maps its tables and closes them), and 16 for the journal, checkpoints and directories.
 */
export const STORAGE_DESCRIPTOR_COUNT = 64;

export type StoreLimits = CheckpointLimits &
  CacheLimits & {
    /** A checkpoint starts when the journal file, or the messages in memory, reach these sizes. */
    journalBytes: number;
    residentBytes: number;
    /** One also starts after this many new logs, since it needs memory for each log that it saves. */
    newLogs: number;
    /** The journal file grows by this much ahead of small batches. */
    journalGrowthBytes: number;
  };

export const defaultLimits: StoreLimits = {
  journalBytes: 32 << 20,
  residentBytes: 36 << 20,
  newLogs: 12_000,
  journalGrowthBytes: 512 << 10,
  // With the gaps between its runs an extent fits one shared slab, so reading a backlog reuses the memory that filled it.
  extentBytes: SHARED_SLAB_BYTES - (4 << 10),
  smallExtentBytes: 64 << 10,
  wasteBytes: 64 << 20,
  workPerIteration: 10_000,
  cacheBytes: 16 << 20,
  minWindowBytes: 2 << 10,
};
