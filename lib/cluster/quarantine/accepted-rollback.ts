import { StartupError } from '../../support/startup-error.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { getReplicaId, getReplicaNode } from '../replication/assignment.ts';
import type { Replica } from '../replication/replica.ts';
import { countRecords, createRecords } from './records.ts';
import { isHistoryPrefix, type LogHistory, readHistories } from './replica-copy.ts';

const CHECK_INTERVAL_MS = 500;

/** A quarantined copy of the replica of queue `queueId`, which had `histories` then. */
type QuarantinedCopy = { id: string; queueId: string; histories: LogHistory[] };

/** Whether the replica has been compared with every possible leader, so that none of them will truncate it. */
function isAligned(replica: Replica): boolean {
  const { leaderState, assignment, replicaId: localReplicaId } = replica;
  if (!replica.isInSync()) return false;
  if (!leaderState) return replica.hasSynced;
  return assignment.inSync.every(
    (replicaId) => replicaId === localReplicaId || leaderState.getSession(getReplicaNode(replicaId))?.logs,
  );
}

/** Discards each of `copies` whose replica still has all its records after divergence truncation. */
function discardRedundantCopies(
  { context, replicaManager, quarantine }: ClusterQueueManager,
  copies: Set<QuarantinedCopy>,
): void {
  const { store, clock, log } = context;
  clock.scheduleInterval(CHECK_INTERVAL_MS, () => {
    for (const copy of copies) {
      const { id, queueId, histories } = copy;
      const replica = replicaManager.replicas.get(queueId);
      if (!replica || !isAligned(replica)) continue;
      copies.delete(copy);
      // An operator may have recovered the copy meanwhile.
      if (!quarantine.records.has(id) || !isHistoryPrefix(histories, readHistories(store, queueId))) continue;
      log.info({ id }, 'discarded a quarantined copy, because its queue has all its messages');
      // The store reports its own failure, which ends the node.
      quarantine.discardReplica(id).catch(() => {});
    }
  });
}

/**
 * After an accepted rollback, a restored assignment may list a stale replica as in sync, which would overwrite this
 * node's. Quarantines a copy of each replica at risk, under an id made from `token`. Call it before any queue starts.
 */
export async function quarantineReplicasAtRisk(host: ClusterQueueManager, token: string): Promise<void> {
  const { self, store, assignments } = host.context;
  const atRisk = [...store.queues.values()].filter((queue) => {
    const assignment = assignments.get(queue.id)?.assignment;
    if (!assignment || assignment.transient || countRecords(queue) === 0) return false;
    return assignment.inSync.some((replicaId) => replicaId !== getReplicaId(self, false));
  });
  const copies = new Set<QuarantinedCopy>();
  for (const record of await createRecords(store, atRisk)) {
    const { id: queueId, name } = record.definition;
    const id = await host.quarantine.addCopy(record, token);
    if (id === undefined) {
      throw new StartupError(`the disk has no space for a copy of queue '${name}', which accept-rollback needs`);
    }
    copies.add({ id, queueId, histories: readHistories(store, queueId) });
  }
  discardRedundantCopies(host, copies);
}
