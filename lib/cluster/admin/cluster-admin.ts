import type {
  ClusterControl,
  ClusterQueueInfo,
  ClusterStatus,
  PlannedMove,
  PromotionBody,
  RebalanceOptions,
  RebalanceStatus,
} from './status-types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { type ClusterContext, getConnectedNode } from '../context.ts';
import { defineRpc, type Rpc, NodeUnreachableError } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { createUncleanAssignment } from '../replication/assignment.ts';
import { GENERATIONS_PREFIX, MEMBER_PREFIX, ONLINE_PREFIX } from '../etcd/keys.ts';
import type { Registration } from '../membership/registration.ts';
import { createUnknownOutcomeError, requireWritableEtcd } from '../etcd/write-probe.ts';
import { LeadershipTransfers } from './leadership-transfers.ts';
import { planRebalance } from './rebalance-job.ts';
import { Rebalancer } from './rebalancer.ts';
import type { StatsCollector } from './stats-collector.ts';
import { isRunning, getClusterStatus } from './status.ts';

/** The maximum time that a command waits for the etcd watch to report its own change. */
const PROPAGATION_TIMEOUT_MS = 5000;

const createPreconditionError = (detail: string): AmqpError => new AmqpError('PRECONDITION_FAILED', detail);

/** Cluster status and administrative operations, available on every node. */
export class ClusterAdmin implements ClusterControl {
  private readonly host: ClusterQueueManager;
  private readonly context: ClusterContext;
  private readonly statsCollector: StatsCollector;
  private readonly registration: Registration;
  /** Resolves to the number of queues that the node still leads. */
  private readonly requestDrain: Rpc<boolean, number>;
  private readonly leadershipTransfers: LeadershipTransfers;
  private readonly rebalancer: Rebalancer;

  constructor(host: ClusterQueueManager, statsCollector: StatsCollector, registration: Registration) {
    const { self, peers, assignments } = host.context;
    this.host = host;
    this.context = host.context;
    this.statsCollector = statsCollector;
    this.registration = registration;
    this.requestDrain = defineRpc(peers, 'drain', async (isDraining: boolean) => {
      await requireWritableEtcd(this.context);
      await this.setLeavingState(isDraining ? 'draining' : undefined);
      return assignments.getLeaderCount(self.node);
    });
    this.leadershipTransfers = new LeadershipTransfers(host);
    this.rebalancer = new Rebalancer(host, this.leadershipTransfers);
  }

  getStatus(): ClusterStatus {
    return { ...getClusterStatus(this.host), rebalance: this.rebalancer.status };
  }

  listQueues(): Promise<ClusterQueueInfo[]> {
    return this.statsCollector.describeQueues();
  }

  async drainNode(node: string, draining: boolean): Promise<void> {
    const { members, assignments } = this.context;
    this.requireMember(node);
    if (draining && !members.names.some((other) => other !== node && isRunning(this.context, other))) {
      throw createPreconditionError(`no other node is running to take over from '${node}'`);
    }
    const remainingLeaderCount = await this.requestDrain(node, draining);
    await members.changed.waitUntil(
      () => (members.getLeavingState(node) !== undefined) === draining,
      PROPAGATION_TIMEOUT_MS,
    );
    if (draining)
      await this.host.reassigned.waitUntil(
        () => assignments.getLeaderCount(node) <= remainingLeaderCount,
        PROPAGATION_TIMEOUT_MS,
      );
  }

  async planRebalance({ leaders_only: leadersOnly = false }: RebalanceOptions): Promise<PlannedMove[]> {
    return [...(await planRebalance(this.host, leadersOnly)).values()];
  }

  async rebalance(options: RebalanceOptions): Promise<RebalanceStatus> {
    const status = await this.rebalancer.start(options);
    if (status.state !== 'failed') return status;
    throw new AmqpError('RESOURCE_ERROR', `the rebalance failed: ${status.error}`);
  }

  cancelRebalance(): Promise<void> {
    return this.rebalancer.cancel();
  }

  async forgetNode(node: string): Promise<void> {
    const { keyspace, members } = this.context;
    this.requireMember(node);
    const swap = {
      key: ONLINE_PREFIX + node,
      revision: 0,
      writes: [{ key: MEMBER_PREFIX + node }, { key: GENERATIONS_PREFIX + node }],
    };
    const stillRunning = createPreconditionError(`node '${node}' is running, or was a few seconds ago; stop it first`);
    if (getConnectedNode(this.context, node)) throw stillRunning;
    await requireWritableEtcd(this.context);
    const { isDone } = await keyspace.compareAndSwap(swap).catch(() => {
      throw createUnknownOutcomeError(`the removal of node '${node}'`);
    });
    if (!isDone) throw stillRunning;
    await members.changed.waitUntil(() => !members.all.has(node), PROPAGATION_TIMEOUT_MS);
  }

  async promoteReplica(vhost: string, name: string, { node, accept_loss: acceptsLoss }: PromotionBody): Promise<void> {
    const { assignments, log } = this.context;
    const clusterQueue = this.host.queues
      .values()
      .find(({ queue }) => queue.vhost.name === vhost && queue.name === name);
    if (!clusterQueue) throw new AmqpError('NOT_FOUND', `no queue '${name}' in vhost '${vhost}'`);
    this.requireMember(node);
    const { assignment, current, queue } = clusterQueue;
    const successor = getConnectedNode(this.context, node);
    if (!successor) throw new NodeUnreachableError(node);
    if (queue.definition.owner !== undefined)
      throw createPreconditionError(`${queue.resourceDescription} is exclusive, and stays with its client`);
    if (!clusterQueue.isDown) {
      if (
        assignment.leader === node ||
        (await this.leadershipTransfers.moveLeaders(new Map([[clusterQueue, node]]))) === 1
      )
        return;
      throw createPreconditionError(
        `${queue.resourceDescription} has a leader, which transfers leadership only to an in-sync follower`,
      );
    }
    if (!acceptsLoss) {
      throw createPreconditionError(
        `${queue.resourceDescription} is down, and '${node}' may lack confirmed messages; start '${assignment.leader}', or accept the loss`,
      );
    }
    await requireWritableEtcd(this.context);
    const next = createUncleanAssignment(assignment, successor);
    const isApplied = await new Promise((resolve) =>
      assignments.proposeAssignment(clusterQueue.id, next, current.revision, resolve),
    );
    if (!isApplied && clusterQueue.current === current) throw createUnknownOutcomeError('the promotion');
    if (!isApplied)
      throw new AmqpError(
        'RESOURCE_ERROR',
        `cannot promote '${node}' for ${queue.resourceDescription}: its assignment changed after revision ${current.revision}; retry`,
      );
    log.warn({ vhost, queue: name, node }, 'an operator has promoted a replica that may lack messages');
  }

  /** Publishes `leaving` to etcd, and waits, with a timeout, for the leadership transfers that can start now. */
  async setLeavingState(leaving: 'draining' | 'stopping' | undefined): Promise<void> {
    const { self, members } = this.context;
    await this.registration.announceLeaving(leaving);
    await members.changed.waitUntil(() => members.getLeavingState(self.node) === leaving, PROPAGATION_TIMEOUT_MS);
    await this.host.reconcileAll();
    await this.leadershipTransfers.waitForTransfers([...this.host.queues.values()]);
    if (leaving === 'stopping') await this.host.leaderChanges.save();
  }

  private requireMember(node: string): void {
    if (!this.context.members.all.has(node)) throw new AmqpError('NOT_FOUND', `no node '${node}' in this cluster`);
  }
}
