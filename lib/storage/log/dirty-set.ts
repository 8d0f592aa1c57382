import type { Extent } from '../extents/extent.ts';
import { EXTENT_PREFIX, LOG_PREFIX } from '../format.ts';
import type { Log } from './log.ts';

/** What has changed since the last checkpoint, and so what the next one must write. */
export class DirtySet {
  nextId = 1;
  logs = new Set<Log>();
  /** The number of logs first opened in the journal since then. */
  newLogCount = 0;
  extents = new Set<Extent>();
  removedKeys: string[] = [];
  /** Whether any file's live bytes may have decreased since the last maintenance run. */
  spaceWasFreed = false;

  recordExtentChange(extent: Extent): void {
    if (extent.inCatalog) this.extents.add(extent);
    this.spaceWasFreed = true;
  }

  recordExtentRemoval(extent: Extent): void {
    this.extents.delete(extent);
    if (extent.inCatalog) this.removedKeys.push(EXTENT_PREFIX + extent.id);
    this.spaceWasFreed = true;
  }

  recordLogRemoval(log: Log): void {
    this.removedKeys.push(LOG_PREFIX + log.id);
  }

  takeLogs(): Log[] {
    const logs = [...this.logs];
    this.logs.clear();
    this.newLogCount = 0;
    return logs;
  }

  takeRemovals(): Pick<DirtySet, 'extents' | 'removedKeys'> {
    const { extents, removedKeys } = this;
    this.extents = new Set();
    this.removedKeys = [];
    return { extents, removedKeys };
  }
}
