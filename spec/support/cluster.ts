import { BrokerProcess, type ProcessOptions } from './broker-process.ts';
import { Etcd } from './etcd.ts';
import { waitUntil } from './wait-until.ts';
import { findFreePort } from './temp-files.ts';

export const CLUSTER_SECRET = 'the secret of a cluster in a spec';

type ClusterOptions = { size?: number; etcd?: Etcd[]; getNodeOptions?: (name: string) => ProcessOptions };

/** Real processes named n0, n1 and so on, around a real etcd. */
export class Cluster {
  readonly etcd: Etcd[];
  readonly byName = new Map<string, BrokerProcess>();

  constructor(etcd: Etcd[]) {
    this.etcd = etcd;
  }

  static async start({ size = 3, etcd, getNodeOptions }: ClusterOptions = {}) {
    const cluster = new Cluster(etcd ?? [await Etcd.start()]);
    const names = Array.from({ length: size }, (_, index) => `n${index}`);
    await Promise.all(names.map((name) => cluster.add(name, getNodeOptions?.(name))));
    // Nodes that start at the same moment may reject each other's first connection.
    await cluster.waitUntilHealthy();
    return cluster;
  }

  /** In the order of their names. */
  get nodes() {
    return [...this.byName.keys()].sort().map((name) => this.node(name));
  }

  get running() {
    return this.nodes.filter((node) => node.isRunning);
  }

  node(name: string) {
    return this.byName.get(name)!;
  }

  getNodeName(node: BrokerProcess) {
    return [...this.byName].find(([, candidate]) => candidate === node)![0];
  }

  async createNodeOptions(name: string): Promise<ProcessOptions> {
    const etcd = this.etcd.map(({ url }) => url);
    return { node: name, etcd, clusterPort: await findFreePort(), env: { LEVERET_CLUSTER_SECRET: CLUSTER_SECRET } };
  }

  async add(name: string, options?: ProcessOptions) {
    const node = await BrokerProcess.start({ ...(await this.createNodeOptions(name)), ...options });
    this.byName.set(name, node);
    return node;
  }

  /** The queue's `ClusterQueueInfo`. A partition of a partitioned queue is `amq.part.N.QUEUE`. */
  async describe(queue: string, from = this.running[0]) {
    return (await from.api('GET', 'cluster/queues')).find(({ name }) => name === queue);
  }

  /** The node that leads a queue, and the others. */
  async getQueueRoles(queue: string) {
    const leader = this.node((await this.describe(queue)).leader);
    return { leader, others: this.nodes.filter((node) => node !== leader) };
  }

  /** Waits until every node sees all the others running, and every queue with all its replicas in sync. */
  async waitUntilHealthy() {
    for (const node of this.running) {
      await waitUntil(async () => {
        const status = await node.api('GET', 'cluster');
        const { degraded, waiting, down } = status.queue_totals;
        const running = status.nodes.filter(({ state }) => state === 'running').length;
        if (running === this.running.length && degraded + waiting + down === 0 && status.etcd === 'reachable')
          return true;
        throw new Error(`not healthy: ${JSON.stringify({ ...status, promotions: undefined })}`);
      }, 40_000);
    }
  }

  async dispose() {
    await Promise.all([...this.nodes, ...this.etcd].map((server) => server.dispose()));
  }
}

export async function withCluster<Result>(use: (cluster: Cluster) => Promise<Result>, options?: ClusterOptions) {
  const cluster = await Cluster.start(options);
  try {
    return await use(cluster);
  } catch (error) {
    for (const [name, { output }] of cluster.byName)
      console.error(`The last output of ${name}:\n${output.slice(-3000)}`);
    throw error;
  } finally {
    await cluster.dispose();
  }
}
