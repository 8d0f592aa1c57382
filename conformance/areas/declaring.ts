import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { TestConsumer } from '../harness/consumer.ts';
import type { Action, Arguments } from '../harness/test-context.ts';
import { createIntegerField } from '../raw/fields.ts';

export const area = new Suite('declaring');

area.addCase('a vhost starts with the amq.* exchanges, which can be redeclared as they are', async (t) => {
  const channel = await t.openChannel();
  for (const type of ['direct', 'fanout', 'topic', 'headers']) await channel.assertExchange(`amq.${type}`, type);
  await channel.assertExchange('amq.match', 'headers');
  await channel.assertExchange('amq.rabbitmq.trace', 'topic', { internal: true });
});

area.addCase('generated names are amq.gen- or amq.ctag- and 22 characters', async (t) => {
  const channel = await t.openChannel();
  const { queue } = await channel.assertQueue('', { exclusive: true });
  assert.match(queue, /^amq\.gen-[\w-]{22}$/);
  assert.match((await TestConsumer.start(channel, queue)).tag, /^amq\.ctag-[\w-]{22}$/);
});

area.addCase('a generated queue can be redeclared only passively', async (t) => {
  const queue = t.reserveQueueName((await (await t.openChannel()).assertQueue('')).queue);
  assert.ok(await t.exists('queue', queue));
  await t.assertClosesWith((channel) => channel.assertQueue(queue), 403, /reserved prefix/);
});

area.addCase('CR and LF are stripped from declared names', async (t) => {
  const [queue, exchange] = [t.reserveQueueName(), t.reserveExchangeName()];
  const channel = await t.openChannel();
  assert.equal((await channel.assertQueue(`\r${queue}\n`)).queue, queue);
  await channel.assertExchange(`\n${exchange}\r\n`, 'direct');
  await channel.checkExchange(exchange);
});

area.addCase('an empty queue name means the last queue declared on the channel', async (t) => {
  await t.declareQueue();
  const queue = await t.declareQueue();
  await t.publishToQueue(queue, ['a', 'b']);
  const channel = await t.getSetupChannel();
  assert.equal((await t.waitForMessage(channel, '')).content.toString(), 'a');
  assert.deepEqual(await channel.purgeQueue(''), { messageCount: 1 });
  await channel.deleteQueue('');
  await t.waitUntilDeleted('queue', queue);
});

area.addCase("in a bind, an empty key with an empty queue name means that queue's name", async (t) => {
  const exchange = await t.declareExchange('direct');
  const queue = await t.declareQueue();
  await t.bindQueue('', exchange, '');
  assert.deepEqual([await t.isRouted(exchange, queue), await t.isRouted(exchange, '')], [true, false]);
});

area.addCase('queue equivalence compares durable and auto-delete', async (t) => {
  const queue = await t.declareQueue();
  const detail = (flag: string, received: boolean): string =>
    `inequivalent arg '${flag}' for ${t.describeResource('queue', queue)}: received '${received}' but current is '${!received}'`;
  await t.assertClosesWith(
    (channel) => channel.assertQueue(queue, { durable: false }),
    406,
    detail('durable', false),
    'queue.declare',
  );
  await t.assertClosesWith(
    (channel) => channel.assertQueue(queue, { autoDelete: true }),
    406,
    detail('auto_delete', true),
  );
});

area.addCase('redeclaring a shared queue as exclusive is a 405', async (t) => {
  const queue = await t.declareQueue();
  await t.assertClosesWith(
    (channel) => channel.assertQueue(queue, { exclusive: true }),
    405,
    /^cannot obtain exclusive access/,
  );
});

area.addCase('an argument absent on one side is named with its value and type', async (t) => {
  const client = await t.openRawClient();
  const [limited, plain] = [t.reserveQueueName(), await t.declareQueue()];
  const args = { 'x-max-length': createIntegerField('I', 5) };
  await client.call('queue.declare', { queue: limited, durable: true, arguments: args });
  const formatPrefix = (queue: string): string =>
    `inequivalent arg 'x-max-length' for ${t.describeResource('queue', queue)}: received`;
  const value = "the value '5' of type 'signedint'";
  await t.assertClosesWith(
    (channel) => channel.assertQueue(limited),
    406,
    `${formatPrefix(limited)} none but current is ${value}`,
  );
  client.send('queue.declare', { queue: plain, durable: true, arguments: args });
  await client.expectClose('channel', 406, `${formatPrefix(plain)} ${value} but current is none`);
});

const COMPARED_ARGUMENTS: [name: string, value: unknown, other: unknown, base?: Arguments][] = [
  ['x-message-ttl', 60_000, 70_000],
  ['x-expires', 600_000, 700_000],
  ['x-max-length', 1, 2],
  ['x-max-length-bytes', 1, 2],
  ['x-overflow', 'reject-publish', 'drop-head'],
  ['x-max-priority', 1, 2],
  ['x-dead-letter-exchange', 'a', 'b'],
  ['x-dead-letter-routing-key', 'a', 'b', { 'x-dead-letter-exchange': 'a' }],
  ['x-single-active-consumer', true, false],
  ['x-queue-type', 'quorum', 'classic'],
  ['x-queue-mode', 'lazy', 'default'],
  ['x-queue-version', 2, 1],
  ['x-queue-master-locator', 'client-local', 'random'],
];

for (const [name, value, other, base] of COMPARED_ARGUMENTS) {
  area.addCase(`queue equivalence compares ${name}`, async (t) => {
    const queue = await t.declareQueue({ ...base, [name]: value });
    await t.declareQueue({ ...base, [name]: value }, { name: queue });
    for (const args of [{ ...base, [name]: other }, base]) {
      await t.assertClosesWith(
        (channel) => channel.assertQueue(queue, { arguments: args }),
        406,
        `inequivalent arg '${name}'…`,
      );
    }
  });
}

area.addCase('queue equivalence compares x-queue-leader-locator', async (t) => {
  const queue = t.reserveQueueName();
  const declare = (args: Arguments): Promise<number> =>
    t.getReplyCode((channel) => channel.assertQueue(queue, { arguments: args }));
  const codes = [await declare({ 'x-queue-leader-locator': 'client-local' }), await declare({})];
  assert.deepEqual(codes, t.differs('leader-locator', { leveret: [200, 406], rabbit3: [406, 200] }));
});

area.addCase('no queue type equals classic', async (t) => {
  await t.declareQueue({ 'x-queue-type': 'classic' }, { name: await t.declareQueue() });
  await t.declareQueue({}, { name: await t.declareQueue({ 'x-queue-type': 'classic' }) });
});

area.addCase('other queue arguments are not compared', async (t) => {
  const name = await t.declareQueue({ 'x-consumer-timeout': 600_000, 'x-ha-policy': 'all', custom: 1 });
  await t.declareQueue({ 'x-consumer-timeout': 700_000, custom: 2 }, { name });
  await t.declareQueue({}, { name });
});

area.addCase('exchange equivalence compares type, flags and alternate-exchange, and nothing else', async (t) => {
  const name = await t.declareExchange('direct', { arguments: { custom: 1 } });
  await t.declareExchange('direct', { name, arguments: { custom: 2 } });
  const changes: Record<string, Action> = {
    type: (channel) => channel.assertExchange(name, 'topic'),
    durable: (channel) => channel.assertExchange(name, 'direct', { durable: false }),
    auto_delete: (channel) => channel.assertExchange(name, 'direct', { autoDelete: true }),
    internal: (channel) => channel.assertExchange(name, 'direct', { internal: true }),
    'alternate-exchange': (channel) => channel.assertExchange(name, 'direct', { alternateExchange: 'other' }),
  };
  for (const [changed, action] of Object.entries(changes)) {
    await t.assertClosesWith(
      action,
      406,
      `inequivalent arg '${changed}' for ${t.describeResource('exchange', name)}…`,
      'exchange.declare',
    );
  }
});

area.addCase('a passive declare compares nothing', async (t) => {
  const queue = await t.declareQueue({ 'x-max-length': 1 });
  const args = { 'x-max-length': createIntegerField('I', 2) };
  await (await t.openRawClient()).call('queue.declare', { queue, passive: true, durable: false, arguments: args });
  assert.ok(await t.exists('exchange', await t.declareExchange('topic', { durable: false })));
});

const INVALID_ARGUMENTS: Arguments[] = [
  { 'x-message-ttl': -1 },
  { 'x-message-ttl': 2 ** 40 },
  { 'x-max-length': -1 },
  { 'x-max-length-bytes': -1 },
  { 'x-expires': 0 },
  { 'x-max-priority': 256 },
  { 'x-overflow': 'nonesuch' },
  { 'x-queue-type': 'nonesuch' },
  { 'x-dead-letter-exchange': 1 },
  { 'x-dead-letter-routing-key': 'without-an-exchange' },
];

for (const args of INVALID_ARGUMENTS) {
  area.addCase(`${JSON.stringify(args)} is a 406`, async (t) => {
    const queue = t.reserveQueueName();
    await t.assertClosesWith((channel) => channel.assertQueue(queue, { arguments: args }), 406, /./, 'queue.declare');
    assert.equal(await t.exists('queue', queue), false);
  });
}

area.addCase('a TTL beyond 32 bits of milliseconds does not expire early', async (t) => {
  const queue = await t.declareQueue({ 'x-message-ttl': 2 ** 27 * 1000, 'x-expires': 2 ** 32 + 1 });
  await t.publishToQueue(queue, ['a'], { expiration: 2 ** 32 + 1 });
  await t.publishToQueue(queue, ['b']);
  await t.waitForDuration(50);
  await t.assertQueueContents(queue, ['a', 'b']);
});

area.addCase('other connections get 405 for an exclusive queue, but may publish to it', async (t) => {
  const owner = await t.openChannel();
  const { queue } = await owner.assertQueue(t.createName(), { exclusive: true });
  const actions: Action[] = [
    (channel) => channel.checkQueue(queue),
    (channel) => channel.assertQueue(queue, { exclusive: true }),
    (channel) => channel.bindQueue(queue, 'amq.direct', queue),
    (channel) => channel.consume(queue, () => {}),
    (channel) => channel.get(queue),
    (channel) => channel.purgeQueue(queue),
    (channel) => channel.deleteQueue(queue),
  ];
  const detail = `cannot obtain exclusive access to locked ${t.describeResource('queue', queue)}…`;
  for (const action of actions) await t.assertClosesWith(action, 405, detail);
  await t.publishToQueue(queue, ['body']);
  await (await TestConsumer.start(owner, queue)).expectBodies('body');
});

area.addCase('an exclusive queue outlives its channel and ends with its connection, even if durable', async (t) => {
  const model = await t.connect();
  const channel = await t.openChannel(model);
  const { queue } = await channel.assertQueue(t.createName(), { exclusive: true, durable: true });
  await channel.close();
  await (await t.openChannel(model)).checkQueue(queue);
  await model.close();
  await t.waitUntilDeleted('queue', queue);
});

area.addCase('an auto-delete queue is deleted with its last consumer, and basic.get is not a consumer', async (t) => {
  const queue = await t.declareQueue({}, { autoDelete: true });
  const getter = await t.openChannel();
  await getter.get(queue);
  await getter.close();
  const [first, last] = [await t.consume(queue), await t.consume(queue)];
  await first.cancel();
  assert.ok(await t.exists('queue', queue));
  await last.channel.close();
  await t.waitUntilDeleted('queue', queue);
});

area.addCase('an auto-delete exchange is deleted with its last binding', async (t) => {
  const exchange = await t.declareExchange('direct', { autoDelete: true });
  const [first, last] = [await t.declareBoundQueue(exchange), await t.declareBoundQueue(exchange)];
  const channel = await t.openChannel();
  await channel.unbindQueue(first, exchange, '');
  assert.ok(await t.exists('exchange', exchange));
  await channel.unbindQueue(last, exchange, '');
  await t.waitUntilDeleted('exchange', exchange);
});

area.addCase('an auto-delete exchange is deleted when its last queue is deleted', async (t) => {
  const exchange = await t.declareExchange('direct', { autoDelete: true });
  await (await t.openChannel()).deleteQueue(await t.declareBoundQueue(exchange));
  await t.waitUntilDeleted('exchange', exchange);
});

area.addCase('declare-ok and purge-ok count ready messages, and a purge keeps unacked ones', async (t) => {
  const queue = await t.declareQueue();
  await t.publishToQueue(queue, ['held', 'b', 'c']);
  const channel = await t.openChannel();
  const unacked = await t.waitForMessage(channel, queue);
  assert.equal(unacked.fields.messageCount, 2);
  assert.deepEqual(await channel.assertQueue(queue), { queue, messageCount: 2, consumerCount: 0 });
  assert.deepEqual(await channel.purgeQueue(queue), { messageCount: 2 });
  channel.nack(unacked);
  await t.assertQueueContents(queue, ['held']);
});

area.addCase('a deleted queue reports its count, and takes its messages and bindings with it', async (t) => {
  const exchange = await t.declareExchange('fanout');
  const name = await t.declareBoundQueue(exchange);
  await t.publishToQueue(name, ['a', 'b']);
  assert.deepEqual(await (await t.openChannel()).deleteQueue(name), { messageCount: 2 });
  await t.declareQueue({}, { name });
  assert.equal(await t.isRouted(exchange, ''), false);
  await t.assertQueueContents(name, []);
});

area.addCase('a queue may be neither durable nor exclusive', async (t) => {
  const queue = await t.declareQueue({}, { durable: false });
  await t.publishToQueue(queue, ['body']);
  await t.assertQueueContents(queue, ['body']);
});
