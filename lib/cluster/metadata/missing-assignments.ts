import { getPartitionCount } from '../../broker/definitions/internal-queues.ts';
import { isDurableQueue } from '../../broker/queue.ts';
import type { ClusterContext } from '../context.ts';
import { type Assignment, NO_INCARNATION } from '../replication/assignment.ts';
import { ASSIGNMENT_PREFIX, ONLINE_PREFIX } from '../etcd/keys.ts';

/**
 * Writes an assignment for each defined queue whose key another client of etcd has deleted. The in-sync set is unknown,
 * so every node keeps its replica, and the queue is down until an operator promotes one.
 */
export async function replaceMissingAssignments(context: ClusterContext): Promise<void> {
  const { self, keyspace, definitions, assignments, members, log } = context;
  const queues = definitions.listQueues().filter((queue) => !assignments.get(queue.id) && !getPartitionCount(queue));
  for (const queue of queues) {
    // Every epoch took a write, so the revision of this node's registration exceeds all that running nodes know.
    const { revision: epoch } = await keyspace.get(ONLINE_PREFIX + self.node);
    const transient = !isDurableQueue(queue) || undefined;
    const copies = members.names;
    const value: Assignment = {
      leader: self.node,
      run: NO_INCARNATION,
      epoch,
      copies,
      inSync: [],
      minInSync: 1,
      transient,
    };
    const key = ASSIGNMENT_PREFIX + queue.id;
    await keyspace.compareAndSwap({ key, revision: 0, writes: [{ key, value }] });
    await assignments.reloadKeys([{ key, revision: 0 }]);
    log.error(
      { vhost: queue.vhost, queue: queue.name },
      "etcd has lost the queue's assignment; run 'leveret cluster promote --accept-loss' for the node that last led it",
    );
  }
}
