import { cpSync, renameSync } from 'node:fs';
import * as assert from 'uvu/assert';
import type { BrokerProcess } from '../support/broker-process.ts';
import { withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import type { Etcd } from '../support/etcd.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createTempDirectory } from '../support/temp-files.ts';
import { listEtcdKeys, readEtcdRevision, selectPrefix } from './support/etcd-keys.ts';
import { EtcdProxy } from './support/etcd-proxy.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { pinReplicas } from './support/placement.ts';

const test = createConcurrentTest(4);

function takeSnapshot(etcd: Etcd) {
  const snapshot = createTempDirectory();
  etcd.signal('SIGSTOP');
  // A .tmp file is 64 MB of preallocated log.
  cpSync(etcd.directory, snapshot, { recursive: true, filter: (path) => !path.endsWith('.tmp') });
  etcd.signal('SIGCONT');
  return snapshot;
}

async function restoreSnapshot(etcd: Etcd, snapshot: string) {
  await etcd.dispose();
  renameSync(snapshot, etcd.directory);
  await etcd.restart();
}

async function acceptRollback({ dataDir }: BrokerProcess) {
  assert.is((await runLeveret(['cluster', 'accept-rollback', '--data-dir', dataDir])).code, 0);
}

/** Has the effect of `etcdutl snapshot restore --bump-revision --mark-compacted`, which etcd 3.4.23 lacks. */
async function restoreWithBump(etcd: Etcd, snapshot: string, etcdProxy: EtcdProxy) {
  etcdProxy.partition();
  const oldRevision = await readEtcdRevision(etcd);
  await restoreSnapshot(etcd, snapshot);
  while ((await waitUntil(() => readEtcdRevision(etcd))) < oldRevision + 10)
    await etcd.call('kv/put', { key: btoa('bump') });
  await etcd.call('kv/compaction', { revision: await readEtcdRevision(etcd) });
  etcdProxy.heal();
}

const runQuarantine = (node: BrokerProcess, ...args: string[]) =>
  runLeveret(['quarantine', ...args, '--url', node.httpUrl]);

async function listQuarantine(node: BrokerProcess) {
  const queues = await node.api('GET', 'quarantine');
  return Object.fromEntries(queues.map((queue) => [queue.name, queue]));
}

const deleteQueueKey = (etcd: Etcd, name: string) =>
  etcd.call('kv/deleterange', { key: btoa(`/leveret/definition/queue/["/","${name}"]`) });

test('a restore with a bumped revision is rejected, and once accepted loses no message', () =>
  withCluster(
    async (cluster) => {
      const [etcd] = cluster.etcd;
      const etcdProxy = await EtcdProxy.start(etcd);
      const nodes = await Promise.all(['n0', 'n1'].map((name) => cluster.add(name, { etcd: [etcdProxy.url] })));
      const [first, second] = nodes;
      const bodies = createNumberedBodies(1000);
      await first.api('PUT', 'users/former', { password: 'a password', tags: 'administrator' });
      await pinReplicas(cluster, 'moved', ['n0']);
      await declareAndPublish(first, 'moved', bodies);
      const snapshot = takeSnapshot(etcd);

      await pinReplicas(cluster, 'moved', ['n1']);
      await declareAndPublish(first, 'orders', bodies);
      await first.api('POST', 'bindings/%2F/e/amq.direct/q/orders', { routing_key: 'key' });
      await declareAndPublish(first, 'parted', createNumberedBodies(10), { arguments: { 'x-partitions': 2 } });
      await declareAndPublish(first, 'junk', ['a']);
      const delayedExchange = { type: 'x-delayed-message', durable: true, arguments: { 'x-delayed-type': 'fanout' } };
      await first.api('PUT', 'exchanges/%2F/later', delayedExchange);
      const publisher = await first.openConfirmChannel();
      publisher.publish('later', '', Buffer.from('a'), { persistent: true, headers: { 'x-delay': 3_600_000 } });
      await publisher.waitForConfirms();
      await waitUntil(async () => {
        const { leader, mirrors } = await cluster.describe('moved');
        return leader === 'n1' && mirrors.length === 0;
      });
      await first.api('DELETE', 'users/former');
      await restoreWithBump(etcd, snapshot, etcdProxy);

      for (const node of nodes) await waitUntil(() => node.output.includes('lost changes'));
      assert.match((await expectRejection(first.api('PUT', 'queues/%2F/new', {}))).message, /503.*lost changes/);
      assert.match((await expectRejection(second.api('GET', 'users/former'))).message, '404');
      await Promise.all(nodes.map((node) => node.kill()));
      await Promise.all(
        nodes.map(async (node) => {
          assert.match(
            (await expectRejection(node.restart())).message,
            /older than the data directory.*accept-rollback/,
          );
          await acceptRollback(node);
          await node.restart();
        }),
      );
      await cluster.waitUntilHealthy();
      await second.crashAndRestart();
      await cluster.waitUntilHealthy();

      const { orders, moved, parted, junk, 'amq.delayed.later': delayed } = await listQuarantine(first);
      assert.match((await runQuarantine(second)).stdout, /orders .* 1000 on n0, 1000 on n1/);
      assert.is((await runQuarantine(second, 'recover', orders.id)).code, 0);
      assert.equal(await drainQueue(first, 'orders'), bodies);
      assert.is((await first.api('GET', 'exchanges/%2F/amq.direct/bindings/source')).length, 1);

      const recoverQueue = ({ id }, body = {}) => first.api('POST', `quarantine/${id}/recover`, body);
      assert.match((await expectRejection(recoverQueue(moved))).message, 'choose another name');
      await recoverQueue(moved, { name: 'moved again' });
      assert.equal(await drainQueue(first, 'moved again'), bodies);
      await recoverQueue(parted, { node: 'n1' });
      assert.equal((await consumeMessages(first, 'parted', 10)).toSorted(), createNumberedBodies(10));
      assert.match((await expectRejection(recoverQueue(delayed))).message, "declare exchange 'later'");
      await first.api('PUT', 'exchanges/%2F/later', delayedExchange);
      await recoverQueue(delayed);
      await waitUntil(async () => (await first.api('GET', 'exchanges/%2F/later')).messages_held === 1);
      assert.is((await runQuarantine(second, 'discard', junk.id)).code, 0);
      assert.equal(await listQuarantine(first), {});
    },
    { size: 0 },
  ));

test('neither an accepted rollback nor a recovery overwrites a diverged replica', () =>
  withCluster(
    async (cluster) => {
      const [[first, second], [etcd]] = [cluster.nodes, cluster.etcd];
      const setMinInSync = (count: number) =>
        first.api('PUT', 'policies/%2F/all', {
          pattern: '',
          definition: { 'ha-mode': 'all', 'ha-min-in-sync': count },
        });
      // The restored assignments then list both replicas as in sync, whichever node starts first.
      await setMinInSync(2);
      for (const queue of ['unchanged', 'defined']) await declareAndPublish(first, queue, ['common']);
      const snapshot = takeSnapshot(etcd);
      await setMinInSync(1);
      await declareAndPublish(first, 'undefined', ['common']);
      const queues = ['defined', 'undefined'];
      await second.kill();
      for (const queue of queues) await declareAndPublish(first, queue, ['on n0']);
      await first.kill();
      await second.restart();
      for (const queue of queues) {
        await waitUntil(() =>
          second.api('POST', `cluster/queues/%2F/${queue}/promote`, { node: 'n1', accept_loss: true }).then(() => true),
        );
        await declareAndPublish(second, queue, ['on n1']);
      }
      await second.kill();
      await restoreSnapshot(etcd, snapshot);
      await Promise.all(cluster.nodes.map(acceptRollback));
      assert.match((await expectRejection(first.restart({ diskFreeLimit: 2 ** 50 }))).message, 'no space for a copy');
      await Promise.all(cluster.nodes.map((node) => node.restart({ diskFreeLimit: undefined })));
      await cluster.waitUntilHealthy();

      const listQueues = () => first.api('GET', 'quarantine');
      await waitUntil(async () => (await listQueues()).length === queues.length);
      await first.api('POST', `quarantine/${(await listQuarantine(first)).undefined.id}/recover`, {});
      for (const name of queues) {
        const { id } = (await listQuarantine(first))[name];
        await first.api('POST', `quarantine/${id}/recover`, { name: `${name} copy` });
        const bodies = [...(await drainQueue(first, name)), ...(await drainQueue(first, `${name} copy`))];
        assert.equal(bodies.sort(), ['common', 'common', 'on n0', 'on n1']);
      }
      assert.equal(await drainQueue(first, 'unchanged'), ['common']);
    },
    { size: 2 },
  ));

test('a node that is killed right after it deletes a user rejects a snapshot with that user', () =>
  withCluster(
    async ({ nodes: [node], etcd: [etcd] }) => {
      await node.api('PUT', 'users/former', { password: 'a password', tags: 'administrator' });
      const snapshot = takeSnapshot(etcd);
      await node.api('DELETE', 'users/former');
      await node.kill();
      await restoreWithBump(etcd, snapshot, await EtcdProxy.start(etcd));
      assert.match((await expectRejection(node.restart())).message, 'older than the data directory');
    },
    { size: 1 },
  ));

test('only a recorded deletion deletes messages, and its tombstone is deleted once every node has applied it', () =>
  withCluster(
    async (cluster) => {
      const [[first, second], [etcd]] = [cluster.nodes, cluster.etcd];
      for (const queue of ['deleted', 'undefined', 'kept']) await declareAndPublish(first, queue, ['a']);
      await second.kill('SIGTERM');
      await first.api('DELETE', 'queues/%2F/deleted');
      await deleteQueueKey(etcd, 'undefined');
      const { undefined: queue } = await waitUntil(async () => {
        const queues = await listQuarantine(first);
        return queues.undefined && queues;
      });
      assert.match(
        (await expectRejection(first.api('POST', `quarantine/${queue.id}/recover`, {}))).message,
        "'n1' is unreachable",
      );
      await etcd.call('kv/compaction', { revision: await readEtcdRevision(etcd) });
      assert.is((await listEtcdKeys(etcd, 'deleted/')).length, 1);

      await second.restart();
      await cluster.waitUntilHealthy();
      const quarantined = await listQuarantine(second);
      assert.equal(Object.keys(quarantined), ['undefined']);
      assert.is(quarantined.undefined.replicas.length, 2);
      await second.api('POST', `quarantine/${queue.id}/recover`, {});
      assert.equal(await drainQueue(second, 'undefined'), ['a']);
      await waitUntil(async () => (await listEtcdKeys(etcd, 'deleted/')).length === 0);

      await etcd.call('kv/deleterange', selectPrefix());
      await waitUntil(() => first.output.includes('lost changes') && second.output.includes('lost changes'));
      assert.equal(await drainQueue(first, 'kept'), ['a']);
    },
    { size: 2 },
  ));

test.run();
