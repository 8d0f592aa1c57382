import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { getBodyString } from '../harness/consumer.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';

export const area = new Suite('routing');

async function bindExchange(t: TestContext, source: string, destination: string, key = ''): Promise<void> {
  await (await t.getSetupChannel()).bindExchange(destination, source, key);
}

area.addCase('a direct exchange routes by the exact key, until the binding is removed', async (t) => {
  const exchange = await t.declareExchange('direct');
  const queue = await t.declareBoundQueue(exchange, 'a.*');
  await t.bindQueue(queue, exchange, 'a.*');
  for (const key of ['a.*', 'a.b', 'A.*']) await t.publish(exchange, key, key);
  await t.assertQueueContents(queue, ['a.*']);
  await (await t.getSetupChannel()).unbindQueue(queue, exchange, 'a.*');
  assert.equal(await t.isRouted(exchange, 'a.*'), false);
});

area.addCase('a fanout exchange ignores keys', async (t) => {
  const exchange = await t.declareExchange('fanout');
  const queues = [await t.declareBoundQueue(exchange, 'a'), await t.declareBoundQueue(exchange, 'b')];
  await t.publish(exchange, 'c', 'body');
  for (const queue of queues) await t.assertQueueContents(queue, ['body']);
});

const TOPIC_KEYS = ['', '.', 'a', 'a.', 'a*', 'ab', 'a.b', 'a..b', 'a.b.c', 'b.a.b'];
const TOPIC_MATCHES: Record<string, string[]> = {
  '#': TOPIC_KEYS,
  '': [''],
  '*': ['a', 'a*', 'ab'],
  '*.*': ['.', 'a.', 'a.b'],
  'a.*': ['a.', 'a.b'],
  'a.*.b': ['a..b'],
  'a.#': ['a', 'a.', 'a.b', 'a..b', 'a.b.c'],
  'a*': ['a*'],
  '#.*.#.*': ['.', 'a.', 'a.b', 'a..b', 'a.b.c', 'b.a.b'],
  '#.#.*.b': ['a.b', 'a..b', 'b.a.b'],
  '#.b': ['a.b', 'a..b', 'b.a.b'],
  '#.a.#.b.#': ['a.b', 'a..b', 'a.b.c', 'b.a.b'],
};

for (const [pattern, matches] of Object.entries(TOPIC_MATCHES)) {
  area.addCase(`the topic pattern '${pattern}' matches ${matches.length} of ${TOPIC_KEYS.length} keys`, async (t) => {
    const exchange = await t.declareExchange('topic');
    const queue = await t.declareBoundQueue(exchange, pattern);
    await Promise.all(TOPIC_KEYS.map((key) => t.publish(exchange, key, key)));
    await t.assertQueueContents(queue, matches);
  });
}

const HEADERS: Record<string, Arguments> = {
  none: {},
  a: { a: 1 },
  both: { a: 1, b: 'two' },
  wide: { a: { '!': 'long', value: 1 } },
  string: { a: '1' },
  bytes: { b: Buffer.from('two') },
  x: { 'x-c': 3 },
  withX: { a: 1, 'x-c': 3 },
};
const HEADER_MATCHES: [binding: Arguments, matches: string[]][] = [
  [{ a: 1, b: 'two' }, ['both']],
  [{ 'x-match': 'all', a: 1, 'x-c': 3 }, ['a', 'both', 'wide', 'withX']],
  [{ 'x-match': 'any', b: 'two', 'x-c': 3 }, ['both', 'bytes']],
  [{ 'x-match': 'all-with-x', a: 1, 'x-c': 3 }, ['withX']],
  [{ 'x-match': 'any-with-x', b: 'two', 'x-c': 3 }, ['both', 'bytes', 'x', 'withX']],
  [{ 'x-match': 'all' }, Object.keys(HEADERS)],
  [{ 'x-match': 'any' }, []],
  [{ a: null }, ['a', 'both', 'wide', 'string', 'withX']],
];

for (const [binding, matches] of HEADER_MATCHES) {
  area.addCase(`the headers binding ${JSON.stringify(binding)} matches ${matches.length} messages`, async (t) => {
    const exchange = await t.declareExchange('headers');
    const queue = await t.declareBoundQueue(exchange, '', binding);
    await Promise.all(
      Object.entries(HEADERS).map(([body, headers]) => t.publish(exchange, 'ignored', body, { headers })),
    );
    await t.assertQueueContents(queue, matches);
  });
}

area.addCase('an unknown x-match is a 406 at the bind', async (t) => {
  const [exchange, queue] = [await t.declareExchange('headers'), await t.declareQueue()];
  const bind: Action = (channel) => channel.bindQueue(queue, exchange, '', { 'x-match': 'some' });
  await t.assertClosesWith(bind, 406, /x-match/, 'queue.bind');
});

area.addCase("argument order is no part of a binding's identity, but the values are", async (t) => {
  const exchange = await t.declareExchange('headers');
  const headers = { a: 1, b: 2 };
  const queue = await t.declareBoundQueue(exchange, '', headers);
  const channel = await t.openChannel();
  await channel.unbindQueue(queue, exchange, '', { a: 1, b: 3 });
  assert.equal(await t.isRouted(exchange, '', { headers }), true);
  await channel.unbindQueue(queue, exchange, '', { b: 2, a: 1 });
  assert.equal(await t.isRouted(exchange, '', { headers }), false);
});

area.addCase('exchanges may be bound in a cycle and to internal ones, and a queue gets one copy', async (t) => {
  const [outer, inner] = [await t.declareExchange('fanout'), await t.declareExchange('topic', { internal: true })];
  await bindExchange(t, outer, inner);
  await bindExchange(t, inner, outer, '#');
  const [twice, once] = [await t.declareBoundQueue(outer), await t.declareBoundQueue(inner, '#')];
  await t.bindQueue(twice, inner, '#');
  await t.publish(outer, 'key', 'body');
  for (const queue of [twice, once])
    assertMatches(await t.assertQueueContents(queue, ['body']), [{ fields: { exchange: outer } }]);
});

area.addCase(
  'an alternate exchange gets what no binding matches, under the original name and with no return',
  async (t) => {
    const alternateExchange = await t.declareExchange('fanout');
    const exchange = await t.declareExchange('direct', { alternateExchange });
    const [matched, rest] = [
      await t.declareBoundQueue(exchange, 'known'),
      await t.declareBoundQueue(alternateExchange),
    ];
    await t.publish(exchange, 'known', 'body');
    assert.equal(await t.isRouted(exchange, 'unknown'), true);
    await t.assertQueueContents(matched, ['body']);
    assertMatches(await t.assertQueueContents(rest, ['probe']), [{ fields: { exchange, routingKey: 'unknown' } }]);
  },
);

area.addCase('a binding to an exchange without bindings keeps a message from the alternate', async (t) => {
  const alternateExchange = await t.declareExchange('fanout');
  await t.declareBoundQueue(alternateExchange);
  const exchange = await t.declareExchange('direct', { alternateExchange });
  await bindExchange(t, exchange, await t.declareExchange('fanout'), 'key');
  assert.equal(await t.isRouted(exchange, 'key'), false);
});

area.addCase('a missing alternate exchange is no error', async (t) => {
  assert.equal(
    await t.isRouted(await t.declareExchange('direct', { alternateExchange: t.createName() }), 'key'),
    false,
  );
});

area.addCase('x-consistent-hash sends each key to one queue, and always the same', async (t) => {
  const exchange = await t.declareExchange('x-consistent-hash');
  const queues = [await t.declareBoundQueue(exchange, '20'), await t.declareBoundQueue(exchange, '20')];
  const keys = Array.from({ length: 40 }, (_, index) => `key-${index}`);
  const publishAndDrain = async (): Promise<string[][]> => {
    await Promise.all(keys.map((key) => t.publish(exchange, key, key)));
    return [(await t.drainQueue(queues[0])).map(getBodyString), (await t.drainQueue(queues[1])).map(getBodyString)];
  };
  const keysByQueue = await publishAndDrain();
  assert.deepEqual(keysByQueue.flat().toSorted(), keys.toSorted());
  assert.ok(
    keysByQueue.every((queueKeys) => queueKeys.length > 0),
    'one queue got everything',
  );
  assert.deepEqual(await publishAndDrain(), keysByQueue);
});

area.addCase('a headers exchange tells apart values that are not UTF-8', async (t) => {
  const exchange = await t.declareExchange('headers');
  const ids = [Buffer.of(0xfe), Buffer.of(0xff), Buffer.from('\uFFFD')];
  const queues = await Promise.all(ids.map((id) => t.declareBoundQueue(exchange, '', { id })));
  for (const id of ids) await t.publish(exchange, '', id.toString('hex'), { headers: { id } });
  for (const [index, id] of ids.entries()) await t.assertQueueContents(queues[index], [id.toString('hex')]);
});

area.addCase('a binding key that is not UTF-8 closes the connection', async (t) => {
  const [queue, client] = [await t.declareQueue(), await t.openRawClient()];
  client.send('queue.bind', { queue, exchange: 'amq.direct', key: Buffer.of(0xe9) });
  await client.expectClose('connection', 501, /Malformed UTF-8/);
});

area.addCase('a routing key that is not UTF-8 is delivered unchanged, and matches no other key', async (t) => {
  const exchange = await t.declareExchange('topic');
  const [everything, other] = [await t.declareBoundQueue(exchange, '#'), await t.declareBoundQueue(exchange, '\uFFFD')];
  const client = await t.openRawClient();
  client.publish({ exchange, key: Buffer.of(0xe9) }, 'body');
  await client.call('basic.consume', { queue: everything, noAck: true });
  assert.deepEqual((await client.expect('basic.deliver')).key, Buffer.of(0xe9));
  await t.assertQueueContents(other, []);
});
