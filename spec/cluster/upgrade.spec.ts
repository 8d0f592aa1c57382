import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import type { Clients } from '../support/clients.ts';
import { withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { findFreePort, createTempDirectory } from '../support/temp-files.ts';
import { createNumberedBodies, consumeMessages, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';

const test = createConcurrentTest(2);

const EXPECTED_BODIES = [...createNumberedBodies(3, 'checkpointed'), ...createNumberedBodies(3, 'journaled')];

/** See `protocol-2/make.ts` for the contents. */
function extractFixture() {
  const directory = createTempDirectory();
  execFileSync('tar', ['-xzf', join(import.meta.dirname, 'protocol-2/cluster.tar.gz'), '-C', directory]);
  return directory;
}

async function assertFixtureContents(node: Clients) {
  assert.equal((await node.api('GET', 'users/ada')).tags, ['monitoring']);
  for (const queue of ['classic', 'single']) assert.equal(await drainQueue(node, queue), EXPECTED_BODIES);
  assert.equal((await consumeMessages(node, 'partitioned', EXPECTED_BODIES.length)).toSorted(), EXPECTED_BODIES);

  const channel = await node.openConfirmChannel();
  const streamBodies: string[] = [];
  await channel.prefetch(100);
  await channel.consume('stream', (message) => streamBodies.push(message!.content.toString()), {
    arguments: { 'x-stream-offset': 'first' },
  });
  await waitUntil(() => streamBodies.length >= EXPECTED_BODIES.length);
  assert.equal(streamBodies, EXPECTED_BODIES);

  channel.publish('amq.topic', 'orders.new', Buffer.from('routed'));
  await channel.waitForConfirms();
  assert.equal(await drainQueue(node, 'classic'), ['routed']);
  // The delayed message is held or delivered, depending on the date.
  await waitUntil(async () => {
    const { messageCount } = await channel.checkQueue('reminders');
    return messageCount + (await node.api('GET', 'exchanges/%2F/later')).messages_held === 1;
  });
}

test('the directories and etcd contents of protocol 2 open intact, and a feature waits for the last node', () =>
  withCluster(
    async (cluster) => {
      const directory = extractFixture();
      const ports = new Map([
        ['n0', await findFreePort()],
        ['n1', await findFreePort()],
        ['n2', await findFreePort()],
      ]);
      for (const [key, value] of JSON.parse(readFileSync(join(directory, 'etcd.json'), 'utf8'))) {
        // The recorded ports may belong to other programs here.
        const port = ports.get(key.replace('/leveret/member/', ''));
        const stored = port ? value.replace(/:\d+"/, `:${port}"`) : value;
        await cluster.etcd[0].call('kv/put', { key: btoa(key), value: btoa(stored) });
      }
      const startNode = (name: string) =>
        cluster.add(name, { dataDir: join(directory, name), clusterPort: ports.get(name) });

      const [first] = await Promise.all(['n0', 'n1'].map(startNode));
      const rejection = await expectRejection(first.api('POST', 'cluster/rebalance'));
      assert.match(rejection.message, "node 'n2' does not support 'replica-moves'");
      await startNode('n2');
      await cluster.waitUntilHealthy();

      await assertFixtureContents(first);
      assert.equal(await drainQueue(first, 'quorum'), EXPECTED_BODIES);
      await waitUntil(async () => (await cluster.describe('quorum')).mirrors.length === 2);
      const getQueueNames = async () => (await first.api('GET', 'queues')).map(({ name }) => name).join();
      await waitUntil(async () => (await getQueueNames()) === 'classic,partitioned,quorum,reminders,single,stream');
      for (const node of cluster.nodes) assert.is((await node.api('GET', 'cluster')).quarantined_queues, 0);
    },
    { size: 0 },
  ));

test("a node's backup of protocol 2 is served after a detach", async () => {
  const dataDir = join(extractFixture(), 'backup');
  assert.is((await runLeveret(['cluster', 'detach', '--data-dir', dataDir])).code, 0);
  await withBrokerProcess(assertFixtureContents, { dataDir });
});

test.run();
