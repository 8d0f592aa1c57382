import type { ConfirmChannel } from 'amqplib';
import { mock } from 'node:test';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { ClassicQueue } from '../../lib/engines/classic/classic-queue.ts';
import { DurabilityGate } from '../../lib/engines/classic/durability-gate.ts';
import { Expiry } from '../../lib/engines/classic/expiry.ts';
import { SubQueue } from '../../lib/engines/common/sub-queue.ts';
import { ConsumerGroup } from '../../lib/engines/stream/consumer-group.ts';
import { Retention } from '../../lib/engines/stream/retention.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import type { Clients } from '../support/clients.ts';
import { withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { addUser, sendRequest, getStatusCode } from '../support/http-client.ts';
import { getBodies, declareAndPublish, publishMessages, subscribe, drainQueue } from '../support/messages.ts';
import { pinReplicas } from '../cluster/support/placement.ts';
import { appendMalformedRecords } from './support/malformed-records.ts';

const STREAM = { 'x-queue-type': 'stream' };
const EXPIRING = { 'x-message-ttl': 3_600_000, 'x-dead-letter-exchange': 'amq.fanout' };
const HEALTH_CHECK = 'health/checks/failed-queues';

const getQueue = (broker: Clients, name: string) => broker.api('GET', `queues/%2F/${name}`);
const restartQueue = (broker: Clients, name: string) => broker.api('PUT', `queues/%2F/${name}/restart`);

function waitForState(broker: Clients, name: string, state: string) {
  return waitUntil(async () => {
    const queue = await getQueue(broker, name);
    return queue.state === state && queue;
  });
}

/** Makes the next call of a method throw. */
function injectFault(object: object, method: string) {
  const mocked = mock.method(object as Record<string, () => void>, method, () => {
    mocked.mock.restore();
    throw new Error(`injected into ${method}`);
  });
}

/** Declares a queue whose logs are stored, and empty. */
async function declareUsedQueue(broker: Clients, name: string, args: object) {
  await (await declareAndPublish(broker, name, ['purged'], { arguments: args })).purgeQueue(name);
}

async function assertRejectsClients(broker: Clients, name: string) {
  assert.match(
    (await expectRejection(publishMessages(await broker.openConfirmChannel(), name, ['nacked']))).message,
    'nacked',
  );
  const expectedError = new RegExp(`406.*queue '${name}' in vhost '/' has failed`);
  assert.match((await expectRejection((await broker.openChannel()).consume(name, () => {}))).message, expectedError);
  assert.match((await expectRejection((await broker.openChannel()).get(name))).message, expectedError);
}

test.after.each(() => mock.restoreAll());

test('a broker starts with malformed records, and only their queues fail', () =>
  withBrokerProcess(async (broker) => {
    for (const name of ['repaired', 'purged', 'deleted']) await declareUsedQueue(broker, name, EXPIRING);
    await declareAndPublish(broker, 'healthy', ['kept']);
    await broker.kill('SIGTERM');
    await appendMalformedRecords(broker.dataDir, { repaired: 'p0', purged: 'p0', deleted: 'p0' });
    await broker.restart();
    await waitForState(broker, 'repaired', 'failed');
    await broker.crashAndRestart();

    const queue = await waitForState(broker, 'repaired', 'failed');
    assert.is(queue.messages_ready, 1);
    assert.match(queue.failure_reason, 'field');
    assert.match(broker.output, /"queue":"repaired".*queue failed/);
    await assertRejectsClients(broker, 'repaired');
    const channel = await broker.openConfirmChannel();
    assert.equal(getBodies(await drainQueue(channel, 'healthy', 1)), ['kept']);
    for (const name of ['purged', 'deleted']) await waitForState(broker, name, 'failed');
    const health = await sendRequest(broker, 'GET', HEALTH_CHECK);
    assert.is(health.status, 503);
    assert.equal(health.body.queues.map(({ name }) => name).sort(), ['deleted', 'purged', 'repaired']);
    assert.is(await getStatusCode(broker, 'GET', HEALTH_CHECK, await addUser(broker, 'outsider', 'management')), 200);
    const restricted = await addUser(broker, 'restricted', 'management', '^other$');
    assert.is(await getStatusCode(broker, 'PUT', 'queues/%2F/repaired/restart', restricted), 401);

    assert.is((await channel.deleteQueue('deleted')).messageCount, 1);
    assert.is((await channel.purgeQueue('purged')).messageCount, 1);
    await broker.api('POST', 'queues/%2F/repaired/messages/delete', { ids: ['p0-1'] });
    await waitUntil(async () => (await getQueue(broker, 'repaired')).messages === 0);
    for (const name of ['purged', 'repaired']) {
      await restartQueue(broker, name);
      await publishMessages(channel, name, ['new']);
      assert.equal(getBodies(await drainQueue(channel, name, 1)), ['new']);
    }
    assert.is(await getStatusCode(broker, 'GET', HEALTH_CHECK), 200);
  }));

test('the internal queues of delayed and prepared messages fail, and an administrator recovers them', () =>
  withBroker(async (broker) => {
    const internalNames = ['amq.delayed.later', 'amq.prepared'];
    let channel = await declareAndPublish(broker, 'orders', []);
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.bindQueue('orders', 'later', '');
    await publishMessages(channel, ['later', ''], ['purged'], { headers: { 'x-delay': 3_600_000 } });
    await publishMessages(channel, 'orders', ['purged'], { headers: { 'x-prepare-id': 'first' } });
    await broker.running.close();
    await appendMalformedRecords(broker.dataDir, { 'amq.delayed.later': 'due.0.0', 'amq.prepared': 'prepared' });
    await broker.restart();

    await waitUntil(async () => (await sendRequest(broker, 'GET', HEALTH_CHECK)).body.queues?.length === 2);
    channel = await declareAndPublish(broker, 'orders', ['direct']);
    await expectRejection(publishMessages(channel, ['later', ''], ['nacked'], { headers: { 'x-delay': 1 } }));
    const user = await addUser(broker, 'user', 'management', '.*');
    for (const name of internalNames) {
      assert.is(await getStatusCode(broker, 'DELETE', `queues/%2F/${name}/contents`, user), 401);
      await broker.api('DELETE', `queues/%2F/${name}/contents`);
      await restartQueue(broker, name);
    }
    await publishMessages(channel, 'orders', ['prepared'], { headers: { 'x-prepare-id': 'second' } });
    await publishMessages(channel, ['amq.prepared', 'commit'], [''], { headers: { 'x-prepare-id': 'second' } });
    await publishMessages(channel, ['later', ''], ['delayed'], { headers: { 'x-delay': 1 } });
    assert.equal(getBodies(await drainQueue(channel, 'orders', 3)).sort(), ['delayed', 'direct', 'prepared']);
  }));

test('a read callback that throws stops its queue, not the store', () =>
  withBroker(async (broker) => {
    await declareAndPublish(broker, 'events', ['kept'], { arguments: STREAM });
    await broker.running.close();
    await appendMalformedRecords(broker.dataDir, { events: 'messages' });
    await broker.restart();
    const channel = await broker.openConfirmChannel();
    await channel.consume('events', () => {}, { arguments: { 'x-stream-offset': 'first', 'x-stream-filter': 'red' } });
    assert.is((await waitForState(broker, 'events', 'failed')).messages, 2);
    await declareAndPublish(broker, 'healthy', ['confirmed']);
  }));

test('a fault on any path cancels the consumers, keeps the messages, and ends with a restart', () =>
  withBroker(async (broker) => {
    type Trigger = (channel: ConfirmChannel, name: string) => unknown;
    const publish: Trigger = (channel, name) => channel.sendToQueue(name, Buffer.from('second'));
    const setPolicy: Trigger = (_, name) =>
      broker.api('PUT', `policies/%2F/${name}`, { pattern: name, definition: { 'max-length-bytes': 1000 } });
    const ack: Trigger = (channel) => channel.ackAll();
    const requeue: Trigger = (channel) => channel.nackAll();
    const cases: [name: string, args: object, object: object, method: string, trigger: Trigger][] = [
      ['publish', {}, ClassicQueue.prototype, 'append', publish],
      ['reconfigure', {}, ClassicQueue.prototype, 'reconfigure', setPolicy],
      ['microtask', EXPIRING, Expiry.prototype, 'hasExpired', requeue],
      ['settlement', {}, SubQueue.prototype, 'remove', ack],
      ['partition', { 'x-partitions': 2 }, SubQueue.prototype, 'acquire', requeue],
      ['quorum-flush', { 'x-queue-type': 'quorum' }, DurabilityGate.prototype, 'isDurable', publish],
      ['stream-flush', STREAM, Retention.prototype, 'enforce', publish],
      ['group-settlement', STREAM, ConsumerGroup.prototype, 'settle', ack],
    ];
    for (const [name, args, object, method, trigger] of cases) {
      const channel = await declareAndPublish(broker, name, ['first'], { arguments: args });
      const options = { arguments: args === STREAM ? { 'x-group': 'group', 'x-stream-offset': 'first' } : {} };
      const received: unknown[] = [];
      await channel.consume(name, (message) => received.push(message), options);
      await waitUntil(() => received.length === 1);
      injectFault(object, method);
      await trigger(channel, name);
      await waitUntil(() => received.includes(null));
      assert.match((await waitForState(broker, name, 'failed')).failure_reason, `injected into ${method}`);
      await restartQueue(broker, name);
      assert.equal(getBodies(await (await subscribe(channel, name, options))(1)), ['first'], name);
    }
  }));

test('a fault in a constructor or in a timer stops only its queue, and does not auto-delete it', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'events', ['kept'], { arguments: STREAM });
    await channel.consume('events', () => {}, { arguments: { 'x-group': 'group' } });
    injectFault(ConsumerGroup, 'hasCommittedOffset');
    await broker.restart();
    assert.is((await waitForState(broker, 'events', 'failed')).messages, 1);
    injectFault(ConsumerGroup, 'hasCommittedOffset');
    assert.match((await expectRejection(restartQueue(broker, 'events'))).message, /400.*injected/);
    await restartQueue(broker, 'events');
    assert.is((await getQueue(broker, 'events')).state, 'running');

    const consumer = await declareAndPublish(broker, 'temporary', ['unacked'], { autoDelete: true });
    await consumer.prefetch(1);
    await (
      await subscribe(consumer, 'temporary')
    )(1);
    injectFault(SubQueue.prototype, 'acquire');
    await publishMessages(consumer, 'temporary', ['expires'], { expiration: 20 });
    assert.is((await waitForState(broker, 'temporary', 'failed')).messages, 2);
  }));

test("a queue that fails on a cluster's leader is reported, purged and restarted through another node", () =>
  withCluster(
    async (cluster) => {
      const [leader, other] = cluster.nodes;
      await pinReplicas(cluster, 'orders', ['n0']);
      await declareUsedQueue(leader, 'orders', EXPIRING);
      await leader.kill('SIGTERM');
      await appendMalformedRecords(leader.dataDir, { orders: 'p0' });
      await leader.restart();

      assert.is((await waitForState(other, 'orders', 'failed')).messages, 1);
      assert.is(await getStatusCode(other, 'GET', HEALTH_CHECK), 503);
      await assertRejectsClients(other, 'orders');
      await other.api('DELETE', 'queues/%2F/orders/contents');
      await waitForState(other, 'orders', 'failed');
      await restartQueue(leader, 'orders');
      await waitForState(other, 'orders', 'running');
      const channel = await declareAndPublish(other, 'orders', ['new'], { arguments: EXPIRING });
      assert.equal(getBodies(await drainQueue(channel, 'orders', 1)), ['new']);
    },
    { size: 2 },
  ));

test.run();
