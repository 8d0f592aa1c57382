import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { getBodyString } from '../harness/consumer.ts';
import { encodePath } from '../harness/management.ts';
import type { Action, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { retryAssertion, HOUR_MS } from '../harness/async.ts';

export const area = new Suite('delays', { extension: 'delays' });

const YEAR_MS = 365 * 24 * HOUR_MS;

type Page = { items: { id: string; payload: string; due_at: number }[]; next: string | null };

const declareDelayedExchange = (t: TestContext, type = 'fanout'): Promise<string> =>
  t.declareExchange('x-delayed-message', { arguments: { 'x-delayed-type': type } });
const createDelayOptions = (delay: unknown): { headers: object } => ({ headers: { 'x-delay': delay } });

area.addCase('a message comes after its delay, never early, with the delay negated', async (t) => {
  const exchange = await declareDelayedExchange(t);
  const consumer = await t.consume(await t.declareBoundQueue(exchange));
  const start = Date.now();
  const delays = [1300, 30, 650];
  await Promise.all(delays.map((delay) => t.publish(exchange, '', `${delay}`, createDelayOptions(delay))));
  for (let remaining = delays.length; remaining > 0; remaining--) {
    const message = await consumer.nextMessage();
    assert.ok(Date.now() - start >= Number(getBodyString(message)));
    assertMatches(message, { fields: { exchange }, properties: createDelayOptions(-Number(getBodyString(message))) });
  }
});

area.addCase('messages with the same delay keep their order', async (t) => {
  const exchange = await declareDelayedExchange(t);
  const queue = await t.declareBoundQueue(exchange);
  const bodies = Array.from({ length: 50 }, (_, index) => `${index}`);
  await Promise.all(bodies.map((body) => t.publish(exchange, '', body, createDelayOptions(100))));
  await t.assertQueueContents(queue, bodies);
});

area.addCase('without a positive delay it is routed at once, and a delay of years holds', async (t) => {
  const exchange = await declareDelayedExchange(t);
  const queue = await t.declareBoundQueue(exchange);
  for (const delay of [2 ** 31, 2 ** 32 + 1, 9 * YEAR_MS])
    await t.publish(exchange, '', 'distant', createDelayOptions(delay));
  for (const delay of [undefined, 0, -5]) await t.publish(exchange, '', `${delay}`, createDelayOptions(delay));
  await t.publish(exchange, '', 'in digits', createDelayOptions('20'));
  await t.assertQueueContents(queue, ['undefined', '0', '-5', 'in digits']);
});

area.addCase('it is routed as x-delayed-type says, with its CC and BCC keys', async (t) => {
  const exchange = await declareDelayedExchange(t, 'topic');
  const queues = await Promise.all(['a.*', 'cc', 'bcc', 'other'].map((key) => t.declareBoundQueue(exchange, key)));
  await t.publish(exchange, 'a.b', 'body', { ...createDelayOptions(10), CC: 'cc', BCC: 'bcc' });
  for (const queue of queues.slice(0, 3)) {
    const [{ fields, properties }] = await t.assertQueueContents(queue, ['body']);
    assert.deepEqual([fields.routingKey, properties.headers], ['a.b', { CC: ['cc'], 'x-delay': -10 }]);
  }
  await t.assertQueueContents(queues[3], []);
});

area.addCase('it delays behind another exchange too, and a mandatory message is not returned', async (t) => {
  const [upstream, exchange] = [await t.declareExchange('fanout'), await declareDelayedExchange(t)];
  await (await t.getSetupChannel()).bindExchange(exchange, upstream, '');
  const [direct, delayed] = [await t.declareBoundQueue(upstream), await t.declareBoundQueue(exchange)];
  await t.publish(upstream, '', 'distant', createDelayOptions(HOUR_MS));
  await t.publish(upstream, '', 'soon', createDelayOptions(10));
  await t.assertQueueContents(delayed, ['soon']);
  await t.assertQueueContents(direct, ['distant', 'soon']);
  assert.equal(await t.isRouted(await declareDelayedExchange(t), '', createDelayOptions(HOUR_MS)), true);
});

area.addCase('the API browses pending messages, and cancels one or all', async (t) => {
  const exchange = await declareDelayedExchange(t);
  const resource = encodePath`exchanges/${t.vhost}/${exchange}`;
  const start = Date.now();
  for (const delay of [YEAR_MS, HOUR_MS, 99 * HOUR_MS])
    await t.publish(exchange, '', `${delay}`, createDelayOptions(delay));
  await retryAssertion(async () => assertMatches(await t.api.get(resource), { messages_held: 3 }));
  const { items, next } = await t.api.get<Page>(`${resource}/delayed?count=2`);
  assertMatches(items, [{ payload: `${HOUR_MS}` }, { payload: `${99 * HOUR_MS}` }]);
  assert.ok(items[0].due_at >= start + HOUR_MS && items[0].due_at <= Date.now() + HOUR_MS);
  assertMatches(await t.api.get(`${resource}/delayed?after=${next}`), {
    items: [{ payload: `${YEAR_MS}` }],
    next: null,
  });

  assert.equal(await t.api.requestStatus('DELETE', `${resource}/delayed/${items[0].id}`), 204);
  assert.equal(await t.api.requestStatus('DELETE', `${resource}/delayed/${items[0].id}`), 404);
  assert.equal(await t.api.requestStatus('DELETE', `${resource}/delayed/nonsense`), 400);
  assert.equal((await t.api.get<Page>(`${resource}/delayed`)).items.length, 2);
  await t.api.send('DELETE', `${resource}/delayed`);
  assertMatches(await t.api.get(`${resource}/delayed`), { items: [] });
});

area.addCase('pending messages are deleted with their exchange', async (t) => {
  const name = await declareDelayedExchange(t);
  await t.publish(name, '', 'distant', createDelayOptions(HOUR_MS));
  await (await t.getSetupChannel()).deleteExchange(name);
  await t.declareExchange('x-delayed-message', { name, arguments: { 'x-delayed-type': 'direct' } });
  assertMatches(await t.api.get(encodePath`exchanges/${t.vhost}/${name}/delayed`), { items: [] });
});

area.addCase('an invalid x-delayed-type or x-delay is a 406', async (t) => {
  const createDeclareAction =
    (name: string, type: unknown): Action =>
    (channel) =>
      channel.assertExchange(name, 'x-delayed-message', { arguments: { 'x-delayed-type': type } });
  for (const type of [undefined, 'nonesuch', 'x-delayed-message']) {
    await t.assertClosesWith(
      createDeclareAction(t.reserveExchangeName(), type),
      406,
      /'x-delayed-type'.*one of direct, fanout/,
    );
  }
  const exchange = await declareDelayedExchange(t);
  await t.assertClosesWith(createDeclareAction(exchange, 'topic'), 406, "inequivalent arg 'x-delayed-type'…");
  for (const delay of ['soon', true, 11 * YEAR_MS]) {
    const publish: Action = (channel) => channel.publish(exchange, '', Buffer.alloc(0), createDelayOptions(delay));
    await t.assertClosesWith(publish, 406, /'x-delay'.*milliseconds up to/);
  }
});
