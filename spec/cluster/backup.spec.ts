import { cpSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import * as assert from 'uvu/assert';
import { findCompleteReplicas } from '../../lib/cluster/backup/sources.ts';
import { COMMIT_LOG_NAME } from '../../lib/cluster/transactions/transaction-coordinator.ts';
import { withDataDirectory } from '../../lib/storage/verify.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import type { Clients } from '../support/clients.ts';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createRawClient } from '../support/raw.ts';
import { createTempDirectory } from '../support/temp-files.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { pinReplicas } from './support/placement.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(2);

async function runBackup(node: Clients) {
  const directory = join(createTempDirectory(), 'backup');
  return { directory, ...(await runLeveret(['backup', directory, '--url', node.httpUrl])) };
}

function copyDirectory(source: string) {
  const dataDir = createTempDirectory();
  cpSync(source, dataDir, { recursive: true });
  return dataDir;
}

async function declarePinnedQueue(cluster: Cluster, node: string, queue: string, bodies: string[], args = {}) {
  await pinReplicas(cluster, queue, [node]);
  await declareAndPublish(cluster.node(node), queue, bodies, { arguments: args });
}

test('a backup has the queues of all nodes and restores to a node or a cluster, or it names what is missing', () =>
  withCluster(
    async (cluster) => {
      const [first] = cluster.nodes;
      const nodeNames = [...cluster.byName.keys()];
      for (const node of nodeNames)
        await declarePinnedQueue(cluster, node, `only-${node}`, createNumberedBodies(100, node));
      await declarePinnedQueue(cluster, 'n3', 'priorities', ['low'], { 'x-max-priority': 2 });
      await declareAndPublish(first, 'replicated', createNumberedBodies(50));
      await declareAndPublish(first, 'partitioned', createNumberedBodies(40), { arguments: { 'x-partitions': 4 } });
      await first.api('PUT', 'users/alice', { password: 'a password', tags: '' });
      const channel = await first.openConfirmChannel();
      await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
      channel.publish('later', '', Buffer.from('delayed'), { persistent: true, headers: { 'x-delay': 3_600_000 } });
      channel.sendToQueue('priorities', Buffer.from('high'), { persistent: true, priority: 2 });
      await channel.waitForConfirms();

      const backup = await runBackup(first);
      assert.equal([backup.code, backup.stderr], [0, '']);
      assert.match(backup.stdout, 'holds 493 messages');
      async function assertRestored(node: Clients) {
        for (const name of nodeNames)
          assert.equal(await drainQueue(node, `only-${name}`), createNumberedBodies(100, name));
        assert.equal(await drainQueue(node, 'priorities'), ['high', 'low']);
        assert.equal(await drainQueue(node, 'replicated'), createNumberedBodies(50));
        assert.equal((await consumeMessages(node, 'partitioned', 40)).toSorted(), createNumberedBodies(40).toSorted());
        assert.is((await node.api('GET', 'users/alice')).name, 'alice');
        await waitUntil(async () => (await node.api('GET', 'exchanges/%2F/later')).messages_held === 1);
      }
      async function restoreToCluster(restored: Cluster) {
        await restored.add('first', { dataDir: copyDirectory(backup.directory) });
        await assertRestored(await restored.add('second'));
      }
      async function assertMissingQueuesAreNamed() {
        await cluster.node('n2').kill();
        const failed = await runBackup(first);
        assert.match(failed.stderr, /lack 1 queue .*'only-n2' in vhost '\/' \(last led by 'n2'\)/);
        assert.equal([failed.code, existsSync(failed.directory)], [1, false]);
      }
      await Promise.all([
        assertMissingQueuesAreNamed(),
        withBrokerProcess(assertRestored, { dataDir: copyDirectory(backup.directory) }),
        withCluster(restoreToCluster, { size: 0 }),
      ]);
    },
    { size: 4 },
  ));

test('a dead letter and a transaction that are in progress between two snapshots are restored completely', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [coordinator, other] = cluster.nodes;
    await declarePinnedQueue(cluster, 'n0', 'target', []);
    const deadLetterArguments = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'target' };
    await declarePinnedQueue(cluster, 'n1', 'source', ['dead letter'], deadLetterArguments);
    await declarePinnedQueue(cluster, 'n1', 'local', []);
    await declarePinnedQueue(cluster, 'n1', 'full', [], { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
    await declarePinnedQueue(cluster, 'n0', 'remote', []);
    await pinReplicas(cluster, 'amq.prepared', ['n1']);
    // The API does not list the internal queue that stores transactions.
    await waitUntil(async () => {
      const range = { key: btoa('/leveret/assignment/'), range_end: btoa('/leveret/assignment0') };
      const { kvs } = await cluster.etcd[0].call('kv/range', range);
      return kvs.every(({ value }) => JSON.parse(atob(value)).copies.length === 1);
    });
    const transaction = await createRawClient(other).open();
    await transaction.call('tx.select');
    const consumer = await other.openChannel();
    const message = await consumer.get('source');
    const countMessages = async (node: Clients, queue: string) => (await node.openChannel()).checkQueue(queue);

    // The snapshot of n1 is delayed until its dead letter has reached n0, whose snapshot is earlier.
    const releaseFrames = clusterProxy.delay('n0', 'n1');
    const backup = runBackup(coordinator);
    await waitUntil(() => clusterProxy.hasDelayedFrame('n0', 'n1', 'create snapshot'));
    await coordinator.api('GET', 'cluster');
    consumer.reject(message || assert.unreachable('no message in source'), false);
    await waitUntil(async () => (await countMessages(coordinator, 'target')).messageCount === 1);
    // By the snapshot of n1, the transaction has reached only the queues of that node.
    clusterProxy.delay('n1', 'n0');
    for (const key of ['full', 'local', 'remote']) transaction.publish({ key }, 'committed', { deliveryMode: 2 });
    transaction.send('tx.commit');
    await waitUntil(async () => (await countMessages(other, 'local')).messageCount === 1);
    releaseFrames();

    const { directory, stderr } = await backup;
    assert.is(stderr, '');
    await withBrokerProcess(
      async (restored) => {
        const bodies = [...(await drainQueue(restored, 'source')), ...(await drainQueue(restored, 'target'))];
        assert.equal([...new Set(bodies)], ['dead letter']);
        for (const queue of ['full', 'remote']) assert.equal(await drainQueue(restored, queue), ['committed']);
        const channel = await restored.openChannel();
        const deliveries = [await channel.get('local'), await channel.get('local')];
        assert.equal(
          deliveries.map((delivery) => delivery && [delivery.content.toString(), delivery.fields.redelivered]),
          [
            ['committed', true],
            ['committed', true],
          ],
        );
        await restored.kill('SIGTERM');
        // 'full' has nacked the duplicate. A cluster bootstrapped from this node must not apply the transaction again.
        const { result: hasCommitLog } = await withDataDirectory(directory, false, async ({ queues }) =>
          queues.values().some(({ logs }) => logs.has(COMMIT_LOG_NAME)),
        );
        assert.is(hasCommitLog, false);
      },
      { dataDir: directory },
    );
  }, 2));

test('a queue is not taken from a deposed leader while its successor has not reported', async () => {
  const reports = new Map([['n1', new Map([['id', { id: 'id', epoch: 1, replicaId: 'n1/a', inSync: ['n1/a'] }]])]]);
  assert.equal(findCompleteReplicas('id', 1, reports), ['n1']);
  assert.equal(findCompleteReplicas('id', 2, reports), []);
});

test.run();
