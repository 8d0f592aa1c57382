import { setTimeout as sleep } from 'node:timers/promises';
import { requireDeletable } from '../../broker/definitions/queue-changes.ts';
import type { DeletionConditions } from '../../broker/cluster-coordinator.ts';
import type { Queue } from '../../broker/queue.ts';
import { createLocalEngine } from '../../engines/engine-factory.ts';
import { TransactionCoordinator } from '../transactions/transaction-coordinator.ts';
import type { VersionedAssignment } from '../replication/assignment.ts';
import type { LeaderState } from '../replication/leader-state.ts';
import type { QueuePorts } from '../replication/ports.ts';
import { Replica } from '../replication/replica.ts';
import type { ClusterQueueManager } from './cluster-queue-manager.ts';
import { LocalLeader } from './local-leader.ts';

/** How long a closed queue waits to be deleted. It opens again with a new epoch, after which that deletion fails. */
const DELETION_TIMEOUT_MS = 2000;

export const getTermHistoryId = (queueId: string): string => `${queueId}/lineage`;

/** Runs the queue's engine while the local replica leads, and transfers leadership when it should not lead. */
export class ReplicaController {
  readonly replica: Replica;
  /** If `leader.hasEnded`, a leadership transfer is in progress. */
  leader: LocalLeader | undefined = undefined;
  private readonly queue: Queue;
  private readonly queueManager: ClusterQueueManager;
  private readonly onChange: () => void;
  private isServing = true;

  constructor(queue: Queue, queueManager: ClusterQueueManager, current: VersionedAssignment, onChange: () => void) {
    const { id, vhost } = queue.definition;
    const { context, replicaManager, placement } = queueManager;
    const stores = {
      messages: context.store.getOrCreateQueue(id),
      lineage: context.store.getOrCreateQueue(getTermHistoryId(id)),
    };
    const ports: QueuePorts = {
      send: (node, message, records) => replicaManager.send(id, node, message, records),
      propose: (next, expected, callback) =>
        context.assignments.proposeAssignment(id, next, expected.revision, callback),
      getDesiredPlacement: (assignment) => placement.getDesiredPlacement(queue, assignment),
      rankCandidates: (nodes) => placement.rankNodes(id, nodes),
      onChange: () => this.syncWithReplicaRole(),
    };
    stores.messages.label = stores.lineage.label = { vhost, name: queue.name };
    this.queue = queue;
    this.queueManager = queueManager;
    this.onChange = onChange;
    this.replica = new Replica(replicaManager, ports, stores, current);
    replicaManager.replicas.set(id, this.replica);
  }

  reconcile(): void {
    this.replica.reconcile();
    this.transferIfMisplaced();
  }

  /** Returns whether a leadership transfer to `successor` has begun. */
  transferLeadership(successor: string): boolean {
    const { leader } = this;
    const isPossible = leader?.leaderState.isrManager.getSuccessors().includes(successor) && !leader.hasEnded;
    if (!isPossible || this.queueManager.context.keyspace.client.unavailableReason) return false;
    this.stepDown(leader!, successor, 0);
    return true;
  }

  /** If this replica leads, checks `conditions` and stops accepting requests for this epoch. Returns whether it did. */
  close(conditions: DeletionConditions): boolean {
    const { leader } = this;
    if (!leader || leader.hasEnded) return false;
    requireDeletable(this.queue, conditions);
    this.stepDown(leader, this.queueManager.context.self.node, DELETION_TIMEOUT_MS);
    return true;
  }

  /** A stopping node continues as a follower until its links close. */
  stop(reason: 'deleted' | 'stopped'): void {
    this.isServing = false;
    if (reason === 'deleted') {
      this.replica.leaderState?.releaseWaiters(true);
      this.replica.stop();
      this.queueManager.replicaManager.replicas.delete(this.queue.definition.id);
    }
    this.leader?.end(reason);
  }

  private stepDown(leader: LocalLeader, successor: string, delayMs: number): void {
    const { replica } = this;
    void Promise.all([leader.drain(), sleep(delayMs, undefined, { ref: false })]).then(() => {
      if (replica.leaderState === leader.leaderState) replica.transferLeadership(successor);
    });
    this.onChange();
  }

  private startLeader(leaderState: LeaderState): LocalLeader {
    const { queue, queueManager } = this;
    const { store } = leaderState;
    const coordinator =
      queue.definition.type === 'prepared' ? new TransactionCoordinator(queueManager, store) : undefined;
    return new LocalLeader(createLocalEngine(queue, store), leaderState, coordinator);
  }

  private syncWithReplicaRole(): void {
    const { leaderState } = this.replica;
    if (!this.isServing) return;
    if (this.leader?.leaderState !== leaderState) {
      this.leader?.end('stopped');
      this.leader = leaderState && this.startLeader(leaderState);
      this.leader?.engine.reconfigure();
    }
    this.onChange();
    this.transferIfMisplaced();
  }

  private transferIfMisplaced(): void {
    const { leader, queue } = this;
    const { context, placement } = this.queueManager;
    const { self, members } = context;
    const successors =
      leader?.leaderState.isrManager.getSuccessors().filter((node) => !members.getLeavingState(node)) ?? [];
    if (successors.length === 0) return;
    const { copies: replicaNodes } = placement.getDesiredPlacement(queue, this.replica.assignment);
    if (replicaNodes.includes(self.node) && !members.getLeavingState(self.node)) return;
    const candidates = successors.filter((node) => replicaNodes.includes(node));
    if (candidates.length > 0) this.transferLeadership(placement.rankNodes(queue.definition.id, candidates)[0]);
  }
}
