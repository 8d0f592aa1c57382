import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { publishWithConfirm } from '../harness/consumer.ts';
import { FULL_PERMISSIONS, encodePath } from '../harness/management.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';

export const area = new Suite('prepared', { extension: 'prepared' });

const createPrepareOptions = (id: unknown, extraHeaders?: Arguments): { headers: Arguments } => ({
  headers: { 'x-prepare-id': id, ...extraHeaders },
});
const settlePrepared = (t: TestContext, outcome: string, id: string): Promise<boolean> =>
  t.publish('amq.prepared', outcome, '', createPrepareOptions(id));

/** An id that is rolled back when the case ends. */
function createPrepareId(t: TestContext): string {
  const id = t.createName();
  t.addCleanup(() => settlePrepared(t, 'rollback', id));
  return id;
}

area.addCase('a prepared message is confirmed, and routed once, at the commit', async (t) => {
  const [exchange, id] = [await t.declareExchange('topic'), createPrepareId(t)];
  const early = await t.declareBoundQueue(exchange, '#');
  assert.equal(await t.isRouted(exchange, 'a.b', { ...createPrepareOptions(id, { mine: 1 }), messageId: 'm' }), true);
  await t.assertQueueContents(early, []);
  const late = await t.declareBoundQueue(exchange, 'a.*');
  for (const outcome of ['commit', 'commit', 'rollback']) assert.equal(await settlePrepared(t, outcome, id), true);
  await t.assertQueueContents(early, ['probe']);
  const [{ fields, properties }] = await t.assertQueueContents(late, ['probe']);
  assertMatches(fields, { exchange, routingKey: 'a.b' });
  assert.deepEqual([properties.messageId, properties.headers], ['m', { mine: 1 }]);
});

area.addCase('a rollback drops it permanently, and one outcome covers all messages of an id', async (t) => {
  const [queue, dropped, kept] = [await t.declareQueue(), createPrepareId(t), createPrepareId(t)];
  await t.publishToQueue(queue, ['x', 'y'], createPrepareOptions(dropped));
  await t.publishToQueue(queue, ['a', 'b'], createPrepareOptions(kept));
  for (const outcome of ['rollback', 'rollback', 'commit'])
    assert.equal(await settlePrepared(t, outcome, dropped), true);
  await settlePrepared(t, 'commit', kept);
  await t.assertQueueContents(queue, ['a', 'b']);
});

area.addCase('the broker repeats status checks, never settles by itself, and stops once it is settled', async (t) => {
  const [queue, checks, id, other] = [
    await t.declareQueue(),
    await t.declareQueue(),
    createPrepareId(t),
    createPrepareId(t),
  ];
  const checkHeaders = { 'x-prepare-check': checks, 'x-prepare-timeout': 50 };
  const start = Date.now();
  await t.publishToQueue(queue, ['order'], createPrepareOptions(id, checkHeaders));
  const checker = await t.consume(checks, { noAck: true });
  assertMatches((await checker.expectBodies(id, id, id))[0], { properties: createPrepareOptions(id) });
  assert.ok(Date.now() - start >= 150);
  await t.assertQueueContents(queue, []);
  await settlePrepared(t, 'commit', id);
  await t.assertQueueContents(queue, ['order']);

  await t.publishToQueue(queue, ['marker'], createPrepareOptions(other, checkHeaders));
  while ((await checker.nextMessage()).content.toString() !== other);
  await checker.expectBodies(other, other);
});

area.addCase('only the same user or an administrator settles it', async (t) => {
  const [queue, first, second] = [await t.declareQueue(), createPrepareId(t), createPrepareId(t)];
  const login = async (tags = '') => t.openChannel(await t.connect(await t.api.createUser(FULL_PERMISSIONS, tags)));
  const [owner, otherUser, administrator] = [await login(), await login(), await login('administrator')];
  for (const id of [first, second]) await publishWithConfirm(owner, '', queue, id, createPrepareOptions(id));
  assert.equal(await publishWithConfirm(otherUser, 'amq.prepared', 'rollback', '', createPrepareOptions(first)), false);
  assert.equal(await publishWithConfirm(otherUser, '', queue, 'smuggled', createPrepareOptions(first)), false);
  await publishWithConfirm(owner, 'amq.prepared', 'commit', '', createPrepareOptions(first));
  await publishWithConfirm(administrator, 'amq.prepared', 'commit', '', createPrepareOptions(second));
  await t.assertQueueContents(queue, [first, second]);
});

area.addCase('a delay counts from the commit', async (t) => {
  const exchange = await t.declareExchange('x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  const [queue, id] = [await t.declareBoundQueue(exchange), createPrepareId(t)];
  await t.publish(exchange, '', 'late', createPrepareOptions(id, { 'x-delay': 200 }));
  await t.waitForDuration(100);
  const start = Date.now();
  await settlePrepared(t, 'commit', id);
  await t.assertQueueContents(queue, ['late']);
  assert.ok(Date.now() - start >= 200);
});

area.addCase('the API lists and settles them', async (t) => {
  const [queue, id] = [await t.declareQueue(), createPrepareId(t)];
  const user = await t.api.createUser(FULL_PERMISSIONS);
  await publishWithConfirm(await t.openChannel(await t.connect(user)), '', queue, 'order', createPrepareOptions(id));
  const listPrepared = async (): Promise<object[]> => {
    const { items } = await t.api.get<{ items: { prepare_id: string }[] }>(encodePath`prepared/${t.vhost}?count=500`);
    return items.filter((item) => item.prepare_id === id);
  };
  assertMatches(await listPrepared(), [{ user: user.username, routing_key: queue, payload: 'order' }]);
  await t.api.send('POST', encodePath`prepared/${t.vhost}/${id}/commit`);
  await t.assertQueueContents(queue, ['order']);
  assert.deepEqual(await listPrepared(), []);
});

area.addCase('an invalid header or outcome is a 406, and amq.prepared takes no bindings', async (t) => {
  const queue = await t.declareQueue();
  const cases: [exchange: string, key: string, options: object, detail: RegExp][] = [
    ['', queue, createPrepareOptions(''), /'x-prepare-id'.*1 to 255 bytes/],
    ['', queue, createPrepareOptions('id', { 'x-prepare-timeout': 0 }), /'x-prepare-timeout'.*an integer from 10/],
    [
      '',
      queue,
      createPrepareOptions('id', { 'x-prepare-check': t.createName() }),
      /'x-prepare-check'.*a queue that exists/,
    ],
    ['amq.prepared', 'abort', createPrepareOptions('id'), /commit or rollback/],
    ['amq.prepared', 'commit', {}, /needs the header 'x-prepare-id'/],
  ];
  for (const [exchange, key, options, detail] of cases) {
    const publish: Action = (channel) => channel.publish(exchange, key, Buffer.alloc(0), options);
    await t.assertClosesWith(publish, 406, detail);
  }
  await t.assertClosesWith((channel) => channel.bindQueue(queue, 'amq.prepared', 'commit'), 403, /takes no bindings/);
});
