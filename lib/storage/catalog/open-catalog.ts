import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { getErrorCode, getErrorMessage } from '../../support/errors.ts';
import { StartupError } from '../../support/startup-error.ts';
import { CatalogDatabase } from './catalog-database.ts';
import type { Catalog } from './catalog.ts';
import { syncDirectory } from '../io/disk.ts';
import { type FlushStrategy, getFlushStrategy } from '../io/flush-strategy.ts';
import { CATALOG_DIRECTORIES, getQuarantineFileName } from '../format.ts';
import type { StoreOptions } from '../store.ts';
import { RedundantCatalog } from './redundant-catalog.ts';

export type CatalogOptions = Pick<StoreOptions, 'onCorruption' | 'onTornWrite' | 'repair'>;
/** `database` is absent if it could not be opened, and `fault` is absent if it is intact. */
type DatabaseState = { directory: string; database?: CatalogDatabase; fault?: string };

/** Errors of the environment, which do not indicate corruption. LevelDB reports them only as strings. */
const ENVIRONMENT_ERRORS = /Permission denied|Read-only file system|No space left|quota exceeded|Too many open files/i;

const getSerial = ({ database }: DatabaseState): number => database?.serial ?? 0;

async function recordFault(state: DatabaseState, operation: () => Promise<unknown> | undefined): Promise<void> {
  try {
    await operation();
  } catch (error) {
    if (getErrorCode(error) === 'LEVEL_LOCKED' || ENVIRONMENT_ERRORS.test(getErrorMessage(error))) throw error;
    state.fault = getErrorMessage(error);
  }
}

async function rebuildDatabase(root: string, state: DatabaseState, source: CatalogDatabase): Promise<void> {
  const path = join(root, state.directory);
  await state.database?.close();
  // The rename is atomic, so a crash leaves no partial database.
  const movedPath = state.fault ? getQuarantineFileName(path, Date.now()) : `${path}.old`;
  await rm(movedPath, { recursive: true, force: true });
  await rename(path, movedPath);
  state.database = await CatalogDatabase.open(path);
  await state.database.copyDatabase(source);
  await syncDirectory(root);
  await rm(`${path}.old`, { recursive: true, force: true });
  state.fault = undefined;
}

async function repairCatalog(root: string, states: DatabaseState[], options: CatalogOptions): Promise<void> {
  const [best, other] = states.toSorted((a, b) => Number(!b.fault) - Number(!a.fault) || getSerial(b) - getSerial(a));
  if (best.fault || (other.fault && getSerial(best) === 0)) {
    const faults = states.map(({ directory, fault }) => `${directory}: ${fault ?? 'empty'}`).join('; ');
    throw new StartupError(
      `both catalogs in ${root} are corrupt (${faults}); restore the data directory from a backup`,
    );
  }
  // A crash can leave one write in only one of the databases.
  const writesBehind = getSerial(best) - getSerial(other);
  const fault = other.fault ?? (writesBehind > 1 ? `its last ${writesBehind} writes are missing` : undefined);
  if (fault)
    options.onCorruption({ file: other.directory, position: 0, reason: `${fault}; restored from ${best.directory}` });
  else if (writesBehind > 0) options.onTornWrite?.(other.directory, 0);
  if (fault || writesBehind > 0 || options.repair) await rebuildDatabase(root, other, best.database!);
  if (options.repair) await rebuildDatabase(root, best, other.database!);
}

/** Verifies both databases and restores one from the other if needed. Their locks also lock the data directory. */
export async function openCatalog(
  root: string,
  options: CatalogOptions,
  strategy: FlushStrategy = getFlushStrategy(),
): Promise<Catalog> {
  const states: DatabaseState[] = CATALOG_DIRECTORIES.map((directory) => ({ directory }));
  try {
    // Sequentially, so that one of two competing processes gets both locks.
    for (const state of states)
      await recordFault(state, async () => (state.database = await CatalogDatabase.open(join(root, state.directory))));
    await Promise.all(states.map((state) => recordFault(state, () => state.database?.verifyChecksum())));
    await repairCatalog(root, states, options);
    return new RedundantCatalog(
      states.map(({ database }) => database!),
      strategy.hasDurableCatalogSync ? undefined : () => syncDirectory(root, strategy),
    );
  } catch (error) {
    for (const { database } of states) await database?.close();
    throw error;
  }
}
