import assert from 'node:assert/strict';
import type { ConfirmChannel, Message } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { TestConsumer, waitForRoundTrip } from '../harness/consumer.ts';
import type { TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { retryAssertion } from '../harness/async.ts';

export const area = new Suite('consuming');

const SIX_BODIES = ['a', 'b', 'c', 'd', 'e', 'f'];

/** Starts two consumers on queues of six messages each, and waits for `expected` unacked deliveries in total. */
async function startTwoConsumers(t: TestContext, channel: ConfirmChannel, expected: number): Promise<TestConsumer[]> {
  const queues = [await t.declareQueueWithMessages(SIX_BODIES), await t.declareQueueWithMessages(SIX_BODIES)];
  const consumers = [await TestConsumer.start(channel, queues[0]), await TestConsumer.start(channel, queues[1])];
  await retryAssertion(async () => {
    const [first, second] = [await channel.checkQueue(queues[0]), await channel.checkQueue(queues[1])];
    assert.equal(12 - first.messageCount - second.messageCount, expected);
    assert.equal(consumers[0].bufferedCount + consumers[1].bufferedCount, expected);
  });
  return consumers;
}

area.addCase('deliveries come in order, with tags counting from 1', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b']);
  const consumer = await t.consume(queue, { consumerTag: 'mine' });
  const fields = { consumerTag: 'mine', redelivered: false, exchange: '', routingKey: queue };
  assertMatches(
    await consumer.expectBodies('a', 'b'),
    [1, 2].map((deliveryTag) => ({ fields: { ...fields, deliveryTag } })),
  );
});

area.addCase('an ack lets one more message through the prefetch limit', async (t) => {
  const queue = await t.declareQueueWithMessages(SIX_BODIES);
  const consumer = await t.consume(queue, { prefetch: 2 });
  consumer.channel.ack((await consumer.expectBodies('a', 'b'))[1]);
  await consumer.expectBodies('c');
  await t.assertQueueContents(queue, ['d', 'e', 'f']);
});

area.addCase('a prefetch that is not global is a limit for each consumer', async (t) => {
  const channel = await t.openChannel();
  await channel.prefetch(2);
  assertMatches(await startTwoConsumers(t, channel, 4), [{ bufferedCount: 2 }, { bufferedCount: 2 }]);
});

area.addCase('a changed prefetch applies to running consumers', async (t) => {
  const queue = await t.declareQueueWithMessages(SIX_BODIES);
  const consumer = await t.consume(queue, { prefetch: 1 });
  await consumer.channel.prefetch(3);
  const unacked = t.differs('live-prefetch', { leveret: 3, rabbit: 1 });
  await consumer.takeMessages(unacked);
  await t.assertQueueContents(queue, SIX_BODIES.slice(unacked));
});

area.addCase('a global prefetch is shared by the channel, not the connection', async (t) => {
  const model = await t.connect();
  for (const channel of [await t.openChannel(model), await t.openChannel(model)]) {
    await channel.prefetch(3, true);
    await startTwoConsumers(t, channel, 3);
  }
});

area.addCase('a changed global prefetch acts at once', async (t) => {
  const queue = await t.declareQueueWithMessages(SIX_BODIES);
  const channel = await t.openChannel();
  await channel.prefetch(1, true);
  const consumer = await TestConsumer.start(channel, queue);
  await consumer.expectBodies('a');
  await channel.prefetch(3, true);
  await consumer.expectBodies('b', 'c');
  await t.assertQueueContents(queue, ['d', 'e', 'f']);
});

area.addCase('a prefetch for each consumer and then a global one both apply', async (t) => {
  const channel = await t.openChannel();
  await channel.prefetch(2);
  await channel.prefetch(3, true);
  assertMatches(await startTwoConsumers(t, channel, 3), [{ bufferedCount: 2 }, { bufferedCount: 1 }]);
});

area.addCase('a prefetch for each consumer lifts an earlier global one', async (t) => {
  const channel = await t.openChannel();
  await channel.prefetch(1, true);
  await channel.prefetch(2);
  await startTwoConsumers(t, channel, 4);
});

area.addCase('no-ack consumers and basic.get ignore prefetch', async (t) => {
  const queue = await t.declareQueueWithMessages(SIX_BODIES);
  const channel = await t.openChannel();
  await channel.prefetch(1);
  for (let count = 0; count < 3; count++) assert.ok(await channel.get(queue));
  await (await TestConsumer.start(channel, queue, { noAck: true })).expectBodies('d', 'e', 'f');
});

const REQUEUES: Record<string, (channel: ConfirmChannel, unacked: Message[]) => unknown> = {
  'nack in any order': (channel, [a, b, c]) => [b, c, a].forEach((message) => channel.nack(message)),
  'reject in any order': (channel, [a, b, c]) => [c, a, b].forEach((message) => channel.reject(message)),
  'nack with multiple': (channel, unacked) => channel.nack(unacked[2], true),
  'nack of tag 0 with multiple': (channel) => channel.nackAll(),
  recover: (channel) => channel.recover(),
  'closing the channel': (channel) => channel.close(),
};

for (const [requeueMethod, requeue] of Object.entries(REQUEUES)) {
  area.addCase(`${requeueMethod} restores the original position and sets redelivered`, async (t) => {
    const queue = await t.declareQueueWithMessages(['a', 'b', 'c', 'd']);
    const channel = await t.openChannel();
    await requeue(channel, [
      await t.waitForMessage(channel, queue),
      await t.waitForMessage(channel, queue),
      await t.waitForMessage(channel, queue),
    ]);
    const messages = await t.assertQueueContents(queue, ['a', 'b', 'c', 'd']);
    assert.deepEqual(
      messages.map(({ fields }) => fields.redelivered),
      [true, true, true, false],
    );
  });
}

area.addCase('a lost connection requeues its deliveries', async (t) => {
  const queue = await t.declareQueueWithMessages(['a']);
  const client = await t.openRawClient();
  await client.receive(queue, { noAck: false });
  client.destroy();
  assertMatches(await t.assertQueueContents(queue, ['a']), [{ fields: { redelivered: true } }]);
});

area.addCase('an ack with multiple settles up to its tag, and with tag 0 everything', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b', 'c']);
  const first = await t.consume(queue);
  first.channel.ack((await first.takeMessages(3))[1], true);
  await first.channel.close();
  const second = await t.consume(queue);
  await second.expectBodies('c');
  second.channel.ackAll();
  await second.channel.close();
  await t.publishToQueue(queue, ['marker']);
  await t.assertQueueContents(queue, ['marker']);
});

area.addCase('basic.cancel does not requeue, and its deliveries can still be acked', async (t) => {
  const queue = await t.declareQueueWithMessages(['acked', 'left']);
  const consumer = await t.consume(queue);
  const [acked] = await consumer.takeMessages(2);
  await consumer.cancel();
  await t.assertQueueContents(queue, []);
  consumer.channel.ack(acked);
  await waitForRoundTrip(consumer.channel);
  await consumer.channel.close();
  await t.assertQueueContents(queue, ['left']);
});

area.addCase('deleting a queue cancels the consumers that announced consumer_cancel_notify', async (t) => {
  const queue = await t.declareQueue();
  const [unaware, aware] = [
    await t.openRawClient(),
    await t.openRawClient({ capabilities: ['consumer_cancel_notify'] }),
  ];
  for (const client of [unaware, aware]) await client.call('basic.consume', { queue, tag: 'mine' });
  await (await t.getSetupChannel()).deleteQueue(queue);
  assert.deepEqual(await aware.expect('basic.cancel'), { tag: 'mine', noWait: true });
  for (const client of [unaware, aware]) await client.call('basic.qos');
});

area.addCase('a channel that deletes the queue it consumes gets delete-ok before basic.cancel', async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient({ capabilities: ['consumer_cancel_notify'] });
  await client.call('basic.consume', { queue });
  await client.call('queue.delete', { queue });
  await client.expect('basic.cancel');
});

area.addCase('consumers of equal priority are served round-robin', async (t) => {
  const queue = await t.declareQueue();
  const [first, second] = [await t.consume(queue), await t.consume(queue)];
  await t.publishToQueue(queue, SIX_BODIES);
  const bodiesByConsumer = [await first.takeMessages(3), await second.takeMessages(3)].map((deliveries) =>
    deliveries.map(({ content }) => content).join(''),
  );
  assert.deepEqual(bodiesByConsumer.toSorted(), ['ace', 'bdf']);
});

area.addCase('a lower x-priority gets messages only while all higher ones are at their limit', async (t) => {
  const queue = await t.declareQueue();
  const low = await t.consume(queue, { priority: -1 });
  const normal = await t.consume(queue, { prefetch: 2 });
  const high = await t.consume(queue, { priority: 5, prefetch: 2 });
  await t.publishToQueue(queue, SIX_BODIES);
  await high.expectBodies('a', 'b');
  await normal.expectBodies('c', 'd');
  await low.expectBodies('e', 'f');
});

area.addCase(
  'a single active consumer gets everything, and the next takes over without waiting for acks',
  async (t) => {
    const queue = await t.declareQueue({ 'x-single-active-consumer': true });
    const [first, second] = [await t.consume(queue), await t.consume(queue, { priority: 10 })];
    assert.equal((await first.channel.checkQueue(queue)).consumerCount, 2);
    await t.publishToQueue(queue, ['a', 'b']);
    await first.expectBodies('a', 'b');
    await first.cancel();
    await t.publishToQueue(queue, ['c']);
    await second.expectBodies('c');
  },
);

area.addCase('an exclusive consumer on a single-active-consumer queue is a 403', async (t) => {
  const queue = await t.declareQueue({ 'x-single-active-consumer': true });
  await t.assertClosesWith((channel) => channel.consume(queue, () => {}, { exclusive: true }), 403, /exclusive/);
});

area.addCase('message priority: absent is 0, the maximum caps, and each level keeps its order', async (t) => {
  const queue = await t.declareQueue({ 'x-max-priority': 5 });
  const priorities = { a: undefined, b: 0, c: 3, d: 5, e: 200, f: 5, g: undefined };
  for (const [body, priority] of Object.entries(priorities)) await t.publishToQueue(queue, [body], { priority });
  await t.assertQueueContents(queue, ['d', 'e', 'f', 'c', 'a', 'b', 'g']);
});

area.addCase('message priority needs x-max-priority', async (t) => {
  const queue = await t.declareQueueWithMessages(['low']);
  await t.publishToQueue(queue, ['high'], { priority: 9 });
  await t.assertQueueContents(queue, ['low', 'high']);
});

area.addCase('a delivery unacked past x-consumer-timeout closes the channel with 406 and is requeued', async (t) => {
  t.onlyOnLeveret('ack-timeout'); // RabbitMQ looks for late deliveries only once a minute.
  const queue = await t.declareQueueWithMessages(['a'], { 'x-consumer-timeout': 200 });
  const client = await t.openRawClient();
  await client.receive(queue, { noAck: false });
  await client.expectClose('channel', 406, 'delivery acknowledgement on channel 1 timed out…');
  client.send('channel.close-ok');
  await t.assertQueueContents(queue, ['a']);
});
