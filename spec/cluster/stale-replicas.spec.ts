import { cpSync, rmSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import type { Message } from 'amqplib';
import * as assert from 'uvu/assert';
import { openDataDirectory } from '../../lib/storage/data-directory.ts';
import { strictOptions } from '../storage/support/stores.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createTempDirectory } from '../support/temp-files.ts';
import { EtcdProxy } from './support/etcd-proxy.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { pinReplicas, transferLeadership } from './support/placement.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(4);

/** Takes a crash-consistent snapshot of `directory`. Returns a function that restores it once `process` has exited. */
function takeSnapshot(process: { signal(name: NodeJS.Signals): void }, directory: string) {
  const snapshot = createTempDirectory();
  process.signal('SIGSTOP');
  cpSync(directory, snapshot, { recursive: true });
  process.signal('SIGCONT');
  return () => {
    rmSync(directory, { recursive: true });
    cpSync(snapshot, directory, { recursive: true });
  };
}

/** No node sees another fail, so all stay in sync. */
async function killTogether({ nodes }: Cluster) {
  for (const node of nodes) node.signal('SIGSTOP');
  await Promise.all(nodes.map((node) => node.kill()));
}

/** Returns the generations that n0 has written to etcd, by directory id. */
async function readGenerations({ etcd }: Cluster): Promise<Record<string, number>> {
  return JSON.parse(atob((await etcd[0].call('kv/range', { key: btoa('/leveret/disk/n0') })).kvs[0].value));
}

/** Declares `queue`, and waits for the generation that n0 then writes to etcd. The next is due ten seconds later. */
async function advanceGeneration(cluster: Cluster, queue: string) {
  await declareAndPublish(cluster.nodes[0], queue, []);
  const previous = await readGenerations(cluster);
  await waitUntil(async () => !isDeepStrictEqual(await readGenerations(cluster), previous));
}

test('records that an isolated leader dropped, purged or settled are restored before it is in sync', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [first, second] = cluster.nodes;
    const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
    await first.crashAndRestart({ etcd: [etcdProxy.url] });
    const [queues, bodies] = [['capped', 'purged', 'acknowledged'], createNumberedBodies(3)];
    await pinReplicas(cluster, 'local', ['n0']);
    await declareAndPublish(first, 'local', []);
    for (const queue of queues) await declareAndPublish(first, queue, bodies, { maxLength: 3 });
    await transferLeadership(cluster, 'n0', queues);
    const [channel, purger] = [await first.openChannel(), await first.openChannel()];

    etcdProxy.partition();
    for (const other of ['n1', 'n2']) clusterProxy.partition('n0', other);
    for (const body of createNumberedBodies(3, 'unconfirmed')) channel.sendToQueue('capped', Buffer.from(body));
    await channel.get('acknowledged', { noAck: true });
    purger.purgeQueue('purged').catch(() => {});
    await waitUntil(async () => (await channel.checkQueue('purged')).messageCount === 0);
    await declareAndPublish(first, 'local', ['flushes all before it']);
    await first.kill();
    for (const queue of queues) await waitUntil(async () => (await cluster.describe(queue, second)).leader !== 'n0');
    for (const proxy of [etcdProxy, clusterProxy]) proxy.heal();
    await first.restart();

    await transferLeadership(cluster, 'n0', queues);
    for (const queue of queues) assert.equal(await drainQueue(first, queue), bodies, queue);
  }));

test('a partition does not wait for a retry that only an isolated leader recorded', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [first, second] = cluster.nodes;
    const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
    await first.crashAndRestart({ etcd: [etcdProxy.url] });
    const partition = 'amq.part.0.orders';
    const options = { arguments: { 'x-partitions': 1, 'x-delayed-retry-min': 3_600_000 } };
    await pinReplicas(cluster, 'local', ['n0']);
    await declareAndPublish(first, 'local', []);
    await declareAndPublish(first, 'orders', ['failed'], options);
    await transferLeadership(cluster, 'n0', [partition]);
    const channel = await first.openChannel();
    const failed = await new Promise<Message>(
      (resolve) => void channel.consume('orders', (delivery) => resolve(delivery!)),
    );

    etcdProxy.partition();
    for (const other of ['n1', 'n2']) clusterProxy.partition('n0', other);
    channel.nack(failed);
    await channel.checkQueue('local');
    await declareAndPublish(first, 'local', ['flushes all before it']);
    await first.kill();
    assert.equal(await consumeMessages(second, 'orders', 1), ['failed']);
    for (const proxy of [etcdProxy, clusterProxy]) proxy.heal();
    await first.restart();
    await declareAndPublish(second, 'orders', ['later'], options);
    await transferLeadership(cluster, 'n0', [partition]);
    assert.equal(await consumeMessages(first, 'orders', 1), ['later']);
  }));

test('a group skips nothing on a replica that was truncated below its committed offset', () =>
  withBrokerProcess(async (broker) => {
    const stream = { arguments: { 'x-queue-type': 'stream' } };
    const join = async (seen: string[]) => {
      const channel = await broker.openChannel();
      await channel.prefetch(10);
      await channel.consume('events', (delivery) => seen.push(delivery!.content.toString()), {
        arguments: { 'x-group': 'g' },
      });
    };
    await declareAndPublish(broker, 'events', ['kept', 'cut', 'cut too'], stream);
    await join([]);
    await broker.kill('SIGTERM');
    // A new leader first truncates a follower. If it then fails, the follower leads without the leader's attributes.
    const store = await openDataDirectory(broker.dataDir, strictOptions);
    const log = [...store.queues.values()].flatMap(({ logs }) => logs.get('messages') ?? [])[0];
    log.settleRange(1, 3, 0);
    log.setNextSequence(1);
    await store.close();

    await broker.restart();
    await declareAndPublish(broker, 'events', createNumberedBodies(3), stream);
    await broker.crashAndRestart();
    const seen: string[] = [];
    await join(seen);
    await waitUntil(() => seen.includes('message 2'));
    assert.equal(seen, createNumberedBodies(3));
  }));

test('records that a follower removed on rejoining do not count against max-length-bytes after a crash', () =>
  withCluster(
    async (cluster) => {
      const [first, second] = cluster.nodes;
      const limit = { arguments: { 'x-max-length-bytes': 100 } };
      const [old, kept] = [createNumberedBodies(9, 'old'), createNumberedBodies(9, 'new')];
      await declareAndPublish(first, 'capped', [...old, ...kept], limit);
      await transferLeadership(cluster, 'n0', ['capped']);
      await second.kill();
      const channel = await first.openChannel();
      for (const _body of old) await channel.get('capped', { noAck: true });
      await second.restart();
      await cluster.waitUntilHealthy();
      await killTogether(cluster);

      await second.restart();
      await declareAndPublish(second, 'capped', old, limit);
      assert.equal(await drainQueue(second, 'capped'), [...kept, ...old]);
    },
    { size: 2 },
  ));

test('a full queue keeps its head until the message that displaces it is durable', () =>
  withCluster(
    async (cluster) => {
      await cluster.node('n0').api('PUT', 'policies/%2F/both', { pattern: '', definition: { 'ha-min-in-sync': 2 } });
      await declareAndPublish(cluster.node('n0'), 'capped', ['old'], { maxLength: 1 });
      const { leader, others } = await cluster.getQueueRoles('capped');
      await others[0].kill();
      const holdsBoth = async () => (await leader.api('GET', 'queues/%2F/capped')).messages === 2;
      await Promise.all([
        declareAndPublish(leader, 'capped', ['new'], { maxLength: 1 }),
        waitUntil(holdsBoth).then(() => others[0].restart()),
      ]);
      assert.is((await leader.api('GET', 'queues/%2F/capped')).messages, 1);
      assert.equal(await drainQueue(leader, 'capped'), ['new']);
    },
    { size: 2 },
  ));

test('a node whose disk was rolled back within one generation steps down for a replica with more records', () =>
  withCluster(async (cluster) => {
    const [first, ...others] = cluster.nodes;
    const expectedBodies = ['before'];
    await declareAndPublish(first, 'orders', expectedBodies);
    let generations: Record<string, number>;
    // A generation that reaches etcd after the snapshot reveals the rollback, which is another code path. Retry then.
    for (let attempt = 0; ; attempt++) {
      assert.ok(attempt < 5, 'n0 wrote a generation after each of 5 snapshots');
      await transferLeadership(cluster, 'n0', ['orders']);
      await advanceGeneration(cluster, `another ${attempt}`);
      generations = await readGenerations(cluster);
      const rollBack = takeSnapshot(first, first.dataDir);
      expectedBodies.push(`after ${attempt}`);
      await declareAndPublish(first, 'orders', expectedBodies.slice(-1));
      await killTogether(cluster);
      if (isDeepStrictEqual(await readGenerations(cluster), generations)) {
        rollBack();
        break;
      }
      await Promise.all(cluster.nodes.map((node) => node.restart()));
    }

    await first.restart();
    // A node that detects the rollback registers a new directory id.
    assert.equal(Object.keys(await readGenerations(cluster)), Object.keys(generations));
    await waitUntil(async () => (await cluster.describe('orders')).state !== 'down');
    await Promise.all(others.map((node) => node.restart()));
    await cluster.waitUntilHealthy();
    assert.equal(await consumeMessages(first, 'orders', expectedBodies.length), expectedBodies);
  }));

test('a node rejects an etcd that was rolled back to before a queue was declared', () =>
  withCluster(
    async (cluster) => {
      const [[node], [etcd]] = [cluster.nodes, cluster.etcd];
      const rollBack = takeSnapshot(etcd, etcd.directory);
      await declareAndPublish(node, 'orders', ['kept']);
      // The node has stored that etcd accepted a generation by the time that it writes the next.
      for (const queue of ['one', 'another']) await advanceGeneration(cluster, queue);
      await Promise.all([node.kill(), etcd.kill()]);
      rollBack();
      await etcd.restart();
      assert.match((await expectRejection(node.restart())).message, 'etcd is older than the data directory');
    },
    { size: 1 },
  ));

test('dead letters in flight to a leader that is killed keep their order', () =>
  withCluster(async (cluster) => {
    const [first, second] = cluster.nodes;
    const [early, late] = [createNumberedBodies(50, 'early'), createNumberedBodies(50, 'late')];
    const source = { messageTtl: 0, deadLetterExchange: 'amq.fanout' };
    await pinReplicas(cluster, 'source', ['n0']);
    await declareAndPublish(first, 'source', [], source);
    const channel = await first.openChannel();
    for (const queue of ['dead', 'witness']) {
      await channel.assertQueue(queue);
      await channel.bindQueue(queue, 'amq.fanout', '');
    }
    await transferLeadership(cluster, 'n1', ['dead']);
    await transferLeadership(cluster, 'n2', ['witness']);
    second.signal('SIGSTOP');
    await declareAndPublish(first, 'source', early, source);
    await second.kill();
    await declareAndPublish(first, 'source', late, source);
    assert.equal(await consumeMessages(first, 'dead', 100), [...early, ...late]);
    await waitUntil(async () => (await first.api('GET', 'queues/%2F/source')).messages === 0);
    assert.equal(await drainQueue(first, 'witness'), [...early, ...late]);
  }));

test.run();
