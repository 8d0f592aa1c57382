import type { Channel } from 'amqplib';
import * as assert from 'uvu/assert';
import type { BrokerProcess } from '../support/broker-process.ts';
import { waitForCloseError } from '../support/clients.ts';
import { withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { EtcdProxy } from './support/etcd-proxy.ts';
import { listEtcdKeys } from './support/etcd-keys.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(4);

const EXCLUSIVE = { exclusive: true };

const listNames = async (node: BrokerProcess, path: string): Promise<string[]> =>
  (await node.api('GET', path)).map(({ name }) => name);

const listBindingKeys = async (node: BrokerProcess, exchange: string): Promise<string[]> =>
  (await node.api('GET', `exchanges/%2F/${exchange}/bindings/source`)).map(({ routing_key: key }) => key);

async function publishConfirmed(node: BrokerProcess, exchange: string, key: string, body: string) {
  const channel = await node.openConfirmChannel();
  channel.publish(exchange, key, Buffer.from(body));
  await channel.waitForConfirms();
}

async function getBody(channel: Channel, queue: string) {
  const message = await channel.get(queue, { noAck: true });
  return message && message.content.toString();
}

test('exclusive queues are never in etcd, work without it, reach a new node, and are deleted with their owner', () =>
  withCluster(
    async (cluster) => {
      const [[first, second], [etcd]] = [cluster.nodes, cluster.etcd];
      const connection = await first.connect();
      const channel = await connection.createChannel();
      await channel.assertQueue('early', { ...EXCLUSIVE, arguments: { 'x-partitions': 2 } });
      for (const exchange of ['unbound', 'orphaned']) {
        await channel.assertExchange(exchange, 'fanout', { autoDelete: true });
        await channel.bindQueue('early', exchange, '');
      }
      assert.not.match((await listEtcdKeys(etcd)).join(), 'early');
      const third = await cluster.add('n2');
      await publishConfirmed(third, 'orphaned', '', 'from a new node');
      assert.is(await getBody(channel, 'early'), 'from a new node');
      await cluster.waitUntilHealthy();

      await etcd.kill();
      const { queue } = await channel.assertQueue('', EXCLUSIVE);
      const bodies: string[] = [];
      const { consumerTag } = await channel.consume(queue, (delivery) => bodies.push(delivery!.content.toString()), {
        noAck: true,
      });
      for (const node of cluster.nodes) {
        await channel.bindQueue(queue, 'amq.direct', cluster.getNodeName(node));
        await publishConfirmed(node, 'amq.direct', cluster.getNodeName(node), cluster.getNodeName(node));
      }
      await waitUntil(() => bodies.length === 3);
      assert.equal(bodies, ['n0', 'n1', 'n2']);
      await channel.cancel(consumerTag);
      await channel.deleteQueue(queue, { ifEmpty: true });
      await channel.unbindQueue('early', 'unbound', '');
      for (const node of cluster.nodes) assert.equal(await listNames(node, 'queues'), ['early']);

      await etcd.restart();
      await waitUntil(async () => !(await listNames(second, 'exchanges')).includes('unbound'));
      assert.ok((await listNames(second, 'exchanges')).includes('orphaned'));
      await first.kill();
      for (const node of [second, third]) {
        await waitUntil(async () => !(await listNames(node, 'exchanges')).includes('orphaned'));
        await waitUntil(async () => (await listNames(node, 'queues')).length === 0);
      }
    },
    { size: 2 },
  ));

test('exclusive queues obey names, limits, policies, operators and deletions from every node', () =>
  withCluster(async ({ nodes }) => {
    const [first, second, third] = nodes;
    const connections = await Promise.all([...nodes, ...nodes].map((node) => node.connect()));
    async function countSuccesses(declare: (channel: Channel, index: number) => Promise<unknown>) {
      const channels = await Promise.all(connections.map((connection) => connection.createChannel()));
      const results = await Promise.allSettled(channels.map(declare));
      for (const result of results) if (result.status === 'rejected') assert.match(result.reason.message, /40[56]/);
      return results.filter(({ status }) => status === 'fulfilled').length;
    }
    for (let round = 0; round < 12; round++) {
      // In the later rounds, one of the contenders declares a durable queue.
      const count = await countSuccesses((channel, index) =>
        channel.assertQueue(`lock ${round}`, { exclusive: index !== round - 6 }),
      );
      assert.is(count, 1, `round ${round}`);
    }
    await first.api('PUT', 'vhost-limits/%2F/max-queues', { value: 14 });
    assert.is(await countSuccesses((channel) => channel.assertQueue('', EXCLUSIVE)), 2);
    for (const node of nodes) assert.is((await listNames(node, 'queues')).length, 14);
    await first.api('DELETE', 'vhost-limits/%2F/max-queues');

    const channel = await first.openConfirmChannel();
    await channel.assertQueue('private', EXCLUSIVE);
    await second.api('PUT', 'policies/%2F/short', {
      pattern: 'private',
      definition: { 'max-length': 1, 'ha-mode': 'all' },
    });
    await second.api('PUT', 'exchanges/%2F/events', { type: 'direct' });
    await second.api('POST', 'bindings/%2F/e/events/q/private', { routing_key: 'key' });
    for (const body of ['dropped', 'kept']) await publishConfirmed(third, 'events', 'key', body);
    assert.is(await getBody(channel, 'private'), 'kept');
    const { exclusive, policy, node: leader } = await third.api('GET', 'queues/%2F/private');
    assert.equal([exclusive, policy, leader], [true, 'short', 'n0']);
    assert.match((await expectRejection(third.api('DELETE', 'exchanges/%2F/events?if-unused=true'))).message, 'in use');
    await third.api('DELETE', 'exchanges/%2F/events');
    await third.api('PUT', 'exchanges/%2F/events', { type: 'direct' });
    for (const node of nodes) assert.equal(await listBindingKeys(node, 'events'), []);
    await third.api('DELETE', 'queues/%2F/private');
    for (const node of nodes) assert.not.ok((await listNames(node, 'queues')).includes('private'));

    await first.api('PUT', 'vhosts/other');
    await first.api('PUT', 'permissions/other/guest', { configure: '.*', write: '.*', read: '.*' });
    const tenant = await second.openChannel({ vhost: 'other' });
    await tenant.assertQueue('private', EXCLUSIVE);
    await tenant.bindQueue('private', 'amq.topic', '#');
    await third.api('DELETE', 'vhosts/other');
    await third.api('PUT', 'vhosts/other');
    for (const node of nodes) {
      assert.equal(await listNames(node, 'queues/other'), []);
      assert.not.ok((await listNames(node, 'cluster/queues')).includes('private'));
    }
  }));

test('after a network partition the nodes exchange their exclusive queues, and the older claim keeps a name', () =>
  ClusterProxy.withCluster(async ({ nodes: [first, second] }, linkProxy) => {
    const [winner, loserConnection] = [await first.openChannel(), await second.connect()];
    await winner.assertQueue('deleted', EXCLUSIVE);
    await winner.assertQueue('rebound', EXCLUSIVE);
    await winner.bindQueue('rebound', 'amq.direct', 'old');
    const other = await second.openChannel();
    linkProxy.partition('n0', 'n1');
    await Promise.all([winner.deleteQueue('deleted'), other.assertQueue('added', EXCLUSIVE)]);
    await winner.unbindQueue('rebound', 'amq.direct', 'old');
    await winner.bindQueue('rebound', 'amq.direct', 'new');
    await winner.assertQueue('contested', EXCLUSIVE);
    await (await loserConnection.createChannel()).assertQueue('contested', EXCLUSIVE);
    const closed = waitForCloseError(loserConnection);

    linkProxy.heal();
    assert.match((await closed).message, /exclusive queue 'contested'.*was deleted/);
    for (const node of [first, second]) {
      await waitUntil(async () => (await listNames(node, 'queues')).join() === 'added,contested,rebound');
      assert.equal(await listBindingKeys(node, 'amq.direct'), ['new']);
    }
    await publishConfirmed(second, '', 'contested', 'to the winner');
    assert.is(await getBody(winner, 'contested'), 'to the winner');
  }, 2));

test('a binding of an exclusive queue reaches a partitioned node through a relay, also after it restarts', () =>
  ClusterProxy.withCluster(async ({ nodes: [first, second] }, linkProxy) => {
    const channel = await first.openChannel();
    linkProxy.partition('n0', 'n1');
    await channel.assertQueue('private', EXCLUSIVE);
    await waitUntil(async () => (await listNames(second, 'queues')).includes('private'));
    await channel.bindQueue('private', 'amq.direct', 'key');
    await publishConfirmed(second, 'amq.direct', 'key', 'relayed');
    assert.is(await getBody(channel, 'private'), 'relayed');
    await second.crashAndRestart();
    await waitUntil(async () => (await listBindingKeys(second, 'amq.direct')).includes('key'));
  }));

test('a bind that races the deletion of its exchange is not lost after bind-ok', () =>
  withCluster(
    async (cluster) => {
      const etcdProxy = await EtcdProxy.start(cluster.etcd[0]);
      const deleter = await cluster.add('n1', { etcd: [etcdProxy.url] });
      await cluster.waitUntilHealthy();
      const channel = await cluster.node('n0').openChannel();
      await channel.assertExchange('events', 'fanout');
      await channel.assertQueue('private', EXCLUSIVE);
      let isInFlight = false;
      etcdProxy.dropRequestIf = (request) =>
        request.includes(btoa('/leveret/head')) && request.includes('request_delete_range') && (isInFlight = true);
      const deletion = deleter.api('DELETE', 'exchanges/%2F/events?if-unused=true');
      await waitUntil(() => isInFlight);
      etcdProxy.heal();
      const [{ message }] = await Promise.all([expectRejection(channel.bindQueue('private', 'events', '')), deletion]);
      assert.match(message, "no exchange 'events'");
    },
    { size: 1 },
  ));

test.run();
