import type { CatalogChange } from '../catalog/catalog.ts';
import { copyLog } from './copy-log.ts';
import type { Corruption } from '../corruption.ts';
import { withDataDirectory } from '../verify.ts';
import type { Store } from '../store.ts';

/** One node's data directory, and the ids of the queues to take from it. */
export type NodeDirectory = { path: string; queueIds: string[] };

async function copyQueues(source: Store, target: Store, queueIds: string[]): Promise<void> {
  for (const id of queueIds) {
    const { label, logs } = source.getOrCreateQueue(id);
    target.getOrCreateQueue(id).label = label;
    for (const [name, log] of logs) {
      if (!(await copyLog(log, target.getOrCreateQueue(id).getOrCreateLog(name), target)))
        throw new Error(`not enough disk space to copy queue '${label?.name ?? id}'`);
    }
  }
}

async function replaceMetadata(store: Store, metadata: CatalogChange[]): Promise<void> {
  const deletions: CatalogChange[] = [];
  await store.readMetadata('', (key) => deletions.push([key, undefined]));
  await store.writeMetadata(deletions);
  await store.writeMetadata(metadata);
}

/**
 * Merges the selected queues of all `directories` into the first, and replaces its metadata with `metadata`.
 * Returns the corruption that was detected.
 */
export async function mergeNodeDirectories(
  [base, ...others]: NodeDirectory[],
  metadata: CatalogChange[],
): Promise<Corruption[]> {
  const sourceCorruption: Corruption[] = [];
  const { corruption } = await withDataDirectory(base.path, false, async (target) => {
    for (const id of new Set(target.queues.keys()).difference(new Set(base.queueIds))) target.dropQueue(id);
    await replaceMetadata(target, metadata);
    for (const { path, queueIds } of others) {
      const copied = await withDataDirectory(path, false, (source) => copyQueues(source, target, queueIds));
      sourceCorruption.push(...copied.corruption);
    }
    await target.checkpoint();
    await target.runCompaction();
  });
  return [...corruption, ...sourceCorruption];
}
