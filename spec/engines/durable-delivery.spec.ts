import type { Message } from 'amqplib';
import { mock } from 'node:test';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { GET_TIMEOUT_MS } from '../../lib/engines/classic/dispatcher.ts';
import { Store } from '../../lib/storage/store.ts';
import { EmbeddedBroker } from '../support/broker.ts';
import { withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { getBodies, declareAndPublish, publishMessages, subscribe, waitForReadyCount } from '../support/messages.ts';

const QUORUM = { 'x-queue-type': 'quorum' };
const BURST = Array.from({ length: 50 }, (_, index) => `${index}`);

let broker: EmbeddedBroker;

/** Defers every flush callback until the returned function is called. */
function suspendFlushNotices() {
  const mocked = mock.method(Store.prototype, 'onDurable', () => {});
  return () => {
    const { calls } = mocked.mock;
    mocked.mock.restore();
    for (const call of calls) (call.this as Store).onDurable(call.arguments[0]!);
  };
}

test.before(async () => {
  broker = await EmbeddedBroker.start();
});
test.after.each(() => mock.restoreAll());
test.after(() => broker.dispose());

test('a quorum queue gives consumers and basic.get only durable messages', async () => {
  for (const mode of ['ack', 'no-ack', 'get']) {
    const publisher = await declareAndPublish(broker, mode, [], { arguments: QUORUM });
    const consumer = await broker.openChannel();
    const received: Message[] = [];
    if (mode !== 'get')
      await consumer.consume(mode, (message) => received.push(message!), { noAck: mode === 'no-ack' });
    const resumeFlushNotices = suspendFlushNotices();
    publisher.sendToQueue(mode, Buffer.from('message'));
    await waitForReadyCount(publisher, mode, 1);
    if (mode === 'get') void consumer.get(mode).then((message) => received.push(message as Message));
    assert.is((await broker.api('GET', `queues/%2F/${mode}`)).messages_ready, 1, mode);
    resumeFlushNotices();
    await waitUntil(() => received.length > 0);
    assert.equal(getBodies(received), ['message']);
  }
});

test('basic.get times out on a message that does not become durable, and leaves it in the queue', async () => {
  const publisher = await declareAndPublish(broker, 'unflushed', [], { arguments: QUORUM });
  const consumer = await broker.openChannel();
  const resumeFlushNotices = suspendFlushNotices();
  publisher.sendToQueue('unflushed', Buffer.from('message'));
  await waitForReadyCount(publisher, 'unflushed', 1);
  const setTimer = setTimeout;
  const timers = mock.method(globalThis, 'setTimeout', (callback: () => void, delayMs: number, ...args: []) =>
    setTimer(callback, delayMs === GET_TIMEOUT_MS ? 1 : delayMs, ...args),
  );
  assert.match((await expectRejection(consumer.get('unflushed', { noAck: true }))).message, /406.*not durable/);
  timers.mock.restore();
  resumeFlushNotices();
  assert.equal(getBodies([(await publisher.get('unflushed')) as Message]), ['message']);
});

test('no limit discards a message that waits only for its flush', async () => {
  const cases = {
    ttl: { 'x-message-ttl': 0 },
    'drop-head': { 'x-max-length': 1 },
    'reject-publish': { 'x-max-length-bytes': 1, 'x-overflow': 'reject-publish' },
  };
  for (const [name, args] of Object.entries(cases)) {
    const channel = await declareAndPublish(broker, name, [], { arguments: { ...QUORUM, ...args } });
    const receive = await subscribe(channel, name);
    await publishMessages(channel, name, BURST);
    assert.equal(getBodies(await receive(BURST.length)), BURST, name);
  }
});

test('limits still apply to what the consumers have no credit for', async () => {
  for (const overflow of ['drop-head', 'reject-publish']) {
    const name = `limited-${overflow}`;
    const channel = await declareAndPublish(broker, name, [], {
      arguments: { ...QUORUM, 'x-max-length': 2, 'x-overflow': overflow },
    });
    await channel.prefetch(3);
    const receive = await subscribe(channel, name);
    const confirmed = publishMessages(channel, name, BURST);
    await (overflow === 'drop-head' ? confirmed : expectRejection(confirmed));
    assert.equal(getBodies(await receive(3)), BURST.slice(0, 3));
    await waitForReadyCount(channel, name, 2);
    channel.ackAll();
    assert.equal(getBodies(await receive(2)), overflow === 'drop-head' ? BURST.slice(-2) : BURST.slice(3, 5));
  }
});

test('a replicated quorum queue delivers a message once enough replicas have it', () =>
  withCluster(
    async (cluster) => {
      await cluster
        .node('n0')
        .api('PUT', 'policies/%2F/both', { pattern: '^orders$', definition: { 'ha-min-in-sync': 2 } });
      await declareAndPublish(cluster.node('n0'), 'orders', [], { arguments: QUORUM });
      const { leader, others } = await cluster.getQueueRoles('orders');
      const channel = await leader.openConfirmChannel();
      const receive = await subscribe(channel, 'orders');
      await others[0].kill();
      channel.sendToQueue('orders', Buffer.from('order'));
      await waitForReadyCount(channel, 'orders', 1);
      await others[0].restart();
      assert.equal(getBodies(await receive(1)), ['order']);
    },
    { size: 2 },
  ));

test.run();
