import * as assert from 'uvu/assert';
import { BrokerProcess } from '../support/broker-process.ts';
import { withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { findFreePort, createTempDirectory } from '../support/temp-files.ts';
import { EtcdProxy } from './support/etcd-proxy.ts';
import { declareAndPublish, consumeMessages } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(4);

const listQueueNames = async (node: BrokerProcess) => (await node.api('GET', 'queues')).map(({ name }) => name);

for (const isCompacted of [false, true]) {
  test(`a node catches up on queues created and deleted while it was partitioned, ${isCompacted ? 'after' : 'before'} a compaction`, () =>
    withCluster(
      async (cluster) => {
        const [[first], [etcd]] = [cluster.nodes, cluster.etcd];
        const etcdProxy = await EtcdProxy.start(etcd);
        const remote = await cluster.add('n1', { etcd: [etcdProxy.url] });
        await declareAndPublish(first, 'renewed', ['old']);
        etcdProxy.partition();
        remote.signal('SIGSTOP');
        await declareAndPublish(first, 'staying', ['a']);
        await declareAndPublish(first, 'passing', []);
        for (const queue of ['passing', 'renewed']) await first.api('DELETE', `queues/%2F/${queue}`);
        await declareAndPublish(first, 'renewed', ['new']);
        const { revision } = (await etcd.call('kv/range', { key: 'AA==' })).header;
        if (isCompacted) await etcd.call('kv/compaction', { revision });
        remote.signal('SIGCONT');
        etcdProxy.heal();
        await waitUntil(async () => (await listQueueNames(remote)).join() === 'renewed,staying');
        await cluster.waitUntilHealthy();
        assert.equal(await consumeMessages(remote, 'renewed', 1), ['new']);
      },
      { size: 1 },
    ));
}

test('a node without etcd keeps up with changes that reach it from several nodes, in either order', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const others = [...cluster.byName.keys()];
    const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
    const remote = await cluster.add('n3', { ...(await clusterProxy.addNode('n3')), etcd: [etcdProxy.url] });
    await cluster.waitUntilHealthy();
    etcdProxy.partition();
    for (const order of ['kept', 'reversed']) {
      const countKnown = async () =>
        (await remote.api('GET', 'exchanges/%2F')).filter(({ name }) => name.startsWith(order)).length;
      const [releaseFirst, ...laterReleases] = others.map((name) => clusterProxy.delay(name, 'n3'));
      const declared: Promise<unknown>[] = [];
      for (const name of others) {
        const path = `exchanges/%2F/${order} ${name}`;
        declared.push(cluster.node(name).api('PUT', path, { type: 'direct' }));
        await waitUntil(() => cluster.node(name).api('GET', `${path}/bindings/source`));
      }
      if (order === 'kept') for (const release of [releaseFirst, ...laterReleases]) release();
      else {
        for (const release of laterReleases.toReversed()) {
          release();
          assert.is(await countKnown(), 0);
        }
        releaseFirst();
      }
      await Promise.all(declared);
      assert.is(await countKnown(), others.length);
    }
  }));

test('a node without etcd learns of a leadership transfer from the old leader, and one that cannot finish ends in nacks', () =>
  withCluster(
    async (cluster) => {
      const [first] = cluster.nodes;
      const etcdProxies = [await EtcdProxy.start(cluster.etcd[0]), await EtcdProxy.start(cluster.etcd[0])];
      const [second, remote] = await Promise.all(
        etcdProxies.map(({ url }, index) => cluster.add(`n${index + 1}`, { etcd: [url] })),
      );
      const promote = (node: string) => first.api('POST', 'cluster/queues/%2F/orders/promote', { node });
      const definition = { 'ha-mode': 'nodes', 'ha-params': ['n0', 'n1'] };
      await first.api('PUT', 'policies/%2F/pair', { pattern: 'orders', definition });
      await declareAndPublish(first, 'orders', ['a']);
      await promote('n0');
      await waitUntil(async () => (await cluster.describe('orders', remote)).leader === 'n0');
      etcdProxies[1].partition();
      await promote('n1');
      let isConfirmed = false;
      void declareAndPublish(remote, 'orders', ['b']).then(() => (isConfirmed = true));
      await waitUntil(() => isConfirmed);

      etcdProxies[0].disconnectIf = (request) => request.includes('request_txn');
      await expectRejection(promote('n0'));
      const rejections = await Promise.all(
        [first, second].map((node) => expectRejection(declareAndPublish(node, 'orders', ['c']))),
      );
      for (const { message } of rejections) assert.match(message, /nacked|down or inaccessible/);
      etcdProxies[0].heal();
      assert.equal(await waitUntil(() => consumeMessages(remote, 'orders', 2)), ['a', 'b']);
    },
    { size: 1 },
  ));

test('a queue gets all its partitions or none, whatever else is declared meanwhile', () =>
  withCluster(
    async (cluster) => {
      const [channel, other] = await Promise.all(cluster.nodes.map((node) => node.openConfirmChannel()));
      let isDone = false;
      const concurrentDeclarations = (async () => {
        for (let count = 0; count < 300 && !isDone; count++) await other.assertExchange(`rival ${count}`, 'direct');
      })();
      await channel.assertQueue('wide', { arguments: { 'x-partitions': 256 } });
      isDone = true;
      await concurrentDeclarations;
      assert.is((await cluster.nodes[1].api('GET', 'queues/%2F/wide/partitions')).length, 256);
      other.sendToQueue('wide', Buffer.from('a'));
      await other.waitForConfirms();
      assert.is((await channel.deleteQueue('wide')).messageCount, 1);
      assert.equal(await cluster.nodes[1].api('GET', 'cluster/queues'), []);
    },
    { size: 2 },
  ));

test('an exclusive queue whose client disconnected during an etcd outage is deleted', () =>
  withCluster(
    async ({ nodes: [node], etcd: [etcd] }) => {
      const connection = await node.connect();
      await (await connection.createChannel()).assertQueue('private', { exclusive: true });
      await etcd.kill();
      await waitUntil(async () => (await node.api('GET', 'cluster')).etcd === 'unreachable');
      await connection.close();
      await etcd.restart();
      await waitUntil(async () => (await listQueueNames(node)).length === 0);
    },
    { size: 1 },
  ));

test('a node does not follow an etcd that has lost its data, logs that, and keeps serving', () =>
  withCluster(
    async ({ nodes: [node], etcd: [etcd] }) => {
      await declareAndPublish(node, 'orders', ['kept']);
      await etcd.dispose();
      await etcd.restart();
      await waitUntil(() => node.output.includes('lost changes'));
      assert.is((await node.api('GET', 'cluster')).etcd, 'unreachable');
      assert.match((await expectRejection(node.api('PUT', 'queues/%2F/new', {}))).message, /503.*lost changes/);
      assert.is((await etcd.call('kv/range', { key: 'AA==', range_end: 'AA==' })).kvs, undefined);
      assert.equal(await consumeMessages(node, 'orders', 1), ['kept']);
    },
    { size: 1 },
  ));

test('a single node that is killed at any write of the cluster bootstrap finishes at its next start', async () => {
  await withCluster(
    async (cluster) => {
      const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
      for (const fatalWriteNumber of [2, 3, 4]) {
        const node = await BrokerProcess.start();
        cluster.byName.set(`n${fatalWriteNumber}`, node);
        await declareAndPublish(node, 'orders', ['kept']);
        await node.kill();
        let writes = 0;
        etcdProxy.disconnectIf = (request) =>
          request.includes('request_put') && ++writes === fatalWriteNumber && (node.signal('SIGKILL'), true);
        const options = {
          ...(await cluster.createNodeOptions('n0')),
          etcd: [etcdProxy.url],
          etcdPrefix: `cut-${fatalWriteNumber}`,
        };
        await expectRejection(node.restart(options));
        etcdProxy.heal();
        await node.restart();
        await cluster.waitUntilHealthy();
        assert.equal(await consumeMessages(node, 'orders', 1), ['kept']);
        await node.kill();
      }
    },
    { size: 0 },
  );
});

test('a node that loses its directory during bootstrap restarts it, and that directory stays intact', () =>
  withCluster(
    async (cluster) => {
      const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
      const single = await BrokerProcess.start();
      await declareAndPublish(single, 'orders', ['kept']);
      await single.kill();
      etcdProxy.disconnectIf = (request) =>
        request.includes(btoa('/leveret/disk/n0')) &&
        request.includes('request_put') &&
        (single.signal('SIGKILL'), true);
      await expectRejection(single.restart({ ...(await cluster.createNodeOptions('n0')), etcd: [etcdProxy.url] }));
      etcdProxy.heal();

      await cluster.add('n0');
      await declareAndPublish(await cluster.add('n1'), 'new', ['a']);
      assert.equal(await listQueueNames(cluster.node('n0')), ['new']);
      assert.match((await expectRejection(single.restart())).message, 'belongs to another cluster');
      assert.is((await runLeveret(['cluster', 'detach', '--data-dir', single.dataDir])).code, 0);
      const alone = await BrokerProcess.start({ dataDir: single.dataDir });
      assert.equal(await consumeMessages(alone, 'orders', 1), ['kept']);
      await alone.dispose();
    },
    { size: 0 },
  ));

test('a node that once started without its disk has its queues again when the disk is back', () =>
  withCluster(
    async (cluster) => {
      const [node] = cluster.nodes;
      await declareAndPublish(node, 'orders', ['kept']);
      await node.kill('SIGTERM');
      const diskless = await BrokerProcess.start({
        ...(await cluster.createNodeOptions('n0')),
        dataDir: createTempDirectory(),
      });
      assert.is((await cluster.describe('orders', diskless)).state, 'down');
      await diskless.kill('SIGTERM');
      await node.restart();
      await cluster.waitUntilHealthy();
      assert.equal(await consumeMessages(node, 'orders', 1), ['kept']);
    },
    { size: 1 },
  ));

test('an address that others could not dial is rejected before it is registered', () =>
  withCluster(
    async (cluster) => {
      for (const advertise of ['127.0.0.1:99999', '::1:25672']) {
        assert.match((await expectRejection(cluster.add('n1', { advertise }))).message, /check --advertise/);
      }
      assert.is((await cluster.node('n0').api('GET', 'cluster')).nodes.length, 1);
    },
    { size: 1 },
  ));

test('a stalled watch is replaced', () =>
  withCluster(
    async (cluster) => {
      const [etcd] = cluster.etcd;
      const etcdProxy = await EtcdProxy.start(etcd);
      const node = await cluster.add('n0', { etcd: [etcdProxy.url] });
      etcdProxy.stallWatches();
      await etcd.call('kv/put', {
        key: btoa('/leveret/member/late'),
        value: btoa(`{"address":"127.0.0.1:${await findFreePort()}"}`),
      });
      await waitUntil(async () => (await node.api('GET', 'cluster')).nodes.length === 2);
    },
    { size: 0 },
  ));

test.run();
