import type { Cluster } from '../../support/cluster.ts';
import { waitUntil } from '../../support/wait-until.ts';

/** Sets a policy that restricts the replicas of `queue` to `nodes`. */
export function pinReplicas(cluster: Cluster, queue: string, nodes: string[]) {
  const definition = { 'ha-mode': 'nodes', 'ha-params': nodes };
  return cluster.running[0].api('PUT', `policies/%2F/${queue}`, { pattern: `^${queue}$`, definition });
}

export async function transferLeadership(cluster: Cluster, node: string, queues: string[]) {
  await cluster.waitUntilHealthy();
  for (const queue of queues) await cluster.node(node).api('POST', `cluster/queues/%2F/${queue}/promote`, { node });
  const hasObservedLeader = async (observer) => (await cluster.describe(queues.at(-1)!, observer)).leader === node;
  for (const observer of cluster.running) await waitUntil(() => hasObservedLeader(observer));
}
