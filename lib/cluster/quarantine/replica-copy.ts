import { copyLog } from '../../storage/backup/copy-log.ts';
import type { Store } from '../../storage/store.ts';
import { getTermHistoryId } from '../queues/replica-controller.ts';
import { computeCommonPrefixEnd, TermHistory, type Term } from '../replication/term-history.ts';
import { waitUntilDurable } from '../durability.ts';

/** Identifies the records that one log of a replica has ever held. */
export type LogHistory = { name: string; terms: Term[]; next: number; count: number };

export function readHistories(store: Store, id: string): LogHistory[] {
  const termHistory = new TermHistory(store.getOrCreateQueue(getTermHistoryId(id)), true);
  return Array.from(store.getOrCreateQueue(id).logs, ([name, { nextSequence: next, count }]) => {
    return { name, terms: termHistory.getTerms(name), next, count };
  });
}

/** Whether each record that `replica` holds was also appended to `other`. */
export function isHistoryPrefix(replica: LogHistory[], other: LogHistory[]): boolean {
  return replica.every(
    (log) =>
      log.count === 0 ||
      other.some((otherLog) => otherLog.name === log.name && computeCommonPrefixEnd(log, otherLog) >= log.next),
  );
}

/** Copies the logs of a replica that nothing is changing. Resolves to false, and keeps no copy, if the disk is full. */
export async function copyStorage(store: Store, sourceId: string, targetId: string): Promise<boolean> {
  // A crash may have interrupted an earlier copy.
  store.dropQueue(targetId);
  const [source, target] = [store.getOrCreateQueue(sourceId), store.getOrCreateQueue(targetId)];
  target.label = source.label;
  for (const log of source.logs.values()) {
    if (await copyLog(log, target.getOrCreateLog(log.name), store)) continue;
    store.dropQueue(targetId);
    return false;
  }
  return waitUntilDurable(store);
}
