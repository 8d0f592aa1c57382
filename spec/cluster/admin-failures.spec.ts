import * as assert from 'uvu/assert';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { declareAndPublish, createNumberedBodies } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { transferLeadership } from './support/placement.ts';

const test = createConcurrentTest(2);

const getStatuses = (cluster: Cluster) => Promise.all(cluster.running.map((node) => node.api('GET', 'cluster')));

test('operations that fail while etcd is frozen name etcd, and are not applied when it resumes', () =>
  withCluster(async (cluster) => {
    const [first] = cluster.nodes;
    const queues = createNumberedBodies(3, 'queue');
    for (const queue of queues) await declareAndPublish(first, queue, []);
    await transferLeadership(cluster, 'n0', queues);
    await cluster.node('n2').kill('SIGTERM');
    await waitUntil(async () => (await first.api('GET', 'cluster')).queue_totals.degraded >= queues.length);
    const getLayout = async () => ({
      nodes: (await first.api('GET', 'cluster')).nodes.map(({ name, state }) => `${name} ${state}`),
      leaders: await Promise.all(queues.map(async (queue) => (await cluster.describe(queue)).leader)),
    });

    // A frozen etcd keeps the requests in its sockets, and runs them when it continues.
    cluster.etcd[0].signal('SIGSTOP');
    const requests = [
      first.api('PUT', 'cluster/nodes/n0/drain'),
      first.api('DELETE', 'cluster/nodes/n2'),
      first.api('POST', 'cluster/rebalance'),
      cluster.node('n1').api('DELETE', 'queues/%2F/queue 1'),
      cluster.node('n1').api('POST', 'cluster/queues/%2F/queue 0/promote', { node: 'n1' }),
    ];
    for (const { message } of await Promise.all(requests.map(expectRejection)))
      assert.match(message, /503 .*etcd is unavailable/);
    // After a failed lease renewal the node rewrites its lease key, which would carry a leftover drain.
    await waitUntil(() => /"level":"warn".*RESOURCE_ERROR - etcd is unavailable/.test(first.output));
    cluster.etcd[0].signal('SIGCONT');

    await waitUntil(async () => (await getStatuses(cluster)).every(({ etcd }) => etcd === 'reachable'));
    await waitUntil(() => first.output.includes('etcd is back'));
    await declareAndPublish(first, 'declared afterwards', []);
    assert.equal(await getLayout(), { nodes: ['n0 running', 'n1 running', 'n2 down'], leaders: ['n0', 'n0', 'n0'] });
  }));

test('the history of promotions is bounded, the same on every node, and survives a restart of all', () =>
  withCluster(
    async (cluster) => {
      const [first] = cluster.nodes;
      await declareAndPublish(first, 'partitioned', [], { arguments: { 'x-partitions': 220 } });
      await cluster.waitUntilHealthy();
      await first.api('PUT', 'cluster/nodes/n1/drain');
      await cluster.add('n2');
      const history = await waitUntil(async () => {
        const histories = (await getStatuses(cluster)).map(({ promotions }) => promotions);
        for (const other of histories) assert.equal(other, histories[0]);
        return histories[0];
      });
      assert.is(history.length, 100);

      await Promise.all(cluster.nodes.map((node) => node.kill()));
      // It led every queue, so its restart adds no promotion.
      await cluster.node('n0').restart();
      assert.equal((await first.api('GET', 'cluster')).promotions, history);
    },
    { size: 2 },
  ));

test.run();
