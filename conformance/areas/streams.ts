import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Message } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { getBodyString, type TestConsumer } from '../harness/consumer.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';

export const area = new Suite('streams');

const STREAM = { 'x-queue-type': 'stream' };
const getOffset = (message: Message): unknown => message.properties.headers?.['x-stream-offset'];

/** Confirms one message at a time, because RabbitMQ seeks and filters by the chunks in which it wrote them. */
async function declareStreamWithMessages(t: TestContext, bodies: string[]): Promise<string> {
  const stream = await t.declareQueue(STREAM);
  for (const body of bodies) await t.publishToQueue(stream, [body]);
  return stream;
}

function consumeFromOffset(t: TestContext, stream: string, offset: unknown, args?: Arguments): Promise<TestConsumer> {
  return t.consume(stream, { prefetch: 100, arguments: { 'x-stream-offset': offset, ...args } });
}

area.addCase('acknowledged messages can be read again, each with its offset', async (t) => {
  const stream = await declareStreamWithMessages(t, ['a', 'b', 'c']);
  for (let reader = 0; reader < 2; reader++) {
    const consumer = await consumeFromOffset(t, stream, 'first');
    assert.deepEqual((await consumer.expectBodies('a', 'b', 'c')).map(getOffset), [0, 1, 2]);
    consumer.channel.ackAll();
    await consumer.channel.close();
  }
});

const OFFSET_CASES: [offset: unknown, bodies: string[]][] = [
  ['first', ['a', 'b', 'c']],
  ['last', ['c']],
  ['next', []],
  [undefined, []],
  [1, ['b', 'c']],
  [3, []],
  ['1h', ['a', 'b', 'c']],
];

for (const [offset, bodies] of OFFSET_CASES) {
  area.addCase(
    `x-stream-offset ${JSON.stringify(offset) ?? 'left out'} gives ${bodies.length} of 3 old messages, and then new ones`,
    async (t) => {
      const stream = await declareStreamWithMessages(t, ['a', 'b', 'c']);
      const consumer = await consumeFromOffset(t, stream, offset);
      await consumer.channel.checkQueue(stream);
      await t.publishToQueue(stream, ['new']);
      await consumer.expectBodies(...bodies, 'new');
    },
  );
}

area.addCase('a timestamp starts at the first message stored since', async (t) => {
  const stream = await declareStreamWithMessages(t, ['old']);
  const second = Math.ceil(Date.now() / 1000) + 1;
  await sleep(second * 1000 + 100 - Date.now());
  await t.publishToQueue(stream, ['new']);
  await (await consumeFromOffset(t, stream, { '!': 'timestamp', value: second })).expectBodies('new');
});

area.addCase('every consumer gets every message', async (t) => {
  const stream = await t.declareQueue(STREAM);
  const consumers = [await consumeFromOffset(t, stream, 'first'), await consumeFromOffset(t, stream, 'first')];
  await t.publishToQueue(stream, ['a', 'b']);
  for (const consumer of consumers) await consumer.expectBodies('a', 'b');
});

area.addCase('prefetch holds a reader back until it acks', async (t) => {
  const stream = await declareStreamWithMessages(t, ['a', 'b', 'c']);
  const consumer = await t.consume(stream, { prefetch: 2, arguments: { 'x-stream-offset': 'first' } });
  await consumer.expectBodies('a', 'b');
  await consumer.channel.checkQueue(stream);
  assert.equal(consumer.bufferedCount, 0);
  consumer.channel.ackAll();
  await consumer.expectBodies('c');
});

area.addCase('a message keeps its route, properties and headers', async (t) => {
  const [exchange, stream] = [await t.declareExchange('topic'), await t.declareQueue(STREAM)];
  await t.bindQueue(stream, exchange, '#');
  const properties = { messageId: 'id', contentType: 'text/plain', headers: { mine: 'value' } };
  await t.publish(exchange, 'a.b', 'body', properties);
  assertMatches(await (await consumeFromOffset(t, stream, 'first')).expectBodies('body'), [
    { fields: { exchange, routingKey: 'a.b' }, properties },
  ]);
});

area.addCase('retention arguments are accepted and compared', async (t) => {
  const args = { ...STREAM, 'x-max-age': '7D', 'x-max-length-bytes': 1e9, 'x-stream-max-segment-size-bytes': 1e6 };
  const stream = await t.declareQueue(args);
  const redeclare: Action = (channel) => channel.assertQueue(stream, { arguments: { ...args, 'x-max-age': '1h' } });
  await t.assertClosesWith(redeclare, 406, "inequivalent arg 'x-max-age'…");
});

area.addCase('a stream must be durable and shared', async (t) => {
  for (const options of [{ durable: false }, { exclusive: true }, { autoDelete: true }]) {
    await t.assertClosesWith(
      (channel) => channel.assertQueue(t.reserveQueueName(), { arguments: STREAM, ...options }),
      406,
      /./,
    );
  }
});

area.addCase('an invalid x-max-age or x-stream-offset is a 406 that names it', async (t) => {
  t.onlyOnLeveret('stream-arguments');
  const declare: Action = (channel) =>
    channel.assertQueue(t.reserveQueueName(), { arguments: { ...STREAM, 'x-max-age': 'soon' } });
  await t.assertClosesWith(declare, 406, /x-max-age/);
  const stream = await t.declareQueue(STREAM);
  const consume: Action = async (channel) => {
    await channel.prefetch(1);
    await channel.consume(stream, () => {}, { arguments: { 'x-stream-offset': 'nonesuch' } });
  };
  await t.assertClosesWith(consume, 406, /x-stream-offset/);
});

const FILTERS: [args: Arguments, bodies: string[]][] = [
  [{ 'x-stream-filter': 'red' }, ['red']],
  [{ 'x-stream-filter': ['red', 'blue'] }, ['red', 'blue']],
  [{ 'x-stream-filter': 'red', 'x-stream-match-unfiltered': true }, ['red', 'untagged']],
];

for (const [args, bodies] of FILTERS) {
  area.addCase(`${JSON.stringify(args)} selects ${bodies.join(' and ')}`, async (t) => {
    const stream = await t.declareQueue(STREAM);
    const published = ['green', 'red', 'untagged', 'blue'];
    for (const body of published) {
      await t.publishToQueue(stream, [body], {
        headers: { 'x-stream-filter-value': body === 'untagged' ? undefined : body },
      });
    }
    await t.publishToQueue(stream, ['end'], { headers: { 'x-stream-filter-value': 'red' } });
    const expected = [...t.differs('stream-filters', { leveret: bodies, rabbit3: published }), 'end'];
    assert.deepEqual(
      (await (await consumeFromOffset(t, stream, 'first', args)).takeMessages(expected.length)).map(getBodyString),
      expected,
    );
  });
}

area.addCase('basic.get and purge are refused', async (t) => {
  const stream = await t.declareQueue(STREAM);
  await t.assertClosesWith((channel) => channel.get(stream), 540, /not supported/);
  await t.assertClosesWith((channel) => channel.purgeQueue(stream), 540, /not supported/);
});

area.addCase('arguments that would remove or redeliver messages are refused', async (t) => {
  for (const [name, value] of Object.entries({ 'x-message-ttl': 1, 'x-max-length': 1, 'x-dead-letter-exchange': '' })) {
    const declare: Action = (channel) =>
      channel.assertQueue(t.reserveQueueName(), { arguments: { ...STREAM, [name]: value } });
    await t.assertClosesWith(declare, 406, `invalid arg '${name}'…`);
  }
});

area.addCase('retention removes exactly what is past the limit, and a policy overrides it', async (t) => {
  t.onlyOnLeveret('stream-retention');
  const stream = await t.declareQueueWithMessages(['aa', 'bb', 'cc'], {
    ...STREAM,
    'x-max-length-bytes': 4,
    'x-max-age': '1Y',
  });
  await t.waitForReadyCount(stream, 2);
  assert.deepEqual((await (await consumeFromOffset(t, stream, 0)).expectBodies('bb', 'cc')).map(getOffset), [1, 2]);
  await t.api.createPolicy(`^${stream}$`, { 'max-age': '1s' }, { 'apply-to': 'streams' });
  await t.waitForReadyCount(stream, 0);
  const reader = await consumeFromOffset(t, stream, 'first');
  await t.publishToQueue(stream, ['dd']);
  assert.equal(getOffset(await reader.nextMessage()), 3);
});

area.addCase('a reader needs no prefetch and no acks', async (t) => {
  t.onlyOnLeveret('stream-consumers');
  const stream = await t.declareQueueWithMessages(['a', 'b'], STREAM);
  await (await t.consume(stream, { noAck: true, arguments: { 'x-stream-offset': 'first' } })).expectBodies('a', 'b');
});

area.addCase('an invalid x-stream-filter is a 406 that names it', async (t) => {
  t.onlyOnLeveret('stream-arguments');
  const stream = await t.declareQueue(STREAM);
  for (const [name, value] of Object.entries({ 'x-stream-filter': [5], 'x-stream-match-unfiltered': 'yes' })) {
    const consume: Action = (channel) => channel.consume(stream, () => {}, { arguments: { [name]: value } });
    await t.assertClosesWith(consume, 406, `invalid arg '${name}'…`);
  }
});
