import { setTimeout as sleep } from 'node:timers/promises';
import type { RunStats } from '../lib/cli/loadgen/run-stats.ts';
import { transferLeadership } from '../spec/cluster/support/placement.ts';
import { type Cluster, withCluster } from '../spec/support/cluster.ts';
import type { Case, Measurements } from './cases.ts';
import { measureSeconds, measureWithProbe } from './measurements.ts';
import { fillQueues, preparePublishing, setPolicy, waitUntil } from './workloads.ts';

const ALL_QUEUES = '.*';
const WARM_UP_MS = 1500;
/** Longer than it takes to notice a frozen node. */
const FAILOVER_WINDOW_MS = 4000;

function withNewCluster(
  size: number,
  measure: (cluster: Cluster, size: number) => Promise<Measurements>,
): Case['measure'] {
  return (caseSize) => withCluster((cluster) => measure(cluster, caseSize), { size });
}

const pinReplicas = (cluster: Cluster, nodes: string[]): Promise<unknown> =>
  setPolicy(cluster.nodes[0], ALL_QUEUES, { 'ha-mode': 'nodes', 'ha-params': nodes });

/** Replicates every queue, including `queue`, to every node. */
async function replicateToAllNodes(cluster: Cluster, queue: string): Promise<Measurements> {
  const { nodes } = cluster;
  // These also load the API's code, which is no part of the job.
  await cluster.waitUntilHealthy();
  await cluster.describe(queue);
  return measureWithProbe(nodes, async () => {
    await pinReplicas(cluster, [...cluster.byName.keys()]);
    await waitUntil(async () => (await cluster.describe(queue)).mirrors.length === nodes.length - 1);
    await waitUntil(async () => (await nodes[0].api('GET', 'cluster')).queue_totals.degraded === 0);
  });
}

const createReplicaSyncCase = (queues: number): Case => ({
  size: 4_000_000,
  unit: 'messages',
  measure: withNewCluster(2, async (cluster, messages) => {
    await pinReplicas(cluster, ['n0']);
    const [queue] = await fillQueues(cluster.nodes[0], messages, { queues });
    return replicateToAllNodes(cluster, queue);
  }),
});

async function measureConfirmRate(stats: RunStats, work: () => Promise<unknown>): Promise<number> {
  const before = stats.confirmed;
  const seconds = await measureSeconds(work);
  return (stats.confirmed - before) / seconds;
}

async function measureMaxConfirmGap(stats: RunStats, durationMs: number): Promise<number> {
  let [maxGapMs, seen, seenAt] = [0, stats.confirmed, performance.now()];
  for (const end = seenAt + durationMs; performance.now() < end;) {
    await sleep(1);
    maxGapMs = Math.max(maxGapMs, performance.now() - seenAt);
    if (stats.confirmed > seen) [seen, seenAt] = [stats.confirmed, performance.now()];
  }
  return maxGapMs;
}

const createLeaderFailureCase = (signal: NodeJS.Signals): Case => ({
  measure: withNewCluster(3, async (cluster) => {
    const [leader, survivor] = cluster.nodes;
    const { publisher, ledger: stats, queues } = await preparePublishing(survivor, { confirm: 500, rate: 20_000 });
    await transferLeadership(cluster, 'n0', queues);
    publisher.start();
    await sleep(WARM_UP_MS);
    leader.signal(signal);
    return { waitMs: await measureMaxConfirmGap(stats, FAILOVER_WINDOW_MS).finally(() => publisher.destroy()) };
  }),
});

export const CLUSTER_CASES: Record<string, Case> = {
  'mirror-sync': createReplicaSyncCase(1),
  'mirror-sync-many': createReplicaSyncCase(400),
  'mirror-sync-busy': {
    size: 250_000,
    unit: 'messages',
    measure: withNewCluster(3, async (cluster, messages) => {
      await pinReplicas(cluster, ['n0', 'n1']);
      const {
        publisher,
        ledger: stats,
        queues,
      } = await preparePublishing(cluster.nodes[0], { confirm: 4000, rate: 50_000 });
      await transferLeadership(cluster, 'n0', queues);
      publisher.start();
      const before = await measureConfirmRate(stats, () => waitUntil(() => stats.confirmed >= messages));
      let measurements: Measurements = {};
      const during = await measureConfirmRate(
        stats,
        async () => (measurements = await replicateToAllNodes(cluster, queues[0])),
      );
      publisher.destroy();
      return { ...measurements, ratePercent: (100 * during) / before };
    }),
  },
  'leader-killed': createLeaderFailureCase('SIGKILL'),
  'leader-frozen': createLeaderFailureCase('SIGSTOP'),
  'node-killed': {
    size: 3000,
    unit: 'queues',
    measure: withNewCluster(3, async (cluster, count) => {
      const [killedNode, survivor] = cluster.nodes;
      await cluster.waitUntilHealthy();
      const queues = await fillQueues(survivor, count, { queues: count });
      await cluster.waitUntilHealthy();
      const channel = await survivor.openConfirmChannel();
      const confirm = (queue: string): Promise<void> =>
        new Promise((resolve) => {
          channel.sendToQueue(queue, Buffer.alloc(0), {}, (nack) => resolve(nack ? confirm(queue) : undefined));
        });
      killedNode.signal('SIGKILL');
      return { seconds: await measureSeconds(() => Promise.all(queues.map(confirm))) };
    }),
  },
};
