import type { Corruption } from '../corruption.ts';
import { type Disk, writeWholeFile } from '../io/disk.ts';
import { getQuarantineFileName, LOSS_PREFIX } from '../format.ts';
import type { Log } from '../log/log.ts';
import type { Store } from '../store.ts';

type CorruptionEvents = { onCorruption(corruption: Corruption): void; onFailure(error: unknown): void };

/** Reports corruption, quarantines the corrupt bytes, and records on disk which queues lost data. */
export class CorruptionReporter {
  /** Resolves once all reports are on disk, or the store has failed. */
  pendingWrites: Promise<void> = Promise.resolve();
  private readonly store: Store;
  private readonly disk: Disk;
  private readonly events: CorruptionEvents;

  constructor(store: Store, disk: Disk, events: CorruptionEvents) {
    this.store = store;
    this.disk = disk;
    this.events = events;
  }

  /** Without `log`, any queue may be affected. */
  reportCorruption(corruption: Corruption, log?: Log): void {
    this.events.onCorruption(corruption);
    const { file, position, bytes } = corruption;
    const copy = bytes?.length ? Buffer.from(bytes) : undefined;
    const lossRecorded = this.store.writeMetadata(
      log?.queue.observer ? [] : [[LOSS_PREFIX + (log?.queue.id ?? ''), true]],
    );
    const quarantined = this.pendingWrites.then(
      () => copy && writeWholeFile(this.disk, getQuarantineFileName(file, position), copy),
    );
    this.pendingWrites = Promise.all([lossRecorded, quarantined]).then(
      () => undefined,
      (error: unknown) => this.events.onFailure(error),
    );
  }
}
