import type { PlannedMove, RebalanceOptions, RebalanceStatus } from './status-types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { filterYielding, forEachYielding, mapYielding } from '../../runtime/time-slicing.ts';
import { formatCount } from '../../support/pluralize.ts';
import { getConnectedNode } from '../context.ts';
import { NodeUnreachableError } from '../transport/rpc.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { findReplicaId, getReplicaNode } from '../replication/assignment.ts';
import { requireWritableEtcd } from '../etcd/write-probe.ts';
import type { LeadershipTransfers } from './leadership-transfers.ts';
import type { MoveTargetCheck } from './move-target-check.ts';
import { type NodeZones, planLeaderMoves, planReplicaMoves, type QueueLayout } from '../placement/rebalance-plan.ts';
import { isListed, isRunning } from './status.ts';

const DEFAULT_CONCURRENCY = 4;
const LEADER_BATCH_SIZE = 50;
/** How often a replica move checks for a cancellation or a failure, when no assignment changes. */
const POLL_INTERVAL_MS = 200;

const haveSameNodes = (a: string[], b: string[]): boolean =>
  a.length === b.length && a.every((node) => b.includes(node));

function getNodeZones({ context }: ClusterQueueManager): NodeZones {
  const running = [...context.members.all].filter(([node]) => isRunning(context, node));
  return new Map(running.map(([node, { zone }]) => [node, zone]));
}

/**
 * Returns the queues that are not bound to one process, in groups that are balanced separately, so that internal queues
 * do not skew the counts that operators see.
 */
async function getLayoutGroups(host: ClusterQueueManager): Promise<QueueLayout[][]> {
  const shared = await filterYielding(
    host.queues.values(),
    ({ assignment, isDown }) => !isDown && (!assignment.transient || assignment.copies.length > 1),
  );
  const groups: QueueLayout[][] = [[], []];
  await forEachYielding(shared, (queue) => {
    const { leader, inSync } = queue.assignment;
    const isPinned = queue.health !== 'healthy' || host.placement.hasFixedNodes(queue.queue);
    groups[isListed(queue) ? 0 : 1].push({ id: queue.id, leader, replicas: inSync.map(getReplicaNode), isPinned });
  });
  return groups;
}

/** Returns the moves that a rebalance would make now, by queue id. */
export async function planRebalance(
  host: ClusterQueueManager,
  leadersOnly: boolean,
): Promise<Map<string, PlannedMove>> {
  const zones = getNodeZones(host);
  const moves = new Map<string, PlannedMove>();
  for (const layouts of await getLayoutGroups(host)) {
    const targets = leadersOnly ? new Map<string, string[]>() : await planReplicaMoves(layouts, zones);
    const planned = await mapYielding(layouts, (layout) => ({
      ...layout,
      replicas: targets.get(layout.id) ?? layout.replicas,
    }));
    const leaders = await planLeaderMoves(planned, zones);
    await forEachYielding(layouts, ({ id, leader, replicas }) => {
      const definition = host.queues.get(id)?.queue.definition;
      if (!definition || !(targets.has(id) || leaders.has(id))) return;
      const to = { leader: leaders.get(id) ?? leader, replicas: targets.get(id) ?? replicas };
      const { vhost, name, hidden } = definition;
      moves.set(id, { vhost, queue: name, hidden, from: { leader, replicas }, to });
    });
  }
  return moves;
}

/** One rebalance, on the node that coordinates it: first the replicas, then the leaders. */
export class RebalanceJob {
  readonly status: RebalanceStatus;
  /** The replica moves in progress, by queue id. */
  readonly targets = new Map<string, string[]>();
  private readonly host: ClusterQueueManager;
  private readonly leadershipTransfers: LeadershipTransfers;
  private readonly checkMoveTarget: MoveTargetCheck;
  private readonly publishState: () => void;

  constructor(
    host: ClusterQueueManager,
    leadershipTransfers: LeadershipTransfers,
    checkMoveTarget: MoveTargetCheck,
    publishState: () => void,
  ) {
    this.host = host;
    this.leadershipTransfers = leadershipTransfers;
    this.checkMoveTarget = checkMoveTarget;
    this.publishState = publishState;
    this.status = {
      state: 'running',
      node: host.context.self.node,
      started_at: Date.now(),
      replicas_planned: 0,
      replicas_moved: 0,
      leaders_planned: 0,
      moved: 0,
    };
  }

  get isRunning(): boolean {
    return this.status.state === 'running';
  }

  async run({ leaders_only: leadersOnly = false, concurrency = DEFAULT_CONCURRENCY }: RebalanceOptions): Promise<void> {
    const moves = [...(await planRebalance(this.host, leadersOnly))];
    const replicaMoves = moves.filter(([, { from, to }]) => !haveSameNodes(from.replicas, to.replicas));
    this.status.replicas_planned = replicaMoves.length;
    this.status.leaders_planned = moves.filter(([, { from, to }]) => from.leader !== to.leader).length;
    this.publishState();
    const remaining = replicaMoves.values();
    const runWorker = async (): Promise<void> => {
      for (const [id, { to }] of remaining) if (this.isRunning) await this.moveReplicas(id, to.replicas);
    };
    await Promise.all(Array.from({ length: concurrency }, runWorker));
    await this.moveLeaders();
  }

  /** Withdraws the moves in progress. Only the first call has an effect. */
  finish(state: Exclude<RebalanceStatus['state'], 'running'>, error?: string): void {
    if (!this.isRunning) return;
    Object.assign(this.status, { state, error });
    this.targets.clear();
    this.publishState();
  }

  /** The queue's leader makes the move, and drops a replica only once all those of `target` are in sync. */
  private async moveReplicas(id: string, target: string[]): Promise<void> {
    const { context, queues, placement, reassigned } = this.host;
    const queue = queues.get(id);
    const isSettled = (): boolean => {
      if (!queue || queue.queue.isDeleted) return true;
      // A policy or a drain may override `target` meanwhile.
      const { copies } = placement.getDesiredPlacement(queue.queue, queue.assignment);
      return (
        haveSameNodes(copies, queue.assignment.copies) &&
        haveSameNodes(copies, queue.assignment.inSync.map(getReplicaNode))
      );
    };
    this.targets.set(id, target);
    this.publishState();
    while (this.isRunning && !(await reassigned.waitUntil(isSettled, POLL_INTERVAL_MS))) {
      context.keyspace.client.requireReachable();
      const { leader, inSync } = queue!.assignment;
      const unreachable = [leader, ...target].find((node) => !getConnectedNode(context, node));
      if (unreachable !== undefined) throw new NodeUnreachableError(unreachable);
      for (const node of target) if (!findReplicaId(node, inSync)) await this.checkMoveTarget(node, leader);
    }
    if (!this.targets.delete(id)) return;
    if (queue && haveSameNodes(target, queue.assignment.copies)) this.status.replicas_moved++;
    else this.status.replicas_planned--;
    this.publishState();
  }

  /** Plans again, since a leader whose replica has moved chose its own successor. */
  private async moveLeaders(): Promise<void> {
    const { host, status } = this;
    if (!this.isRunning) return;
    const moves = [...(await planRebalance(host, true))].flatMap(([id, { to }]): [ClusterQueue, string][] =>
      host.queues.has(id) ? [[host.queues.get(id)!, to.leader]] : [],
    );
    status.leaders_planned = moves.length;
    for (let start = 0; start < moves.length && this.isRunning; start += LEADER_BATCH_SIZE) {
      const batch = moves.slice(start, start + LEADER_BATCH_SIZE);
      status.moved += await this.leadershipTransfers.moveLeaders(new Map(batch));
      status.leaders_planned -= batch.filter(
        ([{ queue, assignment }, to]) => queue.isDeleted && assignment.leader !== to,
      ).length;
      this.publishState();
    }
    const failedCount = status.leaders_planned - status.moved;
    if (failedCount <= 0 || !this.isRunning) return;
    await requireWritableEtcd(host.context);
    throw new AmqpError(
      'RESOURCE_ERROR',
      `${formatCount(failedCount, 'leader')} did not move, as the new leader was not in sync`,
    );
  }
}
