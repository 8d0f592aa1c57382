import { crc32 } from 'node:zlib';
import type { QueueDefinition } from '../../broker/definitions/types.ts';
import { isDurableQueue } from '../../broker/queue.ts';
import type { QueueSettings } from '../../broker/policies/queue-settings.ts';
import { computeRendezvousScore } from '../../support/rendezvous.ts';
import { type ClusterContext, getConnectedNode } from '../context.ts';
import { type Assignment, getReplicaId, findReplicaId } from '../replication/assignment.ts';
import type { DesiredPlacement } from '../replication/ports.ts';

const DEFAULT_REPLICA_COUNT = 3;

type Placeable = { definition: QueueDefinition; settings: QueueSettings };

/** Orders by the first key that differs. */
function sortBy(nodes: string[], getSortKeys: (node: string) => (number | boolean)[]): string[] {
  const keyed = nodes.map((node) => ({ node, keys: getSortKeys(node).map(Number) }));
  keyed.sort((a, b) => a.keys.map((key, index) => key - b.keys[index]).find((difference) => difference !== 0) ?? 0);
  return keyed.map(({ node }) => node);
}

const computeAffinity = (id: string, node: string): number => computeRendezvousScore(crc32(id), crc32(node));

/**
 * Policies set a group size only on quorum queues and streams. With both the policy key and the argument, the larger
 * applies.
 */
function getGroupSize({ settings }: Placeable): number | undefined {
  const targetSize = Math.max(settings['target-group-size'] ?? 0, settings['quorum-target-group-size'] ?? 0);
  return targetSize || (settings['quorum-initial-group-size'] ?? settings['initial-cluster-size']);
}

const getDefaultReplicaCount = ({ definition }: Placeable): number => (definition.durable ? DEFAULT_REPLICA_COUNT : 1);

function getRequestedReplicaCount(queue: Placeable): number {
  const { settings } = queue;
  const { 'ha-mode': mode, 'ha-params': params } = settings;
  const groupSize = getGroupSize(queue);
  if (groupSize !== undefined) return groupSize;
  if (mode === undefined) return getDefaultReplicaCount(queue);
  return mode === 'exactly' && typeof params === 'number' ? params : Infinity;
}

/** The names in the queue's `ha-mode: nodes` policy, if one applies. */
function getPolicyNodes({ definition, settings }: Placeable): string[] | undefined {
  const { 'ha-mode': mode, 'ha-params': params } = settings;
  return mode === 'nodes' && Array.isArray(params) && definition.owner === undefined ? params : undefined;
}

/** Chooses the nodes for each queue. */
export class Placement {
  /** By queue id, the nodes to which a rebalance is moving the replicas. */
  moveTargets: ReadonlyMap<string, string[]> = new Map();
  private readonly context: ClusterContext;
  /** The `ha-params` of the policies whose unknown names have been logged. */
  private readonly loggedPolicyNodes = new WeakSet<string[]>();

  constructor(context: ClusterContext) {
    this.context = context;
  }

  /** Returns the desired replicas of `queue`, preferring the nodes that have one now. */
  getDesiredPlacement(
    queue: Placeable,
    { leader, copies, inSync }: Pick<Assignment, 'leader' | 'copies' | 'inSync'>,
  ): DesiredPlacement {
    const { members } = this.context;
    const retained = this.getRetainedNodes(queue, copies);
    const target = retained ?? this.moveTargets.get(queue.definition.id);
    const getEligibility = (node: string): boolean[] => [
      members.isOfflineTooLong(node),
      members.getLeavingState(node) === 'draining',
      target?.includes(node) === false,
      !copies.includes(node) && !getConnectedNode(this.context, node),
    ];
    const preferred = sortBy(this.getAllowedNodes(queue, leader), (node) => [
      ...getEligibility(node),
      node !== leader,
      !copies.includes(node),
      findReplicaId(node, inSync) === undefined,
      -computeAffinity(queue.definition.id, node),
    ]);
    const replicaCount = retained
      ? Math.max(retained.length, getDefaultReplicaCount(queue))
      : getRequestedReplicaCount(queue);
    const getZoneKeys = (node: string) => [...getEligibility(node), this.getIndexInZone(node, preferred)];
    const chosen = preferred.length > replicaCount ? sortBy(preferred, getZoneKeys).slice(0, replicaCount) : preferred;
    const requestedMinInSync = queue.settings['ha-min-in-sync'];
    // A group size means a majority, as on RabbitMQ, so that a group of two never confirms on one disk.
    const isMajority = getGroupSize(queue) !== undefined;
    const defaultMinInSync = isMajority ? Math.floor(chosen.length / 2) + 1 : Math.ceil(chosen.length / 2);
    return {
      copies: chosen,
      minInSync: Math.min(requestedMinInSync ?? defaultMinInSync, chosen.length),
      isStrict: requestedMinInSync !== undefined,
    };
  }

  /** Whether a policy names the queue's nodes. */
  hasFixedNodes(queue: Placeable): boolean {
    return getPolicyNodes(queue) !== undefined;
  }

  /** The names in the queue's `ha-mode: nodes` policy that are not members. */
  findUnknownNodes(queue: Placeable): string[] {
    return getPolicyNodes(queue)?.filter((name) => !this.context.members.all.has(name)) ?? [];
  }

  /**
   * Orders `nodes` identically on every node and differently for each queue `id`, which spreads a failed node's load.
   */
  rankNodes(id: string, nodes: string[]): string[] {
    return sortBy(nodes, (node) => [
      this.context.members.getLeavingState(node) !== undefined,
      -computeAffinity(id, node),
    ]);
  }

  /**
   * Returns a function that creates the initial assignments of one transaction's queues. Empty replicas are in sync.
   */
  createInitialAssigner(): (queue: Placeable) => Assignment {
    const counts = new Map<string, number>();
    return (queue) => {
      const transient = !isDurableQueue(queue.definition) || undefined;
      const leader = this.chooseInitialLeader(queue, counts);
      const { copies, minInSync } = this.getDesiredPlacement(queue, { leader, copies: [], inSync: [] });
      const nodes = [...new Set([leader, ...copies])];
      const connectedNodes = nodes.flatMap((node) => getConnectedNode(this.context, node) ?? []);
      const inSync = connectedNodes.map((node) => getReplicaId(node, transient));
      counts.set(leader, (counts.get(leader) ?? 0) + 1);
      return { leader, run: connectedNodes[0].run, epoch: 1, copies: nodes, inSync, minInSync, transient };
    };
  }

  private chooseInitialLeader(queue: Placeable, newLeaderCounts: Map<string, number>): string {
    const { self, members, assignments } = this.context;
    // A non-durable queue with one replica is placed on the node of the client that declares it.
    const prefersLocalNode =
      !queue.definition.durable && !queue.definition.hidden && getRequestedReplicaCount(queue) === 1;
    const connectedNodes = this.getAllowedNodes(queue, self.node).filter((node) =>
      getConnectedNode(this.context, node),
    );
    const [leader = self.node] = sortBy(connectedNodes, (node) => [
      members.getLeavingState(node) !== undefined,
      getPolicyNodes(queue)?.includes(node) === false,
      prefersLocalNode && node !== self.node,
      newLeaderCounts.get(node) ?? 0,
      assignments.getLeaderCount(node),
      node !== self.node,
    ]);
    return leader;
  }

  private getAllowedNodes(queue: Placeable, leader: string): string[] {
    const { names } = this.context.members;
    if (queue.definition.owner !== undefined || names.length === 0) return [leader];
    const policyNodes = getPolicyNodes(queue);
    if (!policyNodes || this.findUnknownNodes(queue).length > 0) return names;
    return names.filter((name) => policyNodes.includes(name));
  }

  /**
   * If the queue's policy names an unknown node, which may be a misspelling, returns the members that it names
   * together with the nodes that have a usable replica now, so that the policy removes none.
   */
  private getRetainedNodes(queue: Placeable, copies: string[]): string[] | undefined {
    const { members, log } = this.context;
    const unknownNodes = this.findUnknownNodes(queue);
    if (unknownNodes.length === 0) return undefined;
    const policyNodes = getPolicyNodes(queue)!;
    if (!this.loggedPolicyNodes.has(policyNodes)) {
      this.loggedPolicyNodes.add(policyNodes);
      const { vhost, name } = queue.definition;
      log.warn(
        { vhost, queue: name, unknownNodes },
        'ha-params names nodes that are not members; the queues of that policy keep their replicas',
      );
    }
    const isUsable = (node: string): boolean =>
      !members.isOfflineTooLong(node) && members.getLeavingState(node) !== 'draining';
    return members.names.filter((node) => (policyNodes.includes(node) || copies.includes(node)) && isUsable(node));
  }

  /** How many nodes before `node` in `nodes` are in its zone. A node without a zone shares none. */
  private getIndexInZone(node: string, nodes: string[]): number {
    const getZone = (name: string): string | undefined => this.context.members.all.get(name)?.zone;
    const zone = getZone(node);
    return zone === undefined ? 0 : nodes.filter((other) => getZone(other) === zone).indexOf(node);
  }
}
