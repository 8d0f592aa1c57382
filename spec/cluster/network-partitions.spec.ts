import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { Etcd } from '../support/etcd.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { runWithLoad } from './support/load.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';

const test = createConcurrentTest(2);

test('a frozen leader is replaced and resumes as a follower, and a frozen follower leaves the in-sync set', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      const [first, second, third] = cluster.nodes;
      first.signal('SIGSTOP');
      await load.waitForProgress();
      first.signal('SIGCONT');
      await cluster.waitUntilHealthy();
      assert.not.equal((await cluster.describe('kept')).leader, 'n0');

      for (const queue of ['live', 'kept'])
        await third.api('POST', `cluster/queues/%2F/${queue}/promote`, { node: 'n0' });
      const { nacked } = load;
      second.signal('SIGSTOP');
      await load.waitForProgress();
      second.signal('SIGCONT');
      await cluster.waitUntilHealthy();
      assert.equal([(await cluster.describe('kept')).leader, load.nacked, load.reconnections], ['n0', nacked, 0]);
    }),
  ));

test('a leader that resumes confirms nothing under its old epoch, and deletes nothing that has moved', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n0' }, async () => {
      const [frozen, other] = cluster.nodes;
      const channel = await other.openChannel();
      await channel.assertQueue('in use', { autoDelete: true, expires: 1500 });
      await channel.consume('in use', () => {});
      await waitUntil(() => other.api('POST', 'cluster/queues/%2F/in%20use/promote', { node: 'n0' }).then(() => true));
      frozen.signal('SIGSTOP');
      await waitUntil(async () => (await other.api('GET', 'cluster')).nodes[0].leaders === 0);
      frozen.signal('SIGCONT');
      await cluster.waitUntilHealthy();
      assert.is((await channel.checkQueue('in use')).consumerCount, 1);
    }),
  ));

test('a partition of one link, and then of one node from both others, loses nothing', () =>
  ClusterProxy.withCluster((cluster, clusterProxy) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      clusterProxy.partition('n0', 'n1');
      await load.waitForProgress();
      clusterProxy.heal();
      await cluster.waitUntilHealthy();

      const { leader } = await cluster.describe('kept');
      for (const name of cluster.byName.keys()) clusterProxy.partition(leader, name);
      const observer = cluster.nodes.find((node) => node !== cluster.node(leader));
      await waitUntil(async () => (await cluster.describe('kept', observer)).leader !== leader);
      clusterProxy.heal();
    }),
  ));

test('while etcd is unavailable messages are delivered, and a change of definitions gets a clear error', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      const [etcd] = cluster.etcd;
      await etcd.kill();
      const rejection = await expectRejection(cluster.node('n1').api('PUT', 'queues/%2F/new', { durable: true }));
      assert.match(rejection.message, /503.*etcd is unavailable/);
      await load.waitForProgress();
      await (await cluster.node('n1').openChannel()).assertQueue('kept');
      await etcd.restart();
      await cluster.waitUntilHealthy();
      await cluster.node('n1').api('PUT', 'queues/%2F/new', { durable: true });
      assert.equal([load.nacked, load.reconnections], [0, 0]);
    }),
  ));

test('with the first member of etcd frozen, the others serve a promotion', async () =>
  withCluster(
    (cluster) =>
      runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
        cluster.etcd[0].signal('SIGSTOP');
        await cluster.node('n0').kill();
        await load.waitForProgress();
        await cluster.node('n0').restart();
      }),
    { etcd: await Etcd.startMembers(3) },
  ));

test.run();
