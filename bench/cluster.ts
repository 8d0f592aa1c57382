import { Command } from 'commander';
import { compareBrokers } from '../lib/cli/loadgen/bench.ts';
import {
  type Benchmark,
  DURABLE,
  FLUSHED,
  ONE_BY_ONE,
  createIterationBenchmark,
} from '../lib/cli/loadgen/benchmarks.ts';
import { withComparisonOptions } from '../lib/cli/loadgen/index.ts';
import { createQueueChurn } from '../lib/cli/loadgen/iteration-workloads.ts';
import { runWorkload } from '../lib/cli/loadgen/run.ts';
import { completeWorkload, type Workload } from '../lib/cli/loadgen/workload.ts';
import { createStringField } from '../lib/message/field-values.ts';
import { withCluster } from '../spec/support/cluster.ts';
import { useTemporaryDirectory } from './temp-directory.ts';

/** The nodes that clients connect to. The first one leads the queues. */
const CLIENTS = {
  onLeader: (urls: URL[]) => urls.slice(0, 1),
  elsewhere: (urls: URL[]) => urls.slice(1),
  everywhere: (urls: URL[]) => urls,
};

const COMMITS = { ...FLUSHED, publishers: 4, transaction: 10, prefetch: 500, ackEvery: 50 };

function createClusterBenchmark(clients: keyof typeof CLIENTS, overrides: Partial<Workload>): Benchmark {
  return {
    rows: [{ label: '' }],
    async measure(urls, times, signal) {
      if (urls.length < 2) throw new Error("give all of a cluster's nodes, as NAME=URL,URL,URL");
      const workload = completeWorkload({ ...overrides, ...times });
      const { confirmed } = await runWorkload(CLIENTS[clients](urls), workload, { signal, declareUrl: urls[0] });
      return [confirmed / (workload.transaction || 1)];
    },
  };
}

const BENCHMARKS = {
  durable: createClusterBenchmark('onLeader', DURABLE),
  'durable-elsewhere': createClusterBenchmark('elsewhere', DURABLE),
  'one-by-one': createClusterBenchmark('onLeader', ONE_BY_ONE),
  'one-by-one-elsewhere': createClusterBenchmark('elsewhere', ONE_BY_ONE),
  commits: createClusterBenchmark('everywhere', COMMITS),
  'commits-2-queues': createClusterBenchmark('everywhere', { ...COMMITS, queues: 2 }),
  'queue-churn': createIterationBenchmark(createQueueChurn(false, { 'x-queue-type': createStringField('quorum') }), 1),
  'exclusive-queue-churn': createIterationBenchmark(createQueueChurn(true), 4),
};

const program = withComparisonOptions(new Command('npm run bench:cluster --'))
  .description('Starts three nodes and etcd, and compares their rates with those of other clusters.')
  .argument('[cluster...]', 'NAME=URL,URL,URL of a cluster in which the node that declares a queue leads it')
  .parse();

useTemporaryDirectory();
await withCluster(async (cluster) => {
  const [first, ...others] = cluster.nodes;
  await cluster.waitUntilHealthy();
  // A drained node keeps its replicas and its clients, and leads nothing.
  for (const node of others) await first.api('PUT', `cluster/nodes/${cluster.getNodeName(node)}/drain`);
  const urls = cluster.nodes.map(({ url }) => url);
  await compareBrokers([`Leveret=${urls.join()}`, ...program.args], BENCHMARKS, program.opts());
});
