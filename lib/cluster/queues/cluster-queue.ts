import type { Message } from '../../message/message.ts';
import type { DeletionConditions } from '../../broker/cluster-coordinator.ts';
import {
  type Consumer,
  createEmptyStats,
  type OperationInput,
  type OperationName,
  type OperationOutput,
  type QueueEngine,
  type QueueStats,
} from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { ClusterQueueInfo } from '../admin/status-types.ts';
import { ClusterTransaction } from '../transactions/cluster-transaction.ts';
import { getConnectedNode } from '../context.ts';
import type { Link } from '../transport/link.ts';
import { type Assignment, getReplicaNode, type VersionedAssignment } from '../replication/assignment.ts';
import { OffsetTrackingConsumer } from './offset-tracking-consumer.ts';
import { ReplicaController } from './replica-controller.ts';
import type { ClusterQueueManager } from './cluster-queue-manager.ts';
import { LeaderResolver } from './leader-resolver.ts';

const NO_STATS = createEmptyStats();

/** A queue on this node: its assignment, its local replica if any, and the engine that the node's clients use. */
export class ClusterQueue implements QueueEngine {
  readonly id: string;
  readonly queue: Queue;
  current: VersionedAssignment;
  replicaController: ReplicaController | undefined = undefined;
  phase: 'loading' | 'serving' | 'stopped' = 'loading';
  readonly leaderResolver: LeaderResolver;
  private readonly queueManager: ClusterQueueManager;
  private cachedStats = NO_STATS;
  /** Whether a conditional deletion has begun in this epoch. */
  private isClosing = false;

  constructor(queue: Queue, queueManager: ClusterQueueManager, current: VersionedAssignment) {
    this.id = queue.definition.id;
    this.queue = queue;
    this.queueManager = queueManager;
    this.current = current;
    this.leaderResolver = new LeaderResolver(this, queueManager.context);
  }

  get assignment(): Assignment {
    return this.current.assignment;
  }

  get isDown(): boolean {
    const { leader, run } = this.assignment;
    const connected = getConnectedNode(this.queueManager.context, leader);
    return connected ? connected.run !== run : !this.findRelay();
  }

  get health(): ClusterQueueInfo['state'] {
    const { inSync, copies: replicaNodes, minInSync } = this.assignment;
    const { context, replicaManager } = this.queueManager;
    const reachableCount = inSync
      .map(getReplicaNode)
      .filter((node) => getConnectedNode(context, node) ?? replicaManager.connectivity.findRelay(node)).length;
    if (this.isDown) return 'down';
    return reachableCount < minInSync ? 'waiting' : reachableCount < replicaNodes.length ? 'degraded' : 'healthy';
  }

  /** Whether this node serves the queue and has its only replica. */
  get isLocalOnly(): boolean {
    return this.replicaController?.leader?.hasEnded === false && this.assignment.copies.length === 1;
  }

  /** Returns the link to a node that reaches the leader, if this node does not. */
  findRelay(): Link | undefined {
    const { leader, run } = this.assignment;
    return this.queueManager.replicaManager.connectivity.findRelay(leader, run);
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    if (tracker instanceof ClusterTransaction) tracker.add(this, message);
    else this.leaderResolver.publish(message, tracker);
  }

  async consume(consumer: Consumer): Promise<void> {
    const { leaderResolver } = this;
    const { consumers } = leaderResolver;
    const tracksOwnOffset = this.queue.definition.type === 'stream' && !('x-group' in consumer.arguments);
    consumers.add(consumer, tracksOwnOffset ? new OffsetTrackingConsumer(consumer) : consumer);
    try {
      await leaderResolver.callLeader((leader) =>
        consumers.subscribeToLeader(consumer, leader, leaderResolver.leaderEpoch),
      );
    } catch (error) {
      consumers.remove(consumer);
      throw error;
    }
  }

  async cancel(consumer: Consumer): Promise<void> {
    const { consumers, leader } = this.leaderResolver;
    const delegate = consumers.getDelegate(consumer);
    consumers.remove(consumer);
    await leader?.cancel(delegate);
  }

  wake(consumer: Consumer): void {
    const { consumers, leader } = this.leaderResolver;
    leader?.wake(consumers.getDelegate(consumer));
  }

  isInactive(consumer: Consumer): boolean | Promise<boolean> {
    const { settings, definition } = this.queue;
    const { consumers, leader } = this.leaderResolver;
    if (!settings['single-active-consumer'] && !definition.hidden) return false;
    return leader?.isInactive?.(consumers.getDelegate(consumer)) ?? false;
  }

  /** Prepares for a conditional deletion. Returns whether this node leads the queue and has closed it. */
  close(conditions: DeletionConditions): boolean {
    this.isClosing = true;
    return this.replicaController?.close(conditions) ?? false;
  }

  get(consumer: Consumer): Promise<boolean> {
    return this.leaderResolver.callLeader((leader) => leader.get(consumer));
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    return this.leaderResolver.callLeader((leader) => leader.runOperation(name, input));
  }

  getStats(): QueueStats {
    return this.replicaController?.leader?.engine.getStats() ?? this.cachedStats;
  }

  reconfigure(): void {
    const leader = this.replicaController?.leader;
    if (this.phase === 'loading') this.phase = 'serving';
    if (leader && !leader.hasEnded) leader.engine.reconfigure();
    this.reconcile();
  }

  stop(reason: 'deleted' | 'stopped'): void {
    this.phase = 'stopped';
    this.replicaController?.stop(reason);
    // A publish that would have prevented the deletion must not be confirmed.
    this.leaderResolver.stop(this.isClosing ? 'stopped' : reason);
    if (reason === 'deleted') this.leaderResolver.consumers.cancelAll();
  }

  update(next: VersionedAssignment): void {
    if (next.revision <= this.current.revision) return;
    this.queueManager.leaderChanges.recordChange(this.queue, this.assignment, next.assignment);
    this.queueManager.reassigned.notifyAll();
    this.isClosing &&= next.assignment.epoch === this.assignment.epoch;
    this.current = next;
    this.replicaController?.replica.update(next);
    if (!this.replicaController) this.reconcile();
    else this.leaderResolver.refreshLeader();
  }

  /** Call when membership or connectivity has changed. */
  reconcile(): void {
    const { queue, queueManager } = this;
    const { self, store } = queueManager.context;
    if (this.phase !== 'serving') return;
    if (this.assignment.copies.includes(self.node) || store.queues.has(this.id)) {
      this.replicaController ??= new ReplicaController(queue, queueManager, this.current, () =>
        this.handleReplicaChange(),
      );
    }
    this.replicaController?.reconcile();
    this.leaderResolver.refreshLeader();
  }

  cacheStats(stats: QueueStats): void {
    this.cachedStats = stats;
  }

  /** A follower may receive a new assignment from the new leader before it does from etcd. */
  private handleReplicaChange(): void {
    this.queueManager.context.assignments.applyUpdate(this.id, this.replicaController!.replica.current);
    this.leaderResolver.refreshLeader();
  }
}
