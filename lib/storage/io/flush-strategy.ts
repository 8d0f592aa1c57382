import { StartupError } from '../../support/startup-error.ts';

/** How data reaches the drive's permanent storage on one operating system. */
export type FlushStrategy = {
  /** Whether a write with `O_DSYNC` flushes the drive's cache. If not, `fdatasync` follows each write. */
  hasDurableDsync: boolean;
  /** The flags with which a directory must be opened for `fsync`. */
  directoryOpenFlags: 'r' | 'r+';
  /** Whether LevelDB's own sync flushes the drive's cache. If not, an `fsync` of the data directory follows it. */
  hasDurableCatalogSync: boolean;
};

const STRATEGIES: Partial<Record<NodeJS.Platform, FlushStrategy>> = {
  linux: { hasDurableDsync: true, directoryOpenFlags: 'r', hasDurableCatalogSync: true },
  // Only F_FULLFSYNC flushes the drive. libuv's fsync and fdatasync use it; O_DSYNC and LevelDB 1.20 do not.
  darwin: { hasDurableDsync: false, directoryOpenFlags: 'r', hasDurableCatalogSync: false },
  // libuv and LevelDB both call FlushFileBuffers, which needs a handle with write access.
  win32: { hasDurableDsync: false, directoryOpenFlags: 'r+', hasDurableCatalogSync: true },
};

/** Throws for a platform on which no flush is known to reach the drive. */
export function getFlushStrategy(platform: NodeJS.Platform = process.platform): FlushStrategy {
  const strategy = STRATEGIES[platform];
  if (strategy) return strategy;
  throw new StartupError(
    `cannot store messages on platform '${platform}': no flush is known to reach the drive there, so a confirm could not be honoured; use one of ${Object.keys(STRATEGIES).join(', ')}`,
  );
}
