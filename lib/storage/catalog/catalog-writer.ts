import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Catalog, CatalogChange } from './catalog.ts';

/** Fewer callers than this never wait for each other. */
const MIN_GROUP_COMMIT_SIZE = 8;
const MAX_GROUP_COMMIT_DELAY_MS = 2;

/**
 * Ordered group commit: changes that arrive during one flush share the next. Many callers that each await their
 * write would split into two groups that flush alternately, so a flush waits up to `maxDelayMs` for the other group.
 */
export class CatalogWriter {
  /** Resolves once all changes so far are flushed; absent when they already are. */
  pending: Promise<void> | undefined = undefined;
  private readonly catalog: Pick<Catalog, 'write'>;
  private readonly maxDelayMs: number;
  private openBatch: CatalogChange[] | undefined = undefined;
  private callerCount = 0;
  /** The callers of the last flush, plus those that arrived during it. */
  private expectedCallerCount = 0;
  private endDelay: (() => void) | undefined = undefined;

  constructor(catalog: Pick<Catalog, 'write'>, maxDelayMs = MAX_GROUP_COMMIT_DELAY_MS) {
    this.catalog = catalog;
    this.maxDelayMs = maxDelayMs;
  }

  write(changes: readonly CatalogChange[]): Promise<void> {
    if (!this.openBatch) {
      const batch: CatalogChange[] = (this.openBatch = []);
      // A failure stays in the chain, so that nothing is written on top of a lost batch.
      const written: Promise<void> = (this.pending ?? yieldToEventLoop()).then(async () => {
        await this.flush(batch);
        if (this.pending === written) this.pending = undefined;
      });
      this.pending = written;
    }
    for (const change of changes) this.openBatch.push(change);
    if (++this.callerCount === this.expectedCallerCount) this.endDelay?.();
    return this.pending!;
  }

  private async flush(batch: CatalogChange[]): Promise<void> {
    if (this.expectedCallerCount >= MIN_GROUP_COMMIT_SIZE && this.callerCount < this.expectedCallerCount)
      await this.waitForCallers();
    const flushedCallerCount = this.callerCount;
    this.callerCount = 0;
    this.openBatch = undefined;
    await this.catalog.write(batch);
    this.expectedCallerCount = flushedCallerCount + this.callerCount;
  }

  private async waitForCallers(): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.endDelay = resolve;
      timer = setTimeout(resolve, this.maxDelayMs);
    });
    clearTimeout(timer);
  }
}
