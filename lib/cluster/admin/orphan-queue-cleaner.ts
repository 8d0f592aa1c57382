import type { Broker } from '../../broker/broker.ts';
import { mayBeRunning } from '../context.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { createUncleanAssignment, getReplicaNode } from '../replication/assignment.ts';

const SWEEP_INTERVAL_MS = 100;

/**
 * Deletes the queues whose replicas were all in processes that have exited: non-durable queues, and exclusive queues
 * that are still defined in etcd.
 */
export class OrphanQueueCleaner {
  private readonly broker: Broker;
  private readonly host: ClusterQueueManager;
  private isSweepScheduled = false;

  constructor(broker: Broker, host: ClusterQueueManager) {
    const { members, peers, clock, log } = host.context;
    this.broker = broker;
    this.host = host;
    members.on('change', () => (this.isSweepScheduled = true));
    for (const event of ['change', 'dead'] as const) peers.on(event, () => (this.isSweepScheduled = true));
    clock.scheduleInterval(SWEEP_INTERVAL_MS, () => {
      if (!this.isSweepScheduled) return;
      this.isSweepScheduled = false;
      this.sweepQueues().catch((error: unknown) => {
        log.debug({ err: error }, 'deleting the queues of an exited node failed; will retry');
        this.isSweepScheduled = true;
      });
    });
  }

  async sweepQueues(): Promise<void> {
    const { self, assignments } = this.host.context;
    const orphans = [...this.host.queues.values()].filter((clusterQueue) => this.isOrphan(clusterQueue));
    // The parent of an internal queue still exists, so the queue is recreated empty.
    const shouldRecreate = ({ queue: { definition } }: ClusterQueue): boolean =>
      !!definition.hidden && !definition.owner;
    for (const { queue, assignment, current } of orphans.filter(shouldRecreate)) {
      assignments.proposeAssignment(
        queue.definition.id,
        createUncleanAssignment(assignment, self),
        current.revision,
        (isApplied) => {
          this.isSweepScheduled ||= !isApplied;
        },
      );
    }
    const queuesToDelete = orphans.filter((clusterQueue) => !shouldRecreate(clusterQueue));
    if (queuesToDelete.length === 0) return;
    await this.broker.removeQueues(() =>
      queuesToDelete.flatMap(({ queue }) => (queue.isDeleted ? [] : (queue.vhost.queues.get(queue.publicName) ?? []))),
    );
  }

  /** `ScopedSync` deletes the queues that have a local assignment. A transient replica's id is `node/run`. */
  private isOrphan({ id, assignment: { transient, inSync } }: ClusterQueue): boolean {
    const { context } = this.host;
    if (!transient || context.assignments.isLocal(id)) return false;
    return !inSync.some((replicaId) =>
      mayBeRunning(context, getReplicaNode(replicaId), replicaId.slice(getReplicaNode(replicaId).length + 1)),
    );
  }
}
