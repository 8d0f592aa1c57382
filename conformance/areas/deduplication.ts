import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { encodePath } from '../harness/management.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';

export const area = new Suite('deduplication', { extension: 'deduplication' });

const DEDUPLICATION_ENABLED = { 'x-message-deduplication': true };

/** Publishes each id as a message whose body is that id. Returns whether each was acked. */
async function publishIds(t: TestContext, queue: string, ...ids: (string | number)[]): Promise<boolean[]> {
  return Promise.all(ids.map((id) => t.publish('', queue, `${id}`, { headers: { 'x-deduplication-header': id } })));
}

area.addCase('a duplicate is confirmed and dropped, even after the first was consumed', async (t) => {
  const queue = await t.declareQueue(DEDUPLICATION_ENABLED);
  const long = 'x'.repeat(5000);
  assert.deepEqual(await publishIds(t, queue, 'a', 7, 'a', 7), [true, true, true, true]);
  await t.assertQueueContents(queue, ['a', '7']);
  await publishIds(t, queue, 'a', `${long}1`, `${long}2`, `${long}1`);
  await t.publishToQueue(queue, ['no id', 'no id']);
  await t.assertQueueContents(queue, [`${long}1`, `${long}2`, 'no id', 'no id']);
});

area.addCase('an id is evicted past x-cache-size', async (t) => {
  const queue = await t.declareQueue({ ...DEDUPLICATION_ENABLED, 'x-cache-size': 2 });
  await publishIds(t, queue, 'a', 'b', 'a', 'c', 'b', 'a');
  await t.assertQueueContents(queue, ['a', 'b', 'c', 'a']);
});

area.addCase('an id is evicted after x-cache-ttl', async (t) => {
  const queue = await t.declareQueue({ ...DEDUPLICATION_ENABLED, 'x-cache-ttl': 50 });
  await publishIds(t, queue, 'a');
  await t.waitForDuration(60);
  await publishIds(t, queue, 'a');
  await t.assertQueueContents(queue, ['a', 'a']);
});

area.addCase('a message that was nacked can be published again', async (t) => {
  const queue = await t.declareQueue({ ...DEDUPLICATION_ENABLED, 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  assert.deepEqual(await publishIds(t, queue, 'a', 'b'), [true, false]);
  await t.assertQueueContents(queue, ['a']);
  await publishIds(t, queue, 'b');
  await t.assertQueueContents(queue, ['b']);
});

area.addCase('a dead letter that is redriven is not a duplicate', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx(DEDUPLICATION_ENABLED);
  await publishIds(t, queue, 'a');
  await t.rejectNextMessage(queue);
  await t.waitForReadyCount(deadLetterQueue, 1);
  await t.api.send('POST', encodePath`queues/${t.vhost}/${deadLetterQueue}/messages/redrive`, { all: true });
  await t.assertQueueContents(queue, ['a']);
});

area.addCase('streams and partitioned queues deduplicate too', async (t) => {
  for (const args of [{ 'x-queue-type': 'stream' }, { 'x-partitions': 3 }]) {
    const queue = await t.declareQueue({ ...DEDUPLICATION_ENABLED, ...args });
    const consumer = await t.consume(queue, { prefetch: 10 });
    await publishIds(t, queue, 'a', 'a', 'b');
    await consumer.expectBodies('a', 'b');
  }
});

area.addCase('a policy turns it on and off', async (t) => {
  const queue = await t.declareQueue();
  const policy = await t.api.createPolicy(`^${queue}$`, { 'message-deduplication': true, 'cache-size': 10 });
  await publishIds(t, queue, 'a', 'a');
  await t.assertQueueContents(queue, ['a']);
  await t.api.send('DELETE', policy);
  await publishIds(t, queue, 'a', 'a');
  await t.assertQueueContents(queue, ['a', 'a']);
});

area.addCase('an invalid argument is a 406 that says what is allowed', async (t) => {
  const cases: [Arguments, RegExp][] = [
    [{ 'x-message-deduplication': 'yes' }, /'x-message-deduplication'.*true or false/],
    [{ ...DEDUPLICATION_ENABLED, 'x-cache-size': 0 }, /'x-cache-size'.*an integer from 1/],
    [{ ...DEDUPLICATION_ENABLED, 'x-cache-ttl': '1h' }, /'x-cache-ttl'.*an integer from 1/],
  ];
  for (const [args, detail] of cases) {
    const declare: Action = (channel) => channel.assertQueue(t.reserveQueueName(), { arguments: args });
    await t.assertClosesWith(declare, 406, detail);
  }
});
