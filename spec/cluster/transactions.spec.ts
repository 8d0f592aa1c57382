import { AMQPClient } from '@cloudamqp/amqp-client';
import * as assert from 'uvu/assert';
import type { BrokerProcess } from '../support/broker-process.ts';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createRawClient } from '../support/raw.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { pinReplicas, transferLeadership } from './support/placement.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(2);

const QUEUES = ['left', 'right'];
/** A commit of this many padded messages exceeds one batch between nodes. */
const MESSAGES_PER_QUEUE = 3;
const PADDING = ' '.repeat(100_000);

async function openTransactionalChannel(node: BrokerProcess) {
  const client = new AMQPClient(node.url);
  client.onerror = () => {};
  const channel = await (await client.connect()).channel();
  await channel.txSelect();
  return channel;
}

/** A client on each node, which commits to both queues, or to one, for as long as its node runs. */
async function startCommitLoad(cluster: Cluster) {
  const committed: string[] = [];
  const counts = cluster.nodes.map(() => 0);
  const failures: string[] = [];
  let isStopped = false;
  const clients = cluster.nodes.map(async (node, index) => {
    try {
      const channel = await openTransactionalChannel(node);
      for (; !isStopped; counts[index]++) {
        const queues = QUEUES.slice(counts[index] % 2);
        const id = `${index}-${counts[index]} ${queues.length * MESSAGES_PER_QUEUE}`;
        for (const queue of queues) {
          for (let messageIndex = 0; messageIndex < MESSAGES_PER_QUEUE; messageIndex++)
            await channel.basicPublish('', queue, `${id}:${queue} ${messageIndex}${PADDING}`);
        }
        await channel.txCommit();
        committed.push(id);
      }
    } catch {
      failures.push(cluster.getNodeName(node));
    }
  });
  const isRunning = (index: number) => cluster.nodes[index].isRunning;
  return {
    async waitForProgress() {
      const goals = counts.map((count) => count + 3);
      await waitUntil(() => goals.every((goal, index) => counts[index] >= goal || !isRunning(index)));
    },
    /** Asserts that each commit is atomic, and present if it was acknowledged. Returns the bodies in the queues. */
    async verify(ended: string[]) {
      isStopped = true;
      await Promise.all(clients.filter((_client, index) => isRunning(index)));
      assert.equal(
        failures.filter((name) => !ended.includes(name)),
        [],
      );
      const bodies: string[] = [];
      await waitUntil(async () => {
        for (const queue of QUEUES) bodies.push(...(await drainQueue(cluster.running[0], queue)));
        const ids = [...new Set(bodies)].map((body) => body.split(':')[0]);
        const isPartial = (id: string) => ids.filter((otherId) => otherId === id).length !== Number(id.split(' ')[1]);
        assert.equal([...new Set([...committed, ...ids])].filter(isPartial), []);
        return true;
      });
      return bodies;
    },
  };
}

test('a commit that one queue has applied reaches the other, although all nodes are killed in between', () =>
  withCluster(async (cluster) => {
    const [first, second] = cluster.nodes;
    for (const [index, queue] of QUEUES.entries()) await pinReplicas(cluster, queue, [`n${index}`]);
    for (const queue of QUEUES) await declareAndPublish(first, queue, []);
    const channel = await openTransactionalChannel(first);
    await second.kill();
    for (const queue of QUEUES)
      for (const body of createNumberedBodies(3)) await channel.basicPublish('', queue, body, { deliveryMode: 2 });
    channel.txCommit().catch(() => {});
    await waitUntil(async () => (await first.api('GET', 'queues/%2F/left')).messages === 3);
    await declareAndPublish(first, 'left', ['flushes all before it']);
    await Promise.all(cluster.running.map((node) => node.kill()));
    await Promise.all(cluster.nodes.map((node) => node.restart()));
    assert.equal(await consumeMessages(second, 'right', 3), createNumberedBodies(3));
  }));

for (const killedNode of ['n0', 'n1', 'n2']) {
  test(`commits are all or nothing when ${killedNode} is killed, and clients of other nodes see no error`, () =>
    withCluster(async (cluster) => {
      for (const [index, queue] of QUEUES.entries())
        await declareAndPublish(cluster.nodes[0], queue, []).then(() =>
          transferLeadership(cluster, `n${index}`, [queue]),
        );
      const load = await startCommitLoad(cluster);
      await load.waitForProgress();
      await cluster.node(killedNode).kill();
      await load.waitForProgress();
      await load.verify([killedNode]);
    }));
}

test('concurrent leadership transfers duplicate no message of a commit', () =>
  withCluster(async (cluster) => {
    for (const queue of QUEUES) await declareAndPublish(cluster.nodes[0], queue, []);
    await cluster.waitUntilHealthy();
    const load = await startCommitLoad(cluster);
    for (const node of cluster.byName.keys()) {
      await load.waitForProgress();
      for (const method of ['PUT', 'DELETE']) await cluster.nodes[0].api(method, `cluster/nodes/${node}/drain`);
    }
    const bodies = await load.verify([]);
    assert.is(new Set(bodies).size, bodies.length);
  }));

test('a commit does not overtake what its channel published in the same write', () =>
  withCluster(
    async (cluster) => {
      const [local, remote] = cluster.nodes;
      await declareAndPublish(local, 'left', []);
      await transferLeadership(cluster, 'n0', ['left']);
      const client = await createRawClient(remote).open();
      client.sendCorked(() => {
        client.publish({ key: 'left' }, 'before');
        client.send('tx.select');
        client.publish({ key: 'left' }, 'committed');
        client.send('tx.commit');
      });
      await client.expect('tx.select-ok');
      await client.expect('tx.commit-ok');
      assert.equal(await consumeMessages(local, 'left', 2), ['before', 'committed']);
    },
    { size: 2 },
  ));

test('a commit for several queues waits for earlier publishes on a slower link, and the next one does not', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    for (const queue of QUEUES) await declareAndPublish(cluster.nodes[0], queue, []);
    const [coordinator, local, slow] = cluster.nodes;
    await cluster.waitUntilHealthy();
    for (const method of ['PUT', 'DELETE'])
      for (const node of ['n1', 'n2']) await coordinator.api(method, `cluster/nodes/${node}/drain`);
    await transferLeadership(cluster, 'n2', QUEUES);
    const client = await createRawClient(local).open();
    const release = clusterProxy.delay('n1', 'n2');
    client.publish({ key: 'left' }, 'before');
    await client.call('tx.select');
    for (const key of QUEUES) client.publish({ key }, 'committed');
    const committed = client.call('tx.commit');
    // A later commit of another channel takes the same path through n0, so it would follow one that had not waited.
    const laterClient = await createRawClient(local).open();
    await laterClient.call('tx.select');
    for (const key of QUEUES) laterClient.publish({ key }, 'barrier');
    await laterClient.call('tx.commit');
    release();
    await committed;

    const controlChannel = await local.openConfirmChannel();
    const releaseAgain = clusterProxy.delay('n1', 'n2');
    let isDelayedPublishConfirmed = false;
    controlChannel.sendToQueue('right', Buffer.from('held'), {}, () => (isDelayedPublishConfirmed = true));
    await controlChannel.checkExchange('amq.direct');
    for (const key of QUEUES) client.publish({ key }, 'next');
    await client.call('tx.commit');
    assert.not(isDelayedPublishConfirmed);
    releaseAgain();
    assert.equal(await consumeMessages(slow, 'left', 4), ['barrier', 'before', 'committed', 'next']);
  }));

test('a commit that waits for earlier publishes completes without a queue that is deleted meanwhile', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    for (const queue of QUEUES) await declareAndPublish(cluster.nodes[0], queue, []);
    const [other, local, slow] = cluster.nodes;
    await cluster.waitUntilHealthy();
    await transferLeadership(cluster, 'n2', QUEUES);
    const [client, admin] = [await createRawClient(local).open(), await other.openChannel()];
    const release = clusterProxy.delay('n1', 'n2');
    client.publish({ key: 'left' }, 'before');
    await client.call('tx.select');
    for (const key of QUEUES) client.publish({ key }, 'committed');
    let isCommitted = false;
    const committed = client.call('tx.commit').then(() => (isCommitted = true));
    await admin.deleteQueue('right');
    assert.not(isCommitted);
    release();
    await committed;
    assert.equal(await consumeMessages(slow, 'left', 2), ['before', 'committed']);
  }));

test('a commit of several parts keeps its order, and survives a kill of all nodes', () =>
  withCluster(
    async (cluster) => {
      const bodies = createNumberedBodies(100);
      for (const queue of QUEUES) await declareAndPublish(cluster.nodes[0], queue, []);
      const channel = await openTransactionalChannel(cluster.nodes[1]);
      for (const body of bodies) for (const queue of QUEUES) await channel.basicPublish('', queue, body + PADDING);
      await channel.txCommit();
      await Promise.all(cluster.nodes.map((node) => node.kill()));
      await Promise.all(cluster.nodes.map((node) => node.restart()));
      // The kill may precede the removal of the last part, which is then applied again.
      for (const queue of QUEUES) assert.equal([...new Set(await drainQueue(cluster.nodes[0], queue))], bodies);
    },
    { size: 2 },
  ));

for (const local of ['n0', 'n1']) {
  test(`a node serves its other clients while many of its queues apply a commit from ${local}`, () =>
    withCluster(
      async (cluster) => {
        // The first node leads the vhost's prepared queue, and so coordinates its transactions.
        const coordinator = cluster.node('n0');
        await cluster.add('n1');
        await cluster.waitUntilHealthy();
        const [queues, count] = [createNumberedBodies(200, 'queue'), 1000];
        const controlChannel = await coordinator.openChannel();
        for (const queue of queues) {
          await controlChannel.assertQueue(queue, { durable: false });
          await controlChannel.bindQueue(queue, 'amq.fanout', '');
        }
        const countMessages = async (queue: string) => (await controlChannel.checkQueue(queue)).messageCount;
        const channel = await openTransactionalChannel(cluster.node(local));
        // This process may be descheduled for a whole commit, so it observes up to four.
        let wasServedMidway = false;
        for (let total = count; total <= 4 * count && !wasServedMidway; total += count) {
          for (const body of createNumberedBodies(count)) await channel.basicPublish('amq.fanout', '', body);
          const committed = channel.txCommit();
          await waitUntil(async () => (await countMessages(queues[0])) === total);
          wasServedMidway = (await countMessages(queues.at(-1)!)) === total - count;
          await committed;
          assert.is(await countMessages(queues.at(-1)!), total);
        }
        assert.ok(wasServedMidway);
      },
      { size: 1 },
    ));
}

test.run();
