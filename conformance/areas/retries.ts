import assert from 'node:assert/strict';
import type { ConfirmChannel, Message } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { encodePath } from '../harness/management.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { retryAssertion, HOUR_MS } from '../harness/async.ts';

export const area = new Suite('retries', { extension: 'retries' });

const ONE_HOUR_RETRY = { 'x-delayed-retry-type': 'all', 'x-delayed-retry-min': HOUR_MS };

const waitForCounts = (t: TestContext, queue: string, counts: object): Promise<void> =>
  retryAssertion(async () => assertMatches(await t.api.get(encodePath`queues/${t.vhost}/${queue}`), counts));

area.addCase('waiting messages are listed apart from the ready ones, with the time when they are due', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b', 'c', 'ready'], ONE_HOUR_RETRY);
  const channel = await t.openChannel();
  const start = Date.now();
  for (let count = 0; count < 3; count++) channel.nack((await channel.get(queue)) as Message);
  await waitForCounts(t, queue, { messages_ready: 1, messages_delayed: 3 });

  type Page = {
    items: { id: string; payload: string; due_at: number; properties: { headers: object } }[];
    next: string | null;
  };
  const retries = encodePath`queues/${t.vhost}/${queue}/retries`;
  const first = (await t.api.get(`${retries}?count=2`)) as Page;
  const second = (await t.api.get(`${retries}?after=${first.next}`)) as Page;
  assert.deepEqual(
    [...first.items, ...second.items].map(({ payload }) => payload),
    ['a', 'b', 'c'],
  );
  assert.equal(second.next, null);
  const [last] = second.items;
  assert.deepEqual(last.properties.headers, { 'x-delivery-count': 1 });
  assert.ok(last.due_at >= start + HOUR_MS && last.due_at <= Date.now() + HOUR_MS);
  assert.deepEqual(await t.api.get(`${retries}/${last.id}`), last);
  await waitForCounts(t, queue, { messages_ready: 1, messages_delayed: 3 });
});

const BACK_OFFS: [name: string, args: Arguments, waits: number[]][] = [
  ['grows with the attempt', {}, [100, 200, 300]],
  ['is multiplied', { 'x-delayed-retry-multiplier': 2.5, 'x-queue-type': 'quorum' }, [100, 250, 625]],
  ['is capped', { 'x-delayed-retry-multiplier': 1000, 'x-delayed-retry-max': 150 }, [100, 150, 150]],
  ['grows in a partition too', { 'x-partitions': 2 }, [100, 200, 300]],
];

for (const [name, args, delaysMs] of BACK_OFFS) {
  area.addCase(`the retry delay ${name}, and ends in dead-lettering`, async (t) => {
    const retryArguments = {
      'x-delayed-retry-type': 'all',
      'x-delayed-retry-min': 100,
      'x-delivery-limit': delaysMs.length,
    };
    const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ ...retryArguments, ...args });
    await t.publishToQueue(queue, ['work']);
    const consumer = await t.consume(queue);
    let message = await consumer.nextMessage();
    for (const [index, delayMs] of delaysMs.entries()) {
      const start = Date.now();
      consumer.channel.nack(message);
      message = await consumer.nextMessage();
      assert.ok(Date.now() - start >= delayMs, `retry ${index + 1} came early`);
      assertMatches(message, {
        fields: { redelivered: true },
        properties: { headers: { 'x-delivery-count': index + 1 } },
      });
    }
    consumer.channel.nack(message);
    const [{ properties }] = await t.assertQueueContents(deadLetterQueue, ['work']);
    assert.equal(properties.headers?.['x-first-death-reason'], 'delivery_limit');
  });
}

area.addCase('a retry delay of 0 stays 0, however often it is multiplied', async (t) => {
  const queue = await t.declareQueueWithMessages(['work'], {
    'x-delayed-retry-min': 0,
    'x-delayed-retry-multiplier': 1000,
  });
  const consumer = await t.consume(queue);
  // 1000 ** 103 overflows a double.
  for (let attempt = 0; attempt < 110; attempt++) consumer.channel.nack(await consumer.nextMessage());
  await consumer.expectBodies('work');
});

const REQUEUE_METHODS: Record<string, (channel: ConfirmChannel, message: Message) => unknown> = {
  nack: (channel, message) => channel.nack(message),
  reject: (channel, message) => channel.reject(message, true),
  close: (channel) => channel.close(),
};
const DELAYED_METHODS_BY_TYPE = {
  all: ['nack', 'reject', 'close'],
  failed: ['reject', 'close'],
  returned: ['nack'],
  disabled: [],
};

for (const [type, delayedMethods] of Object.entries<string[]>(DELAYED_METHODS_BY_TYPE)) {
  area.addCase(`the type ${type} waits after ${delayedMethods.join(', ') || 'nothing'}`, async (t) => {
    const queue = await t.declareQueueWithMessages(Object.keys(REQUEUE_METHODS), {
      ...ONE_HOUR_RETRY,
      'x-delayed-retry-type': type,
    });
    const consumer = await t.consume(queue);
    const messages = await consumer.takeMessages(3);
    await consumer.cancel();
    for (const [index, requeue] of Object.values(REQUEUE_METHODS).entries())
      await requeue(consumer.channel, messages[index]);
    await waitForCounts(t, queue, { messages: 3, messages_unacknowledged: 0 });
    await t.assertQueueContents(
      queue,
      Object.keys(REQUEUE_METHODS).filter((method) => !delayedMethods.includes(method)),
    );
  });
}

area.addCase('a waiting message blocks no other, counts in the API and is removed by a purge', async (t) => {
  const queue = await t.declareQueueWithMessages(['first', 'second'], ONE_HOUR_RETRY);
  const consumer = await t.consume(queue, { prefetch: 1 });
  consumer.channel.nack(await consumer.nextMessage());
  consumer.channel.ack((await consumer.expectBodies('second'))[0]);
  await waitForCounts(t, queue, { messages: 1, messages_ready: 0, messages_delayed: 1 });
  await t.assertClosesWith((channel) => channel.deleteQueue(queue, { ifEmpty: true }), 406, /not empty/);
  assert.equal((await consumer.channel.purgeQueue(queue)).messageCount, 1);
  await waitForCounts(t, queue, { messages: 0 });
});

area.addCase('after its retry delay a message is delivered before the backlog', async (t) => {
  const queue = await t.declareQueueWithMessages(['first', 'second'], { 'x-delayed-retry-min': 20 });
  const channel = await t.getSetupChannel();
  channel.nack(await t.waitForMessage(channel, queue));
  await t.assertQueueContents(queue, ['first', 'second']);
});

area.addCase('in a partition nothing overtakes a waiting message, and other partitions continue', async (t) => {
  const queue = await t.declareQueue({ ...ONE_HOUR_RETRY, 'x-partitions': 2 });
  const send = (key: string, body: string): Promise<unknown> =>
    t.publishToQueue(queue, [body], { headers: { 'x-partition-key': key } });
  await send('a', 'fails');
  await send('a', 'behind');
  const consumer = await t.consume(queue, { prefetch: 1 });
  consumer.channel.nack((await consumer.expectBodies('fails'))[0]);
  await t.waitForReadyCount(queue, 2);
  await send('d', 'elsewhere');
  await consumer.expectBodies('elsewhere');
});

area.addCase("a message's TTL keeps running during its retry delay", async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-delayed-retry-min': 300, 'x-message-ttl': 200 });
  const consumer = await t.consume(queue);
  await t.publishToQueue(queue, ['work']);
  consumer.channel.nack(await consumer.nextMessage());
  assertMatches(await t.assertQueueContents(deadLetterQueue, ['work']), [
    { properties: { headers: { 'x-first-death-reason': 'expired' } } },
  ]);
});

area.addCase('a policy turns retries on', async (t) => {
  const queue = await t.declareQueueWithMessages(['work']);
  await t.api.createPolicy(`^${queue}$`, { 'delayed-retry-type': 'all', 'delayed-retry-min': HOUR_MS });
  const channel = await t.getSetupChannel();
  channel.nack(await t.waitForMessage(channel, queue));
  await waitForCounts(t, queue, { messages_delayed: 1 });
});

area.addCase('an invalid retry argument is a 406 that says what is allowed', async (t) => {
  const cases: [Arguments, RegExp][] = [
    [{ 'x-delayed-retry-type': 'some' }, /'x-delayed-retry-type'.*one of disabled, all, failed, returned/],
    [{ 'x-delayed-retry-min': -1 }, /'x-delayed-retry-min'.*an integer from 0/],
    [{ 'x-delayed-retry-min': 10, 'x-delayed-retry-max': 9 }, /'x-delayed-retry-max'.*\(10\) or more/],
    [{ 'x-delayed-retry-multiplier': 0.5 }, /'x-delayed-retry-multiplier'.*from 1 to/],
    [{ ...ONE_HOUR_RETRY, 'x-queue-type': 'stream' }, /'x-delayed-retry-min'.*stream/],
  ];
  for (const [args, detail] of cases) {
    const declare: Action = (channel) => channel.assertQueue(t.reserveQueueName(), { arguments: args });
    await t.assertClosesWith(declare, 406, detail);
  }
});
