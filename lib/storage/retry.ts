import { setTimeout as sleep } from 'node:timers/promises';
import { getErrorCode } from '../support/errors.ts';
import type { Catalog } from './catalog/catalog.ts';
import type { Disk } from './io/disk.ts';

const DISK_FULL_CODES = new Set(['ENOSPC', 'EDQUOT']);
const RESOURCE_EXHAUSTION_CODES = new Set([...DISK_FULL_CODES, 'EMFILE', 'ENFILE']);
const RETRY_MS = 250;
/** For a write to both databases, and the tables that LevelDB may build from its logs. */
export const MIN_CATALOG_FREE_BYTES = 4 << 20;

export type RetryPolicy = {
  /** Frees disk space that holds no data. Returns whether there was any. */
  reclaimSpace(): Promise<boolean>;
  /** Called with each remaining ENOSPC, EDQUOT, EMFILE or ENFILE `error`. Returns true to retry after `RETRY_MS`. */
  shouldWait(error: unknown): boolean;
};

async function runWithRetry<Result>(operation: () => Promise<Result>, policy: RetryPolicy): Promise<Result> {
  for (;;) {
    try {
      return await operation();
    } catch (error) {
      const code = getErrorCode(error) ?? '';
      if (DISK_FULL_CODES.has(code) && (await policy.reclaimSpace())) continue;
      if (!RESOURCE_EXHAUSTION_CODES.has(code) || !policy.shouldWait(error)) throw error;
      await sleep(RETRY_MS);
    }
  }
}

/** LevelDB cannot retry a failed write, so each write first waits for `MIN_CATALOG_FREE_BYTES` of free space. */
export function createRetryingCatalog(catalog: Catalog, disk: Disk, policy: RetryPolicy): Catalog {
  async function requireFreeSpace(): Promise<void> {
    if (disk.getFreeBytes() >= MIN_CATALOG_FREE_BYTES) return;
    throw Object.assign(new Error(`ENOSPC: no space left for the catalog beside ${disk.path}`), { code: 'ENOSPC' });
  }

  return {
    read: (prefix, visit) => catalog.read(prefix, visit),
    createSnapshot: (prefix) => catalog.createSnapshot(prefix),
    write: (changes) => runWithRetry(requireFreeSpace, policy).then(() => catalog.write(changes)),
    close: () => catalog.close(),
  };
}

/**
 * Retries each operation that fails because disk space or file descriptors are exhausted.
 * A failed sync is never retried: the dirty pages may be lost, and a second sync would report success.
 */
export function createRetryingDisk(disk: Disk, policy: RetryPolicy): Disk {
  const withRetry = <Result>(operation: () => Promise<Result>): Promise<Result> => runWithRetry(operation, policy);
  return {
    path: disk.path,
    listFiles: () => disk.listFiles(),
    getFileSize: (name) => disk.getFileSize(name),
    getFreeBytes: () => disk.getFreeBytes(),
    remove: (name) => disk.remove(name),
    close: () => disk.close(),
    rename: (from, to) => withRetry(() => disk.rename(from, to)),
    read: (name, position, target) => withRetry(() => disk.read(name, position, target)),
    syncDirectory: () => withRetry(() => disk.syncDirectory()),
    async openForWriting(name, syncEachWrite) {
      const file = await withRetry(() => disk.openForWriting(name, syncEachWrite));
      return {
        write: (buffers, position) => withRetry(() => file.write(buffers, position)),
        sync: () => file.sync(),
        close: () => file.close(),
      };
    },
  };
}
