import assert from 'node:assert/strict';
import type { Message, XDeath } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import type { Arguments } from '../harness/test-context.ts';
import { isNumber, assertMatches } from '../harness/matchers.ts';

export const area = new Suite('dead-letters');

const getDeaths = (message: Message): XDeath[] => message.properties.headers?.['x-death'] ?? [];
const createDeadLetterArguments = (queue: string): Arguments => ({
  'x-dead-letter-exchange': '',
  'x-dead-letter-routing-key': queue,
});

area.addCase('a rejected message is republished with its properties, its key and an x-death entry', async (t) => {
  const { queue, deadLetterQueue, exchange } = await t.declareQueueWithDlx();
  const source = await t.declareExchange('direct');
  await t.bindQueue(queue, source, 'key');
  await t.publish(source, 'key', 'body', { messageId: 'id', persistent: true, headers: { mine: 1 } });
  await t.rejectNextMessage(queue);
  const [message] = await t.assertQueueContents(deadLetterQueue, ['body']);
  assertMatches(message, {
    fields: { exchange, routingKey: 'key', redelivered: false },
    properties: { messageId: 'id', deliveryMode: 2, headers: { mine: 1 } },
  });
  const death = { count: 1, reason: 'rejected', queue, exchange: source, 'routing-keys': ['key'] };
  assertMatches(getDeaths(message), [{ ...death, time: { value: isNumber }, 'original-expiration': undefined }]);
  assert.deepEqual(Object.keys(getDeaths(message)[0]), [
    'count',
    'reason',
    'queue',
    'time',
    'exchange',
    'routing-keys',
  ]);
  assert.ok(Math.abs(getDeaths(message)[0].time.value - Date.now() / 1000) < 86_400, 'the time is not in seconds');
});

area.addCase('the default exchange is a valid target, under x-dead-letter-routing-key', async (t) => {
  const deadLetterQueue = await t.declareQueue();
  await t.rejectNextMessage(await t.declareQueueWithMessages(['body'], createDeadLetterArguments(deadLetterQueue)));
  assertMatches(await t.assertQueueContents(deadLetterQueue, ['body']), [
    { fields: { exchange: '', routingKey: deadLetterQueue } },
  ]);
});

area.addCase('the expiration moves into x-death as original-expiration', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx();
  await t.publishToQueue(queue, ['body'], { expiration: 10 });
  const [message] = await t.assertQueueContents(deadLetterQueue, ['body']);
  assert.equal(message.properties.expiration, undefined);
  assertMatches(getDeaths(message), [{ reason: 'expired', 'original-expiration': '10' }]);
});

area.addCase('the original keys include CC, and x-death lists CC but not BCC', async (t) => {
  const exchange = await t.declareExchange('direct');
  const [ccQueue, queue] = [
    await t.declareBoundQueue(exchange, 'cc'),
    await t.declareQueue({ 'x-dead-letter-exchange': exchange }),
  ];
  await t.publishToQueue(queue, ['body'], { CC: ['cc'], BCC: ['bcc'] });
  await t.rejectNextMessage(queue);
  const [message] = await t.assertQueueContents(ccQueue, ['body']);
  assertMatches(getDeaths(message), [{ 'routing-keys': [queue, 'cc'] }]);
});

area.addCase('with a new routing key the CC header stays, and routes no more', async (t) => {
  const [deadLetterQueue, ccQueue] = [await t.declareQueue(), await t.declareQueue()];
  const queue = await t.declareQueue(createDeadLetterArguments(deadLetterQueue));
  await t.publishToQueue(queue, ['body'], { CC: [ccQueue] });
  await t.rejectNextMessage(queue);
  const [message] = await t.assertQueueContents(deadLetterQueue, ['body']);
  assert.deepEqual(
    message.properties.headers?.CC,
    t.differs('dead-letter-cc', { leveret: [ccQueue], rabbit3: undefined }),
  );
  await t.assertQueueContents(ccQueue, ['body']);
});

area.addCase('a missing dead-letter exchange drops the message', async (t) => {
  const queue = await t.declareQueueWithMessages(['dropped', 'next'], { 'x-dead-letter-exchange': t.createName() });
  await t.rejectNextMessage(queue);
  await t.assertQueueContents(queue, ['next']);
});

area.addCase('x-death is latest first; x-first-death-* stay and x-last-death-* follow', async (t) => {
  const deadLetterQueue = await t.declareQueue();
  const second = await t.declareQueue({ ...createDeadLetterArguments(deadLetterQueue), 'x-message-ttl': 0 });
  const first = await t.declareQueueWithMessages(['body'], createDeadLetterArguments(second));
  await t.rejectNextMessage(first);
  const [message] = await t.assertQueueContents(deadLetterQueue, ['body']);
  const last = t.differs<unknown[]>('last-death', { leveret: [second, 'expired', ''], rabbit3: [] });
  assertMatches(message.properties.headers, {
    'x-death': [
      { queue: second, reason: 'expired' },
      { queue: first, reason: 'rejected' },
    ],
    'x-first-death-queue': first,
    'x-first-death-reason': 'rejected',
    'x-first-death-exchange': '',
    'x-last-death-queue': last[0],
    'x-last-death-reason': last[1],
    'x-last-death-exchange': last[2],
  });
});

area.addCase('a loop with a rejection continues, and a repeat increments the count', async (t) => {
  const work = t.createName();
  const wait = await t.declareQueue({ ...createDeadLetterArguments(work), 'x-message-ttl': 10 });
  await t.declareQueue(createDeadLetterArguments(wait), { name: work });
  await t.publishToQueue(work, ['body']);
  for (let round = 0; round < 3; round++) await t.rejectNextMessage(work);
  const [message] = await t.assertQueueContents(work, ['body']);
  assertMatches(getDeaths(message), [
    { queue: wait, reason: 'expired', count: 3 },
    { queue: work, reason: 'rejected', count: 3 },
  ]);
});

area.addCase('a repeat moves its entry to the front', async (t) => {
  const [first, second] = [t.createName(), t.createName()];
  await t.declareQueue(createDeadLetterArguments(second), { name: first });
  await t.declareQueue(createDeadLetterArguments(first), { name: second });
  await t.publishToQueue(first, ['body']);
  for (const queue of [first, second, first]) await t.rejectNextMessage(queue);
  const [message] = await t.assertQueueContents(second, ['body']);
  assertMatches(getDeaths(message), [
    { queue: first, count: 2 },
    { queue: second, count: 1 },
  ]);
});

for (const [reason, args] of Object.entries({ rejected: {}, expired: { 'x-message-ttl': 0 } })) {
  area.addCase(
    `the count of '${reason}' keeps incrementing when a client republishes, which is no cycle`,
    async (t) => {
      const { queue, deadLetterQueue } = await t.declareQueueWithDlx(args);
      const deadLetterMessage = async (headers?: Arguments): Promise<Message> => {
        await t.publishToQueue(queue, ['body'], { headers });
        if (reason === 'rejected') await t.rejectNextMessage(queue);
        return (await t.assertQueueContents(deadLetterQueue, ['body']))[0];
      };
      const republished = await deadLetterMessage((await deadLetterMessage()).properties.headers);
      assertMatches(getDeaths(republished), [
        { queue, reason, count: t.differs('death-count', { leveret: 2, rabbit4: 1 }) },
      ]);
    },
  );
}

area.addCase('a cycle without a rejection is broken, and other queues still get the message', async (t) => {
  const { queue, deadLetterQueue, exchange } = await t.declareQueueWithDlx({ 'x-message-ttl': 10 });
  await t.bindQueue(queue, exchange);
  const consumer = await t.consume(deadLetterQueue);
  await t.publishToQueue(queue, ['first']);
  await consumer.expectBodies('first');
  await t.publishToQueue(queue, ['second']); // If the first message had cycled, it would expire ahead of this one.
  await consumer.expectBodies('second');
});

area.addCase('x-delivery-limit works on a classic queue', async (t) => {
  const args = { 'x-delivery-limit': 1 };
  const code = await t.getReplyCode((channel) => channel.assertQueue(t.reserveQueueName(), { arguments: args }));
  assert.equal(code, t.differs('classic-delivery-limit', { leveret: 200, rabbit: 406 }));
  if (code !== 200) return;
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx(args);
  await t.publishToQueue(queue, ['body']);
  const consumer = await t.consume(queue);
  for (let delivery = 0; delivery < 2; delivery++) consumer.channel.nack(await consumer.nextMessage());
  assertMatches(getDeaths((await t.assertQueueContents(deadLetterQueue, ['body']))[0]), [{ reason: 'delivery_limit' }]);
});
