import { mkdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { getErrorCode, getErrorMessage } from '../support/errors.ts';
import { StartupError } from '../support/startup-error.ts';
import { type CatalogOptions, openCatalog } from './catalog/open-catalog.ts';
import type { Catalog } from './catalog/catalog.ts';
import { createDisk, syncDirectory } from './io/disk.ts';
import { MESSAGES_DIRECTORY } from './format.ts';
import { ReserveFile } from './io/reserve-file.ts';
import { Store, type StoreOptions } from './store.ts';

/** Creates missing directories, and acquires the lock. */
export async function prepareDataDirectory(root: string, options: CatalogOptions): Promise<Catalog> {
  let catalog: Catalog | undefined;
  try {
    const firstCreated = await mkdir(join(root, MESSAGES_DIRECTORY), { recursive: true, mode: 0o700 });
    // LevelDB writes as it opens, and cannot repeat a write that has failed.
    await new ReserveFile(root).releaseForStart();
    catalog = await openCatalog(root, options);
    await syncDirectory(root);
    for (let created = root; firstCreated && created.startsWith(firstCreated); created = dirname(created))
      await syncDirectory(dirname(created));
    return catalog;
  } catch (error) {
    await catalog?.close();
    if (error instanceof StartupError) throw error;
    throw new StartupError(
      getErrorCode(error) === 'LEVEL_LOCKED'
        ? `the data directory ${root} is in use by another broker; stop that one, or choose another --data-dir`
        : `cannot use the data directory ${root} (${getErrorMessage(error)}); choose a --data-dir that this user can write to`,
    );
  }
}

/** Creates or opens a data directory, locks it, and recovers what it holds. */
export async function openDataDirectory(path: string, options: StoreOptions): Promise<Store> {
  const root = resolve(path);
  const catalog = await prepareDataDirectory(root, options);
  try {
    return await Store.open(createDisk(join(root, MESSAGES_DIRECTORY)), catalog, options, new ReserveFile(root));
  } catch (error) {
    await catalog.close();
    throw error;
  }
}
