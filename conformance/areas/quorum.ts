import assert from 'node:assert/strict';
import type { Options } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { TestConsumer } from '../harness/consumer.ts';
import type { Action, Arguments } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { createIntegerField, type RawTable } from '../raw/fields.ts';

export const area = new Suite('quorum');

const QUORUM = { 'x-queue-type': 'quorum' };

const INVALID_OPTIONS: Record<string, Options.AssertQueue> = {
  'non-durable': { durable: false },
  exclusive: { exclusive: true },
  'auto-delete': { autoDelete: true },
  'given x-queue-mode': { queueMode: 'lazy' },
  'given x-max-priority': { maxPriority: 5 },
};

for (const [name, options] of Object.entries(INVALID_OPTIONS)) {
  area.addCase(`a quorum queue cannot be ${name}`, async (t) => {
    await t.assertClosesWith(
      (channel) => channel.assertQueue(t.reserveQueueName(), { ...options, arguments: QUORUM }),
      406,
      /^invalid/,
    );
  });
}

area.addCase('a quorum queue cannot be server-named', async (t) => {
  await t.assertClosesWith((channel) => channel.assertQueue('', { arguments: QUORUM }), 406, /./, 'queue.declare');
});

area.addCase('a global prefetch works', async (t) => {
  const queue = await t.declareQueueWithMessages(['a'], QUORUM);
  const consume: Action = async (channel) => {
    await channel.prefetch(1, true);
    await (await TestConsumer.start(channel, queue)).expectBodies('a');
  };
  assert.equal(await t.getReplyCode(consume), t.differs('quorum-operations', { leveret: 200, rabbit: 540 }));
});

area.addCase('delete with if-empty works', async (t) => {
  const queue = await t.declareQueue(QUORUM);
  const code = await t.getReplyCode((channel) => channel.deleteQueue(queue, { ifEmpty: true }));
  assert.equal(code, t.differs('quorum-operations', { leveret: 200, rabbit: 540 }));
});

area.addCase('x-delivery-count is absent at first, and then a long that counts the requeues', async (t) => {
  const queue = await t.declareQueueWithMessages(['a'], QUORUM);
  const client = await t.openRawClient();
  const count = async (): Promise<unknown> =>
    ((await client.readContent()).properties.headers as RawTable | undefined)?.['x-delivery-count'];
  await client.call('basic.get', { queue });
  assert.deepEqual(
    await count(),
    t.differs('first-delivery-count', { leveret: undefined, rabbit3: createIntegerField('l', 0) }),
  );
  await client.call('basic.consume', { queue });
  for (const deliveryTag of [1, 2]) {
    client.send('basic.reject', { deliveryTag, requeue: true });
    assertMatches(await client.expect('basic.deliver'), { redelivered: true });
    assert.deepEqual(await count(), createIntegerField('l', deliveryTag));
  }
});

area.addCase('x-delivery-limit 2 allows three deliveries, and then dead-letters', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ ...QUORUM, 'x-delivery-limit': 2 });
  await t.publishToQueue(queue, ['a']);
  const consumer = await t.consume(queue);
  for (let delivery = 0; delivery < 3; delivery++) consumer.channel.nack(await consumer.nextMessage());
  assertMatches(await t.assertQueueContents(deadLetterQueue, ['a']), [
    { properties: { headers: { 'x-death': [{ reason: 'delivery_limit', queue }] } } },
  ]);
});

const UNLIMITED = [
  { name: 'there is no delivery limit by default', limit: undefined, allowed: { leveret: Infinity, rabbit4: 21 } },
  { name: 'x-delivery-limit -1 means no limit', limit: -1, allowed: { leveret: Infinity, rabbit3: 1 } },
];

for (const { name, limit, allowed } of UNLIMITED) {
  area.addCase(name, async (t) => {
    const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ ...QUORUM, 'x-delivery-limit': limit });
    await t.publishToQueue(queue, ['a']);
    const consumer = await t.consume(queue);
    const deliveries = t.differs('default-delivery-limit', allowed);
    for (let count = 0; count < Math.min(deliveries, 25); count++) consumer.channel.nack(await consumer.nextMessage());
    await (deliveries === Infinity ? consumer.expectBodies('a') : t.assertQueueContents(deadLetterQueue, ['a']));
  });
}

area.addCase('a requeue restores the original position', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b', 'c'], QUORUM);
  const channel = await t.openChannel();
  const [a, b] = [await t.waitForMessage(channel, queue), await t.waitForMessage(channel, queue)];
  channel.nack(b);
  await t.waitForReadyCount(queue, 2);
  channel.nack(a);
  const order = t.differs('quorum-order', { leveret: 'abc', rabbit3: 'cba', rabbit4: 'bac' });
  await t.assertQueueContents(queue, order.split(''));
});

area.addCase('message priority is ignored', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b'], QUORUM);
  await t.publishToQueue(queue, ['X', 'Y', 'Z'], { priority: 9 });
  await t.assertQueueContents(queue, t.differs('quorum-priority', { leveret: 'abXYZ', rabbit4: 'XYaZb' }).split(''));
});

area.addCase('a single active consumer stays active when one of higher x-priority comes', async (t) => {
  const queue = await t.declareQueue({ ...QUORUM, 'x-single-active-consumer': true });
  const [first, higher] = [await t.consume(queue), await t.consume(queue, { priority: 10 })];
  await t.publishToQueue(queue, ['a']);
  await t.differs('quorum-priority', { leveret: first, rabbit4: higher }).expectBodies('a');
});

area.addCase('reject-publish holds the length limit exactly', async (t) => {
  const queue = await t.declareQueue({ ...QUORUM, 'x-max-length': 2, 'x-overflow': 'reject-publish' });
  let accepted = 0;
  while (accepted < 10 && (await t.publish('', queue, 'body'))) accepted++;
  // RabbitMQ tells its channels of a full queue in the background, so how far it overshoots varies.
  assert.equal(
    accepted === 2 ? 'exact' : accepted > 2 && 'over',
    t.differs('quorum-length', { leveret: 'exact', rabbit: 'over' }),
  );
});

area.addCase('the delay levels of NServiceBus and Celery pass a message on', async (t) => {
  const [level, delivery] = [await t.declareExchange('topic'), await t.declareExchange('topic')];
  const args: Arguments = {
    ...QUORUM,
    'x-message-ttl': 50,
    'x-dead-letter-exchange': delivery,
    'x-dead-letter-strategy': 'at-least-once',
    'x-overflow': 'reject-publish',
  };
  const destination = await t.declareBoundQueue(delivery, '#.endpoint');
  await t.bindQueue(await t.declareQueue(args), level, `${'*.'.repeat(27)}1.#`);
  await (await t.getSetupChannel()).bindExchange(delivery, level, `${'*.'.repeat(27)}0.#`);
  await t.publish(level, `${'0.'.repeat(27)}0.endpoint`, 'at once');
  await t.publish(level, `${'0.'.repeat(27)}1.endpoint`, 'delayed', { persistent: true });
  await t.assertQueueContents(destination, ['at once', 'delayed']);
});
