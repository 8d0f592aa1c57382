import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { encodePath } from '../harness/management.ts';
import type { Arguments, TestContext } from '../harness/test-context.ts';
import { retryAssertion, HOUR_MS } from '../harness/async.ts';

export const area = new Suite('policies');

/** A queue declared after a policy that matches only it. */
async function declareQueueWithPolicy(t: TestContext, definition: Arguments, args?: Arguments): Promise<string> {
  const name = t.createName();
  await t.api.createPolicy(`^${name}$`, definition);
  return t.declareQueue(args, { name });
}

/** Empties the queue, publishes three messages and checks how many stay. */
async function assertRetainedCount(t: TestContext, queue: string, count: number): Promise<void> {
  await t.drainQueue(queue);
  await t.publishToQueue(queue, ['a', 'b', 'c']);
  assert.equal((await t.drainQueue(queue)).length, count);
}

area.addCase('only the matching policy of highest priority applies, with no merging', async (t) => {
  const name = t.createName();
  await t.api.createPolicy(name, { 'max-length': 1, overflow: 'reject-publish' }, { priority: 1 });
  await t.api.createPolicy(name, { 'max-length': 2 }, { priority: 2 });
  await t.api.createPolicy(`${name}other`, { 'max-length': 0 }, { priority: 3 });
  await t.publishToQueue(await t.declareQueue({}, { name }), ['a', 'b', 'c']);
  await t.assertQueueContents(name, ['b', 'c']);
});

area.addCase('a pattern is unanchored, and may start with (?i)', async (t) => {
  const name = t.createName();
  await t.api.createPolicy(`(?i)${name.slice(3).toUpperCase()}`, { 'max-length': 1 });
  await assertRetainedCount(t, await t.declareQueue({}, { name: `${name}more` }), 1);
});

area.addCase('apply-to keeps a policy from the other kind of object', async (t) => {
  const name = t.createName();
  await t.api.createPolicy(name, { 'max-length': 1 }, { 'apply-to': 'exchanges', priority: 2 });
  await t.api.createPolicy(name, { 'max-length': 2 }, { 'apply-to': 'queues', priority: 1 });
  await assertRetainedCount(t, await t.declareQueue({}, { name }), 2);
});

area.addCase('apply-to can name a type of queue', async (t) => {
  const name = t.createName();
  const collection = encodePath`policies/${t.vhost}`;
  const policy = { pattern: name, definition: { 'max-length': 1 }, 'apply-to': 'quorum_queues' };
  const status = await t.api.requestStatus('PUT', `${collection}/${t.api.reserveName(collection)}`, policy);
  assert.equal(status, t.differs('policy-queue-types', { leveret: 201, rabbit3: 400 }));
  if (status !== 201) return;
  await assertRetainedCount(t, await t.declareQueue({}, { name }), 3);
  await t.publishToQueue(await t.declareQueue({ 'x-queue-type': 'quorum' }, { name: `${name}quorum` }), ['a', 'b']);
  await t.assertQueueContents(`${name}quorum`, ['b']);
});

for (const definition of [{ nonesuch: 1 }, { 'max-priority': 5 }, { 'queue-type': 'quorum' }, { 'max-length': -1 }]) {
  area.addCase(`the definition ${JSON.stringify(definition)} is a 400`, async (t) => {
    const collection = encodePath`policies/${t.vhost}`;
    const policy = { pattern: t.createName(), definition };
    assert.equal(await t.api.requestStatus('PUT', `${collection}/${t.api.reserveName(collection)}`, policy), 400);
  });
}

area.addCase('setting, changing and deleting a policy reach an existing queue', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b', 'c']);
  const policy = await t.api.createPolicy(queue, { 'max-length': 1 });
  await t.assertQueueContents(queue, ['c']);
  await t.api.send('PUT', policy, { pattern: queue, definition: { 'max-length': 2 } });
  await retryAssertion(() => assertRetainedCount(t, queue, 2));
  await t.api.send('DELETE', policy);
  await retryAssertion(() => assertRetainedCount(t, queue, 3));
});

for (const key of ['max-length', 'max-length-bytes']) {
  area.addCase(`the lower of policy and argument wins for ${key}`, async (t) => {
    await assertRetainedCount(t, await declareQueueWithPolicy(t, { [key]: 1 }, { [`x-${key}`]: 2 }), 1);
    await assertRetainedCount(t, await declareQueueWithPolicy(t, { [key]: 2 }, { [`x-${key}`]: 1 }), 1);
  });
}

for (const [inPolicy, inArgument] of [
  [50, HOUR_MS],
  [HOUR_MS, 50],
]) {
  area.addCase(
    `of ${inPolicy} in a policy and ${inArgument} in an argument, the lower message-ttl and expires win`,
    async (t) => {
      const queue = await declareQueueWithPolicy(t, { 'message-ttl': inPolicy }, { 'x-message-ttl': inArgument });
      await t.publishToQueue(queue, ['a']);
      await t.waitForReadyCount(queue, 0);
      const expiring = await declareQueueWithPolicy(t, { expires: inPolicy * 20 }, { 'x-expires': inArgument * 20 });
      await retryAssertion(async () => assert.equal(await t.isRouted('', expiring), false));
    },
  );
}

area.addCase('the argument wins for overflow', async (t) => {
  const queue = await declareQueueWithPolicy(
    t,
    { 'max-length': 1, overflow: 'reject-publish' },
    { 'x-overflow': 'drop-head' },
  );
  assert.deepEqual(await t.publishToQueue(queue, ['a', 'b']), [true, true]);
  await t.assertQueueContents(queue, ['b']);
});

area.addCase("on a quorum queue the policy's overflow wins", async (t) => {
  const args = { 'x-queue-type': 'quorum', 'x-overflow': 'reject-publish' };
  const queue = await declareQueueWithPolicy(t, { 'max-length': 1, overflow: 'drop-head' }, args);
  for (const body of ['a', 'b', 'c']) await t.publishToQueue(queue, [body]);
  await t.assertQueueContents(queue, ['c']);
});

area.addCase('a policy sets the dead-letter exchange and key, and arguments win over it', async (t) => {
  const [byPolicy, byArgument] = [await t.declareQueue(), await t.declareQueue()];
  const exchange = await t.declareExchange('direct');
  await t.bindQueue(byPolicy, exchange, 'key');
  const definition = { 'dead-letter-exchange': exchange, 'dead-letter-routing-key': 'key', 'max-length': 0 };
  await t.publishToQueue(await declareQueueWithPolicy(t, definition), ['a']);
  await t.publishToQueue(
    await declareQueueWithPolicy(t, definition, {
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': byArgument,
    }),
    ['b'],
  );
  await t.assertQueueContents(byArgument, ['b']);
  await t.assertQueueContents(byPolicy, ['a']);
});

area.addCase('a policy gives existing exchanges an alternate, and the argument wins over it', async (t) => {
  const [byPolicy, byArgument] = [await t.declareExchange('fanout'), await t.declareExchange('fanout')];
  await t.declareBoundQueue(byPolicy);
  const plain = await t.declareExchange('direct');
  const explicit = await t.declareExchange('direct', { name: `${plain}explicit`, alternateExchange: byArgument });
  assert.equal(await t.isRouted(plain, 'key'), false);
  await t.api.createPolicy(plain, { 'alternate-exchange': byPolicy });
  await retryAssertion(async () => assert.equal(await t.isRouted(plain, 'key'), true));
  assert.equal(await t.isRouted(explicit, 'key'), false);
});

area.addCase('an operator policy caps both policy and argument', async (t) => {
  const name = t.createName();
  await t.api.createPolicy(name, { 'max-length': 2 });
  await t.api.createPolicy(name, { 'max-length': 1 }, { kind: 'operator-policies', 'apply-to': 'queues' });
  await assertRetainedCount(t, await t.declareQueue({ 'x-max-length': 3 }, { name }), 1);
});

area.addCase('ha-* policies are accepted', async (t) => {
  const collection = encodePath`policies/${t.vhost}`;
  const definition = {
    'ha-mode': 'exactly',
    'ha-params': 2,
    'ha-sync-mode': 'automatic',
    'ha-sync-batch-size': 100,
    'ha-promote-on-shutdown': 'when-synced',
    'ha-promote-on-failure': 'when-synced',
  };
  const name = t.createName();
  const status = await t.api.requestStatus('PUT', `${collection}/${t.api.reserveName(collection)}`, {
    pattern: name,
    definition,
  });
  assert.equal(status, t.differs('mirror-policies', { leveret: 201, rabbit4: 400 }));
  await assertRetainedCount(t, await t.declareQueue({}, { name }), 3);
});
