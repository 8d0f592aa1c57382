import type { ConsumeMessage } from 'amqplib';
import { once } from 'node:events';
import * as assert from 'uvu/assert';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';

const test = createConcurrentTest(3);

const runClusterCommand = (cluster: Cluster, ...args: string[]) =>
  runLeveret(['cluster', ...args, '--url', cluster.running[0].httpUrl]);

const getLeaderCounts = async (cluster: Cluster) =>
  (await cluster.running[0].api('GET', 'cluster')).nodes.map(({ leaders }) => leaders);

function setPolicy(cluster: Cluster, definition: object) {
  return cluster.running[0].api('PUT', 'policies/%2F/copies', { pattern: '^orders$', definition });
}

/** Waits until `queue` is healthy on nodes that satisfy `isExpected`, and returns them, the leader first. */
function waitForReplicas(cluster: Cluster, queue: string, isExpected: (nodes: string[]) => boolean) {
  return waitUntil(async () => {
    const { leader, mirrors, state } = await cluster.describe(queue);
    const nodes: string[] = [leader, ...mirrors.map(({ node }) => node)];
    return state === 'healthy' && isExpected(nodes) && nodes;
  }, 40_000);
}

test('policies and arguments set the replicas at run time, and a lost replica is recreated on a spare node', () =>
  withCluster(
    async (cluster) => {
      const [first] = cluster.nodes;
      const bodies = createNumberedBodies(500);
      const waitForReplicaCount = (queue: string, count: number) =>
        waitForReplicas(cluster, queue, ({ length }) => length === count);
      await declareAndPublish(first, 'orders', bodies);
      await declareAndPublish(first, 'pair', [], {
        arguments: { 'x-queue-type': 'quorum', 'x-quorum-initial-group-size': 2 },
      });
      await declareAndPublish(first, 'fleeting', [], { durable: false });
      await Promise.all([waitForReplicaCount('orders', 3), waitForReplicaCount('pair', 2)]);
      assert.is((await cluster.describe('pair')).min_in_sync, 2);
      assert.equal(await waitForReplicaCount('fleeting', 1), ['n0']);

      await setPolicy(cluster, { 'ha-mode': 'all' });
      await waitForReplicaCount('orders', 4);
      await setPolicy(cluster, { 'ha-mode': 'exactly', 'ha-params': 1 });
      const [only] = await waitForReplicaCount('orders', 1);
      const named = [...cluster.byName.keys()].filter((name) => name !== only).slice(0, 2);
      await setPolicy(cluster, { 'ha-mode': 'nodes', 'ha-params': named });
      await waitForReplicas(cluster, 'orders', (nodes) => nodes.toSorted().join() === named.toSorted().join());

      await setPolicy(cluster, { 'ha-mode': 'exactly', 'ha-params': 2 });
      const [leader, follower] = await waitForReplicaCount('orders', 2);
      await cluster.node(follower).kill('SIGTERM');
      await waitForReplicas(cluster, 'orders', (nodes) => nodes.length === 2 && !nodes.includes(follower));
      await cluster.node(leader).kill();
      assert.equal(await consumeMessages(cluster.running[0], 'orders', bodies.length), bodies);
    },
    { size: 4 },
  ));

test('status, drain, rebalance and forget', () =>
  withCluster(async (cluster) => {
    for (const queue of createNumberedBodies(9, 'queue')) await declareAndPublish(cluster.node('n0'), queue, ['a']);
    await cluster.waitUntilHealthy();
    assert.ok((await getLeaderCounts(cluster)).every((count) => Math.abs(count - 3) <= 1));
    const status = await runClusterCommand(cluster, 'status', '--all');
    assert.match(status.stdout, /9 healthy[^]*n2 +127\.0\.0\.1:\d+ +running[^]*queue 8 +healthy +n\d +n\d, n\d/);
    assert.is(status.code, 0);

    assert.match((await runClusterCommand(cluster, 'drain', 'n2')).stdout, 'Leaders left there: 0');
    await declareAndPublish(cluster.node('n2'), 'late', []);
    assert.is((await getLeaderCounts(cluster))[2], 0);
    await runClusterCommand(cluster, 'drain', 'n2', '--undo');
    assert.match((await runClusterCommand(cluster, 'rebalance')).stdout, /Leaders moved: [34]/);
    assert.equal((await getLeaderCounts(cluster)).toSorted(), [3, 3, 4]);

    assert.match((await runClusterCommand(cluster, 'forget', 'n2')).stderr, "node 'n2' is running");
    assert.match((await runClusterCommand(cluster, 'drain', 'n9')).stderr, "no node 'n9'");
    await cluster.node('n2').kill('SIGTERM');
    await waitUntil(async () => (await cluster.node('n0').api('GET', 'cluster')).nodes[2].state === 'down');
    const degradedStatus = await runClusterCommand(cluster);
    assert.equal([degradedStatus.code, /n2 is down; \d+ queues are degraded/.test(degradedStatus.stderr)], [1, true]);
    assert.is((await runClusterCommand(cluster, 'forget', 'n2')).code, 0);
    await cluster.waitUntilHealthy();
    assert.equal(await consumeMessages(cluster.node('n1'), 'queue 0', 1), ['a']);
    assert.is((await getLeaderCounts(cluster)).length, 2);
  }));

test('below the minimum in sync, a publisher waits until a follower rejoins', () =>
  withCluster(async (cluster) => {
    await setPolicy(cluster, { 'ha-min-in-sync': 3 });
    await declareAndPublish(cluster.node('n0'), 'orders', []);
    const { leader, others } = await cluster.getQueueRoles('orders');
    await others[0].kill();
    let isConfirmed = false;
    const confirmed = declareAndPublish(others[1], 'orders', ['a']).then(() => (isConfirmed = true));
    await waitUntil(async () => (await leader.api('GET', 'queues/%2F/orders')).messages === 1);
    await declareAndPublish(others[1], 'another', createNumberedBodies(10));
    assert.equal([isConfirmed, (await cluster.describe('orders')).state], [false, 'waiting']);
    await others[0].restart();
    await confirmed;
  }));

test('an out-of-sync follower leads only when an operator accepts the loss', () =>
  withCluster(
    async (cluster) => {
      await setPolicy(cluster, { 'ha-mode': 'all', 'ha-promote-on-failure': 'always' });
      await declareAndPublish(cluster.node('n0'), 'orders', ['on both']);
      const { leader, others } = await cluster.getQueueRoles('orders');
      const [follower] = others;
      await follower.kill();
      await declareAndPublish(leader, 'orders', ['on one']);
      await leader.kill();
      await follower.restart();
      const promotion = ['promote', 'orders', cluster.getNodeName(follower)];
      assert.match((await runClusterCommand(cluster, ...promotion)).stderr, 'may lack confirmed messages');
      assert.is((await follower.api('GET', 'queues/%2F/orders')).state, 'down');
      assert.is((await runClusterCommand(cluster, ...promotion, '--accept-loss')).code, 0);
      await leader.restart();
      await cluster.waitUntilHealthy();
      await declareAndPublish(leader, 'orders', ['later']);
      assert.equal(await consumeMessages(leader, 'orders', 2), ['on both', 'later']);
    },
    { size: 2 },
  ));

test("at a promotion consumers resume or are cancelled, and the failed node's transient queues are deleted", () =>
  withCluster(async (cluster) => {
    await declareAndPublish(cluster.node('n0'), 'orders', ['held']);
    const { leader, others } = await cluster.getQueueRoles('orders');
    const [resuming, cancelOnFailover, leaderChannel] = await Promise.all(
      [...others, leader].map((node) => node.openChannel()),
    );
    const deliveries: ConsumeMessage[] = [];
    await resuming.consume('orders', (message) => deliveries.push(message!));
    await waitUntil(() => deliveries.length === 1);
    await cancelOnFailover.consume('orders', () => {}, { arguments: { 'x-cancel-on-ha-failover': true } });
    await leaderChannel.assertQueue('private', { exclusive: true });
    await declareAndPublish(leader, 'fleeting', ['lost'], { durable: false });
    const cancelled = once(cancelOnFailover, 'cancel');

    await leader.kill();
    const redeclared = cancelOnFailover.assertQueue('fleeting', { durable: false });
    await cancelled;
    await waitUntil(() => deliveries.length === 2);
    assert.equal(
      deliveries.map(({ content, fields }) => `${content.toString()} ${fields.redelivered}`),
      ['held false', 'held true'],
    );
    resuming.ackAll();
    await waitUntil(async () => (await others[0].api('GET', 'queues/%2F/orders')).messages === 0);
    assert.is((await redeclared).messageCount, 0);
    assert.equal(
      (await others[0].api('GET', 'queues')).map(({ name }) => name),
      ['fleeting', 'orders'],
    );
  }));

test('declarations that race from every node are serializable', () =>
  withCluster(async (cluster) => {
    const [first] = cluster.nodes;
    const channels = await Promise.all(
      Array.from({ length: 30 }, (_, index) => cluster.nodes[index % 3].openChannel()),
    );
    await channels[0].assertExchange('passing', 'fanout', { autoDelete: true });
    await Promise.all(
      channels.map(async (channel, index) => {
        await channel.assertQueue('shared');
        await channel.assertQueue(`own ${index}`);
        await channel.bindQueue(`own ${index}`, 'passing', '');
      }),
    );
    assert.is((await first.api('GET', 'exchanges/%2F/passing/bindings/source')).length, 30);
    await Promise.all(channels.map((channel, index) => channel.deleteQueue(`own ${index}`)));
    assert.match((await expectRejection(first.api('GET', 'exchanges/%2F/passing'))).message, '404');

    await first.api('PUT', 'vhost-limits/%2F/max-queues', { value: 6 });
    const results = await Promise.allSettled(channels.map((channel, index) => channel.assertQueue(`late ${index}`)));
    assert.is(results.filter(({ status }) => status === 'fulfilled').length, 5);
    for (const node of cluster.nodes) assert.is((await node.api('GET', 'queues')).length, 6);
  }));

test('an alarm on one node blocks publishers on another, until that node exits', () =>
  withCluster(
    async (cluster) => {
      const connection = await cluster.node('n0').connect();
      const channel = await connection.createConfirmChannel();
      let reason: string | undefined;
      connection.on('blocked', (why) => (reason = why));
      const full = await cluster.add('n1', { diskFreeLimit: 2 ** 50 });
      await waitUntil(() => (channel.sendToQueue('nowhere', Buffer.from('a')), reason));
      assert.is(reason, 'low on disk');
      await full.kill();
      await channel.waitForConfirms();
    },
    { size: 1 },
  ));

test.run();
