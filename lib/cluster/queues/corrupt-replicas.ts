import { LOSS_PREFIX } from '../../storage/format.ts';
import type { ClusterContext } from '../context.ts';
import { TermHistory } from '../replication/term-history.ts';
import { waitUntilDurable } from '../durability.ts';
import { getTermHistoryId } from './replica-controller.ts';

/**
 * Marks as corrupt the replicas that lost records before a `Replica` observed their store, so that they resynchronize.
 */
export async function markCorruptReplicas({ self, store, assignments }: ClusterContext): Promise<void> {
  const keys = new Set<string>();
  await store.readMetadata(LOSS_PREFIX, (key) => keys.add(key));
  if (keys.size === 0) return;
  for (const [id, { assignment }] of assignments.getAll()) {
    const mayBeCorrupt = keys.has(LOSS_PREFIX) || keys.has(LOSS_PREFIX + id);
    if (!mayBeCorrupt || !assignment.copies.includes(self.node)) continue;
    new TermHistory(store.getOrCreateQueue(getTermHistoryId(id)), !assignment.transient).isCorrupt = true;
  }
  if (await waitUntilDurable(store)) await store.writeMetadata(Array.from(keys, (key) => [key, undefined]));
}
