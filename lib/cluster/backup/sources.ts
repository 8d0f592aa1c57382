import type { ReplicaReport } from './node-snapshots.ts';

/** By node, its replicas by queue id. */
export type ReportsByNode = ReadonlyMap<string, ReadonlyMap<string, ReplicaReport>>;

/**
 * The nodes whose snapshots have every confirmed message of the queue. Only the leader of the latest epoch knows
 * which replicas those are, so without its report there are none. `knownEpoch` is the coordinator's, and exposes
 * a deposed leader that has not learnt of its successor.
 */
export function findCompleteReplicas(queueId: string, knownEpoch: number, reports: ReportsByNode): string[] {
  const replicas = [...reports].flatMap(([node, byId]) => (byId.has(queueId) ? [{ node, ...byId.get(queueId)! }] : []));
  const latestEpoch = Math.max(knownEpoch, ...replicas.map(({ epoch }) => epoch));
  const inSync = replicas.find((replica) => replica.epoch === latestEpoch && replica.inSync)?.inSync ?? [];
  return replicas
    .filter(({ replicaId }) => replicaId !== undefined && inSync.includes(replicaId))
    .map(({ node }) => node);
}

/**
 * Chooses few nodes that between them have all queues, since each node's snapshot is transferred whole. Returns
 * the ids to take from each, largest first. `candidates` has at least one of `nodes` for each queue id.
 */
export function chooseSources(candidates: ReadonlyMap<string, string[]>, nodes: string[]): Map<string, string[]> {
  const sources = new Map<string, string[]>();
  for (let remainingIds = [...candidates.keys()]; remainingIds.length > 0 || sources.size === 0;) {
    const best = nodes
      .map((node) => ({ node, ids: remainingIds.filter((id) => candidates.get(id)!.includes(node)) }))
      .reduce((largest, source) => (source.ids.length > largest.ids.length ? source : largest));
    sources.set(best.node, best.ids);
    remainingIds = remainingIds.filter((id) => !candidates.get(id)!.includes(best.node));
  }
  return sources;
}
