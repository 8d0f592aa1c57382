import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConfirmChannel } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { getBodyString, publishWithConfirm } from '../harness/consumer.ts';
import { HOUR_MS } from '../harness/async.ts';

export const area = new Suite('expiry');

/** Long enough that a queue does not expire between two steps of a case on a loaded machine. */
const QUEUE_EXPIRY_MS = 4000;

for (const expiration of ['', '-1', '1.5', 'abc']) {
  area.addCase(`the expiration '${expiration}' is a 406`, async (t) => {
    const queue = await t.declareQueue();
    const detail = `invalid expiration '${expiration}'…`;
    await t.assertClosesWith(
      (channel) => publishWithConfirm(channel, '', queue, 'body', { expiration }),
      406,
      detail,
      'basic.publish',
    );
  });
}

for (const [queueTtl, expiration] of [
  [20, HOUR_MS],
  [HOUR_MS, 20],
]) {
  area.addCase(`of a queue TTL of ${queueTtl} and an expiration of ${expiration} the lower wins`, async (t) => {
    const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-message-ttl': queueTtl });
    await t.publishToQueue(queue, ['body'], { expiration });
    await t.assertQueueContents(deadLetterQueue, ['body']);
    await t.assertQueueContents(queue, []);
  });
}

area.addCase('a message does not expire early', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-message-ttl': 500 });
  const consumer = await t.consume(deadLetterQueue);
  const start = performance.now();
  await t.publishToQueue(queue, ['body']);
  await consumer.expectBodies('body');
  assert.ok(performance.now() - start >= 490, 'it expired early');
});

area.addCase('an expired message behind a live one is counted, but never delivered', async (t) => {
  const queue = await t.declareQueueWithMessages(['live']);
  await t.publishToQueue(queue, ['expired'], { expiration: 1 });
  await t.publishToQueue(queue, ['last']);
  await t.waitForDuration(50);
  await t.waitForReadyCount(queue, 3);
  assert.deepEqual((await t.drainQueue(queue)).map(getBodyString), ['live', 'last']);
});

area.addCase('TTL 0 delivers to a ready consumer and expires otherwise', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-message-ttl': 0 });
  const consumer = await t.consume(queue, { prefetch: 1 });
  await t.publishToQueue(queue, ['delivered', 'expired']);
  await consumer.expectBodies('delivered');
  await t.assertQueueContents(deadLetterQueue, ['expired']);
});

area.addCase('an unacked message does not expire, but does when it is requeued late', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-message-ttl': 1000 });
  const consumer = await t.consume(queue);
  await t.publishToQueue(queue, ['body']);
  const unacked = await consumer.nextMessage();
  await t.waitForDuration(1100);
  await t.assertQueueContents(deadLetterQueue, []);
  consumer.channel.nack(unacked);
  await t.assertQueueContents(deadLetterQueue, ['body']);
  assert.equal(consumer.bufferedCount, 0);
});

area.addCase('x-expires deletes a queue that is only published to, without dead-lettering', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-expires': 1000 });
  await t.waitUntilExpired(queue);
  await t.assertQueueContents(deadLetterQueue, []);
});

const USES: Record<string, (channel: ConfirmChannel, queue: string) => Promise<unknown>> = {
  'basic.get': (channel, queue) => channel.get(queue),
  'a passive declare': (channel, queue) => channel.checkQueue(queue),
  'a redeclare': (channel, queue) => channel.assertQueue(queue, { expires: QUEUE_EXPIRY_MS }),
};

for (const [name, use] of Object.entries(USES)) {
  area.addCase(`${name} keeps a queue from expiring`, async (t) => {
    const exchange = await t.declareExchange('fanout');
    const queue = await t.declareQueue({ 'x-expires': QUEUE_EXPIRY_MS });
    await t.bindQueue(queue, exchange); // A queue that expired and was redeclared would have lost this binding.
    for (const end = Date.now() + QUEUE_EXPIRY_MS + 500; Date.now() < end; await sleep(200))
      await use(await t.getSetupChannel(), queue);
    assert.equal(await t.isRouted(exchange, ''), true);
  });
}

area.addCase('a consumer keeps a queue from expiring, and the period restarts when it leaves', async (t) => {
  const queue = await t.declareQueue({ 'x-expires': QUEUE_EXPIRY_MS });
  const consumer = await t.consume(queue);
  await t.waitForDuration(QUEUE_EXPIRY_MS + 100);
  const start = performance.now();
  await consumer.cancel();
  await t.waitUntilExpired(queue);
  assert.ok(performance.now() - start >= QUEUE_EXPIRY_MS - 10, 'it expired early');
});
