import assert from 'node:assert/strict';
import type { Message } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { getBodyString, type TestConsumer } from '../harness/consumer.ts';
import { encodePath } from '../harness/management.ts';
import type { Action, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { retryAssertion } from '../harness/async.ts';

export const area = new Suite('partitions', { extension: 'partitions' });

const FOUR_PARTITIONS = { 'x-partitions': 4 };
const STREAM = { ...FOUR_PARTITIONS, 'x-queue-type': 'stream' };
/** The CRC-32 of each, modulo 4, is its index. */
const KEYS = ['d', 'b', 'e', 'a'];

const getPartition = (message: Message): number => message.properties.headers?.['x-partition'];
const getDistinctPartitions = (messages: Message[]): number[] =>
  [...new Set(messages.map(getPartition))].sort((a, b) => a - b);

/** Publishes `rounds` messages to each partition, with bodies such as `d0`. */
async function publishToAllPartitions(t: TestContext, queue: string, rounds = 1): Promise<void> {
  for (let round = 0; round < rounds; round++) {
    await Promise.all(
      KEYS.map((key) => t.publishToQueue(queue, [key + round], { headers: { 'x-partition-key': key } })),
    );
  }
}

async function consumeAndAck(consumer: TestConsumer, count: number): Promise<Message[]> {
  const messages: Message[] = [];
  while (messages.length < count) {
    messages.push(await consumer.nextMessage());
    consumer.channel.ack(messages.at(-1)!);
  }
  return messages;
}

area.addCase('x-partition-key selects the partition, and order holds for each key', async (t) => {
  const queue = await t.declareQueue(FOUR_PARTITIONS);
  await publishToAllPartitions(t, queue, 3);
  await t.waitForReadyCount(queue, 12);
  const messages = await consumeAndAck(await t.consume(queue, { prefetch: 1 }), 12);
  for (const [partition, key] of KEYS.entries()) {
    const partitionMessages = messages.filter((message) => getPartition(message) === partition);
    assert.deepEqual(partitionMessages.map(getBodyString), [`${key}0`, `${key}1`, `${key}2`]);
  }
});

area.addCase('without the header, the routing key selects the partition', async (t) => {
  const [exchange, queue] = [await t.declareExchange('fanout'), await t.declareQueue(FOUR_PARTITIONS)];
  await t.bindQueue(queue, exchange);
  for (const key of KEYS) await t.publish(exchange, key, key);
  for (const message of await (await t.consume(queue)).takeMessages(4)) {
    assert.equal(getPartition(message), KEYS.indexOf(getBodyString(message)));
  }
});

area.addCase('consumers share the partitions evenly, and take over those of one that leaves', async (t) => {
  const queue = await t.declareQueue(FOUR_PARTITIONS);
  const [first, second] = [await t.consume(queue), await t.consume(queue)];
  await publishToAllPartitions(t, queue, 2);
  const assignments = [
    getDistinctPartitions(await consumeAndAck(first, 4)),
    getDistinctPartitions(await second.takeMessages(4)),
  ];
  assert.deepEqual(
    assignments.map((assignment) => assignment.length),
    [2, 2],
  );
  assert.deepEqual(
    assignments.flat().sort((a, b) => a - b),
    [0, 1, 2, 3],
  );
  await second.channel.close();
  const inherited = await first.takeMessages(4);
  assert.deepEqual(getDistinctPartitions(inherited), assignments[1]);
  assert.ok(inherited.every(({ fields }) => fields.redelivered));
});

area.addCase('a partition is reassigned only after its deliveries are settled', async (t) => {
  const queue = await t.declareQueue(FOUR_PARTITIONS);
  const first = await t.consume(queue);
  await publishToAllPartitions(t, queue);
  await first.takeMessages(4);
  const second = await t.consume(queue);
  await publishToAllPartitions(t, queue);
  const kept = getDistinctPartitions(await first.takeMessages(2));
  await t.waitForReadyCount(queue, 2);
  assert.equal(second.bufferedCount, 0);
  first.channel.ackAll();
  assert.ok(getDistinctPartitions(await second.takeMessages(2)).every((partition) => !kept.includes(partition)));
});

area.addCase('in a stream each group shares the partitions, and a lone reader gets them all', async (t) => {
  const stream = await t.declareQueue(STREAM);
  const join = (group?: string): Promise<TestConsumer> =>
    t.consume(stream, { prefetch: 10, arguments: { 'x-group': group, 'x-stream-offset': 'first' } });
  const [first, second, audit, reader] = [await join('work'), await join('work'), await join('audit'), await join()];
  await publishToAllPartitions(t, stream);
  for (const messages of [
    [...(await first.takeMessages(2)), ...(await second.takeMessages(2))],
    await audit.takeMessages(4),
    await reader.takeMessages(4),
  ]) {
    assert.deepEqual(getDistinctPartitions(messages), [0, 1, 2, 3]);
    assert.ok(messages.every(({ properties }) => properties.headers?.['x-stream-offset'] === 0));
  }
});

area.addCase('the API rewinds a group in one partition', async (t) => {
  const stream = await t.declareQueue(STREAM);
  const member = await t.consume(stream, { arguments: { 'x-group': 'work' } });
  await publishToAllPartitions(t, stream);
  await consumeAndAck(member, 4);
  const groups = encodePath`queues/${t.vhost}/${stream}/groups`;
  await t.api.send('POST', `${groups}/work/rewind`, { to: 'first', partition: 2 });
  await member.expectBodies('e0');
  const positions = [0, 0, 1, 0].map((lag, partition) => ({ partition, lag }));
  await retryAssertion(async () => assertMatches(await t.api.get(groups), [{ lag: 1, consumers: 1, positions }]));
  assert.equal(await t.api.requestStatus('POST', `${groups}/work/rewind`, { to: 0, partition: 4 }), 400);
});

area.addCase('get, purge and delete cover all partitions', async (t) => {
  const queue = await t.declareQueue(FOUR_PARTITIONS);
  const channel = await t.getSetupChannel();
  await publishToAllPartitions(t, queue);
  assert.deepEqual(getDistinctPartitions(await t.drainQueue(queue)), [0, 1, 2, 3]);
  await publishToAllPartitions(t, queue);
  assert.equal((await channel.purgeQueue(queue)).messageCount, 4);
  await publishToAllPartitions(t, queue, 2);
  assert.equal((await channel.deleteQueue(queue)).messageCount, 8);
  await t.assertQueueContents(await t.declareQueue(FOUR_PARTITIONS, { name: queue }), []);
});

area.addCase("policies, dead letters and expiry go by the queue's one name", async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx(FOUR_PARTITIONS);
  await t.api.createPolicy(`^${queue}$`, { 'message-ttl': 1 });
  await t.publishToQueue(queue, ['late']);
  assertMatches(await t.assertQueueContents(deadLetterQueue, ['late']), [
    { properties: { headers: { 'x-first-death-queue': queue } } },
  ]);
  await t.waitUntilExpired(await t.declareQueue({ ...FOUR_PARTITIONS, 'x-expires': 1000 }));
  const temporary = await t.declareQueue(FOUR_PARTITIONS, { autoDelete: true });
  await (await t.consume(temporary)).cancel();
  await t.waitUntilDeleted('queue', temporary);
});

area.addCase('the API shows one queue, its partitions and their messages', async (t) => {
  const queue = await t.declareQueue(FOUR_PARTITIONS);
  await publishToAllPartitions(t, queue);
  const resource = encodePath`queues/${t.vhost}/${queue}`;
  const expectedPartitions = [0, 1, 2, 3].map((partition) => ({ partition, messages: 1, state: 'running' }));
  await retryAssertion(async () => {
    assertMatches(await t.api.get(`${encodePath`queues/${t.vhost}`}?name=${queue}`), [{ partitions: 4, messages: 4 }]);
    assertMatches(await t.api.get(`${resource}/partitions`), expectedPartitions);
  });
  const page = await t.api.get<{ next: string }>(`${resource}/messages?count=3`);
  assertMatches(await t.api.get(`${resource}/messages?after=${page.next}`), { items: [{ payload: 'a0' }], next: null });
});

area.addCase('an invalid or changed x-partitions is a 406', async (t) => {
  const createDeclareAction =
    (name: string, args: object): Action =>
    (channel) =>
      channel.assertQueue(name, { arguments: args });
  for (const count of [0, 257, 1.5, '4']) {
    await t.assertClosesWith(
      createDeclareAction(t.reserveQueueName(), { 'x-partitions': count }),
      406,
      /'x-partitions'.*from 1 to 256/,
    );
  }
  await t.assertClosesWith(
    createDeclareAction(await t.declareQueue(FOUR_PARTITIONS), { 'x-partitions': 5 }),
    406,
    "inequivalent arg 'x-partitions'…",
  );
  await t.assertClosesWith(
    createDeclareAction(t.reserveQueueName(), { ...FOUR_PARTITIONS, 'x-single-active-consumer': true }),
    406,
    /single-active/,
  );
});

area.addCase('messages that a leaving consumer never got count no delivery', async (t) => {
  const queue = await t.declareQueue({ ...FOUR_PARTITIONS, 'x-delivery-limit': 0 });
  await publishToAllPartitions(t, queue);
  const consumer = await t.consume(queue, { prefetch: 1 });
  await consumer.nextMessage();
  await consumer.cancel();
  await t.waitForReadyCount(queue, 3);
});
