import { getErrorMessage } from '../../support/errors.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import { StartupError } from '../../support/startup-error.ts';
import type { CatalogDatabase, RawChange } from './catalog-database.ts';
import type { Catalog, CatalogChange, CatalogItem } from './catalog.ts';

/** Stores the catalog in two databases, since one lost item can lose a whole queue. A write waits for both. */
export class RedundantCatalog implements Catalog {
  private readonly databases: CatalogDatabase[];
  private readonly flushDrive: (() => Promise<void>) | undefined;
  private lastOperation: Promise<unknown> = Promise.resolve();

  /** `flushDrive` follows each write, on a platform where LevelDB's sync leaves it in the drive's cache. */
  constructor(databases: CatalogDatabase[], flushDrive?: () => Promise<void>) {
    this.databases = databases;
    this.flushDrive = flushDrive;
  }

  async read(prefix: string, visit: (key: string, value: unknown) => void): Promise<void> {
    for await (const items of await this.createSnapshot(prefix))
      for (const [key, json] of items) visit(key, JSON.parse(json));
  }

  createSnapshot(prefix: string): Promise<AsyncIterable<CatalogItem[]>> {
    return this.runSerially(async () => readAndCompare(this.databases.map((database) => database.readItems(prefix))));
  }

  async write(changes: readonly CatalogChange[]): Promise<void> {
    const latest = new Map<string, RawChange>();
    await forEachYielding(changes, ([key, value]) => latest.set(key, [key, JSON.stringify(value)]));
    const raw = [...latest.values()];
    const commits = await Promise.all(this.databases.map((database) => database.prepareWrite(raw)));
    await this.runSerially(async () => {
      const serial = this.databases[0].serial + 1;
      await Promise.all(commits.map((commit) => commit(serial)));
      await this.flushDrive?.();
    });
  }

  async close(): Promise<void> {
    await Promise.all(this.databases.map((database) => database.close()));
  }

  /** A failure stays in the chain, so that nothing is written on top of a lost batch. */
  private runSerially<Result>(operation: () => Promise<Result>): Promise<Result> {
    const result = this.lastOperation.then(operation);
    this.lastOperation = result;
    return result;
  }
}

/** Compares both databases, since a table with a corrupt index passes a full scan but returns wrong seek results. */
async function* readAndCompare(readers: AsyncGenerator<CatalogItem[], void>[]): AsyncIterable<CatalogItem[]> {
  const readBoth = (): Promise<IteratorResult<CatalogItem[], void>[]> => {
    const results = Promise.all(readers.map((reader) => reader.next()));
    // It is read ahead, so it may fail before anyone awaits it.
    results.catch(() => {});
    return results;
  };
  try {
    for (let prefetched = readBoth(); ;) {
      const [first, second] = await prefetched;
      if (!areItemsEqual(first.value ?? [], second.value ?? [])) throw new Error('its two databases differ');
      if (first.done) return;
      prefetched = readBoth();
      yield first.value;
    }
  } catch (error) {
    throw new StartupError(`cannot read the catalog (${getErrorMessage(error)}); run 'leveret repair' to rebuild it`);
  } finally {
    await Promise.all(readers.map((reader) => reader.return()));
  }
}

const areItemsEqual = (items: CatalogItem[], others: CatalogItem[]): boolean =>
  items.length === others.length &&
  items.every(([key, json], index) => key === others[index][0] && json === others[index][1]);
