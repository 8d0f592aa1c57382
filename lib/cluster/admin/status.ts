import type { ClusterNodeInfo, ClusterQueueInfo, ClusterStatus } from './status-types.ts';
import { type ClusterContext, getConnectedNode } from '../context.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';

/** Whether the node is linked, and is neither draining nor stopping. */
export const isRunning = (context: ClusterContext, node: string): boolean =>
  getConnectedNode(context, node) !== undefined && context.members.getLeavingState(node) === undefined;

/** Internal queues are omitted unless they are partitions or are unhealthy. */
export function isListed({ queue, health }: ClusterQueue): boolean {
  const { hidden } = queue.definition;
  return !hidden || hidden.partition !== undefined || health !== 'healthy';
}

export const getListedQueues = ({ queues }: ClusterQueueManager): ClusterQueue[] =>
  [...queues.values()].filter(isListed);

/** A queue whose policy names a node that is not a member lacks a replica that the policy requires. */
export function getQueueState({ health }: ClusterQueue, unknownNodes: string[]): ClusterQueueInfo['state'] {
  return health === 'healthy' && unknownNodes.length > 0 ? 'degraded' : health;
}

function describeNode(context: ClusterContext, name: string): ClusterNodeInfo {
  const { members, peers } = context;
  const { address, zone } = members.all.get(name)!;
  const offlineState = members.online.has(name) ? 'unreachable' : 'down';
  const state = !getConnectedNode(context, name)
    ? offlineState
    : members.getLeavingState(name)
      ? 'draining'
      : 'running';
  return { name, address, zone, state, link_error: peers.getIncompatibility(name), leaders: 0, mirrors: 0 };
}

/** Returns the cluster's status from this node's local state, without an RPC. */
export function getClusterStatus(host: ClusterQueueManager): ClusterStatus {
  const { self, keyspace, members, etcdMonitor } = host.context;
  const nodes = new Map(members.names.map((name) => [name, describeNode(host.context, name)]));
  const totals = { healthy: 0, degraded: 0, waiting: 0, down: 0 };
  const allUnknownNodes = new Set<string>();
  for (const queue of getListedQueues(host)) {
    const { leader, copies } = queue.assignment;
    const unknownNodes = host.placement.findUnknownNodes(queue.queue);
    totals[getQueueState(queue, unknownNodes)]++;
    for (const name of unknownNodes) allUnknownNodes.add(name);
    for (const name of copies) {
      const node = nodes.get(name);
      if (node) node[name === leader ? 'leaders' : 'mirrors']++;
    }
  }
  const etcdStorage = etcdMonitor.getStatus();
  const problems = [
    ...etcdStorage.problems,
    ...nodes
      .values()
      .flatMap(({ name, link_error: error }) => (error ? [`cannot link to node '${name}': ${error}`] : [])),
    ...allUnknownNodes.values().map((name) => `a policy with ha-mode: nodes names '${name}', which is not a member`),
  ];
  return {
    node: self.node,
    etcd: keyspace.client.unavailableReason ? 'unreachable' : 'reachable',
    etcd_storage: etcdStorage,
    quarantined_queues: host.quarantine.records.size,
    problems,
    nodes: [...nodes.values()],
    queue_totals: totals,
    promotions: host.leaderChanges.latest,
  };
}
