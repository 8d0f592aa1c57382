import assert from 'node:assert/strict';
import type { Message } from 'amqplib';
import { Suite } from '../harness/suite.ts';
import { publishWithConfirm, waitForRoundTrip } from '../harness/consumer.ts';
import type { Action } from '../harness/test-context.ts';
import { getCredentials } from '../harness/target.ts';
import type { MethodName, Values } from '../raw/frames.ts';

export const area = new Suite('errors');

const createMessageWithTag = (deliveryTag: number): Message => ({ fields: { deliveryTag } }) as Message;
const ignore = (): void => {};

area.addCase('404 names a missing queue and the method that asked for it', async (t) => {
  const queue = t.createName();
  const actions: Record<string, Action> = {
    'queue.declare': (channel) => channel.checkQueue(queue),
    'queue.purge': (channel) => channel.purgeQueue(queue),
    'queue.bind': (channel) => channel.bindQueue(queue, 'amq.direct', 'key'),
    'basic.get': (channel) => channel.get(queue),
    'basic.consume': (channel) => channel.consume(queue, ignore),
  };
  for (const [method, action] of Object.entries(actions)) {
    await t.assertClosesWith(action, 404, `no ${t.describeResource('queue', queue)}`, method);
  }
});

area.addCase('404 names a missing exchange and the method that asked for it', async (t) => {
  const exchange = t.createName();
  const queue = await t.declareQueue();
  const actions: Record<string, Action> = {
    'exchange.declare': (channel) => channel.checkExchange(exchange),
    'exchange.bind': (channel) => channel.bindExchange('amq.direct', exchange, 'key'),
    'queue.bind': (channel) => channel.bindQueue(queue, exchange, 'key'),
    'basic.publish': (channel) => publishWithConfirm(channel, exchange, 'key', 'body'),
  };
  for (const [method, action] of Object.entries(actions)) {
    await t.assertClosesWith(action, 404, `no ${t.describeResource('exchange', exchange)}`, method);
  }
});

area.addCase('an empty queue name with nothing declared is a 404', async (t) => {
  await t.assertClosesWith((channel) => channel.purgeQueue(''), 404, 'no previously declared queue');
});

area.addCase('a long reply text is truncated to 255 bytes', async (t) => {
  const queue = t.createName().padEnd(255, 'x');
  const fullText = `NOT_FOUND - no ${t.describeResource('queue', queue)}`;
  const client = await t.openRawClient();
  client.send('queue.declare', { queue, passive: true });
  const text = (await client.expect('channel.close')).text as string;
  assert.equal(text.slice(0, 250), fullText.slice(0, 250));
});

area.addCase('a channel error leaves the other channels working', async (t) => {
  const model = await t.connect();
  const [failing, other] = [await t.openChannel(model), await t.openChannel(model)];
  await assert.rejects(failing.checkQueue(t.createName()), { code: 404 });
  await waitForRoundTrip(other);
});

area.addCase('the prefix amq. is reserved', async (t) => {
  const name = `amq.${t.createName()}`;
  const detail = `name '${name}' contains reserved prefix 'amq.*'`;
  await t.assertClosesWith((channel) => channel.assertQueue(name), 403, `queue ${detail}`, 'queue.declare');
  await t.assertClosesWith(
    (channel) => channel.assertExchange(name, 'direct'),
    403,
    `exchange ${detail}`,
    'exchange.declare',
  );
});

area.addCase('the default exchange cannot be declared, bound or deleted', async (t) => {
  const queue = await t.declareQueue();
  const actions: Action[] = [
    (channel) => channel.assertExchange('', 'direct'),
    (channel) => channel.checkExchange(''),
    (channel) => channel.deleteExchange(''),
    (channel) => channel.bindQueue(queue, '', 'key'),
    (channel) => channel.unbindQueue(queue, '', queue),
    (channel) => channel.bindExchange('', 'amq.direct', 'key'),
    (channel) => channel.bindExchange('amq.direct', '', 'key'),
  ];
  for (const action of actions)
    await t.assertClosesWith(action, 403, 'operation not permitted on the default exchange');
});

area.addCase('a system exchange cannot be deleted', async (t) => {
  const detail = `deletion of system ${t.describeResource('exchange', 'amq.match')} not allowed`;
  await t.assertClosesWith((channel) => channel.deleteExchange('amq.match'), 403, detail, 'exchange.delete');
});

area.addCase('an internal exchange refuses publishers', async (t) => {
  const exchange = await t.declareExchange('fanout', { internal: true });
  const detail = `cannot publish to internal ${t.describeResource('exchange', exchange)}`;
  await t.assertClosesWith(
    (channel) => publishWithConfirm(channel, exchange, '', 'body'),
    403,
    detail,
    'basic.publish',
  );
});

for (const [first, second] of [
  [true, false],
  [false, true],
]) {
  area.addCase(
    `an exclusive consumer that comes ${first ? 'first keeps others out' : 'second is kept out'}`,
    async (t) => {
      const queue = await t.declareQueue();
      await t.consume(queue, { exclusive: first });
      const detail = `${t.describeResource('queue', queue)} in exclusive use`;
      await t.assertClosesWith(
        (channel) => channel.consume(queue, ignore, { exclusive: second }),
        403,
        detail,
        'basic.consume',
      );
    },
  );
}

area.addCase('delete with if-unused or if-empty reports the failed precondition', async (t) => {
  const exchange = await t.declareExchange('direct');
  const queue = await t.declareBoundQueue(exchange);
  const [queueDescription, exchangeDescription] = [
    t.describeResource('queue', queue),
    t.describeResource('exchange', exchange),
  ];
  await t.publishToQueue(queue, ['body']);
  await t.assertClosesWith(
    (channel) => channel.deleteQueue(queue, { ifEmpty: true }),
    406,
    `${queueDescription} not empty`,
    'queue.delete',
  );
  await t.consume(queue);
  await t.assertClosesWith(
    (channel) => channel.deleteQueue(queue, { ifUnused: true }),
    406,
    `${queueDescription} in use`,
  );
  await t.assertClosesWith(
    (channel) => channel.deleteExchange(exchange, { ifUnused: true }),
    406,
    `${exchangeDescription} in use`,
  );
});

area.addCase('ack, nack and reject of an unknown tag are a 406', async (t) => {
  const detail = 'unknown delivery tag 7';
  await t.assertClosesWith((channel) => channel.ack(createMessageWithTag(7)), 406, detail, 'basic.ack');
  await t.assertClosesWith((channel) => channel.ack(createMessageWithTag(7), true), 406, detail, 'basic.ack');
  await t.assertClosesWith((channel) => channel.nack(createMessageWithTag(7)), 406, detail, 'basic.nack');
  await t.assertClosesWith((channel) => channel.reject(createMessageWithTag(7)), 406, detail, 'basic.reject');
});

area.addCase('a second ack of one delivery is a 406', async (t) => {
  const queue = await t.declareQueue();
  await t.publishToQueue(queue, ['body']);
  const ackTwice: Action = async (channel) => {
    const message = await t.waitForMessage(channel, queue);
    channel.ack(message);
    channel.ack(message);
  };
  await t.assertClosesWith(ackTwice, 406, 'unknown delivery tag 1');
});

area.addCase('user-id must be the login name', async (t) => {
  const { username } = getCredentials(t.target.urls[0]);
  const queue = await t.declareQueue();
  const detail = `user_id property set to 'bob' but authenticated user was '${username}'`;
  await t.assertClosesWith(
    (channel) => publishWithConfirm(channel, '', queue, 'forged', { userId: 'bob' }),
    406,
    detail,
    'basic.publish',
  );
  await t.publishToQueue(queue, ['true'], { userId: username });
  const [message] = await t.assertQueueContents(queue, ['true']);
  assert.equal(message.properties.userId, username);
});

area.addCase('an unknown exchange type closes the channel with 406', async (t) => {
  const code = t.differs('unknown-exchange-type', { leveret: 406, rabbit3: 503 });
  const type = t.createName();
  await t.assertClosesWith(
    (channel) => channel.assertExchange(t.createName(), type),
    code,
    `unknown exchange type '${type}'`,
  );
});

area.addCase('a missing vhost is a 530', async (t) => {
  const vhost = t.createName();
  const client = t.openSocket();
  await client.requestOpen({ vhost });
  await client.expectClose('connection', 530, `vhost ${vhost} not found`, 'connection.open');
});

area.addCase('reusing a consumer tag is a 530', async (t) => {
  const consume = { queue: await t.declareQueue(), tag: 'a' };
  const client = await t.openRawClient();
  await client.call('basic.consume', consume);
  client.send('basic.consume', consume);
  await client.expectClose('connection', 530, "attempt to reuse consumer tag 'a'", 'basic.consume');
});

area.addCase('an immediate publish is a 540', async (t) => {
  const client = await t.openRawClient();
  client.publish({ key: t.createName(), immediate: true }, 'body');
  await client.expectClose('connection', 540, 'immediate=true', 'basic.publish');
});

const CONNECTION_ERRORS: [MethodName, Values, number, string][] = [
  ['basic.qos', { size: 1 }, 540, 'prefetch_size!=0 (1)'],
  ['channel.flow', { active: false }, 540, 'active=false'],
  ['basic.recover', { requeue: false }, 540, 'requeue=false'],
  ['channel.open', {}, 504, "second 'channel.open' seen"],
];

for (const [method, values, code, detail] of CONNECTION_ERRORS) {
  area.addCase(`${method} closes the connection with ${code} ${detail}`, async (t) => {
    const client = await t.openRawClient();
    client.send(method, values);
    await client.expectClose('connection', code, detail, method);
  });
}

area.addCase('a method on a channel that is not open is a 504', async (t) => {
  const client = await t.openRawClient();
  client.send('basic.qos', {}, 2);
  await client.expectClose('connection', 504, "expected 'channel.open'", 'basic.qos');
});

area.addCase('a method where a content header is expected is a 505', async (t) => {
  const client = await t.openRawClient();
  client.send('basic.publish', { key: t.createName() });
  client.send('basic.qos');
  await client.expectClose('connection', 505, /expected content header/);
});

area.addCase('a frame with a wrong end byte is a 501 with class and method id 0', async (t) => {
  const client = await t.openRawClient();
  client.write(Buffer.from('010001000000040014000a00', 'hex'));
  await client.expectClose('connection', 501, /./, '0/0');
});

area.addCase('removing what does not exist is no error', async (t) => {
  const channel = await t.openChannel();
  assert.deepEqual(await channel.deleteQueue(t.createName()), { messageCount: 0 });
  await channel.deleteExchange(t.createName());
  await channel.unbindQueue(await t.declareQueue(), 'amq.direct', 'key');
  await channel.unbindQueue(t.createName(), t.createName(), 'key');
  await channel.unbindExchange(t.createName(), t.createName(), 'key');
  assert.deepEqual(await channel.cancel('unknown'), { consumerTag: 'unknown' });
});

area.addCase('an ack of tag 0 with multiple and nothing outstanding is no error', async (t) => {
  assert.equal(await t.getReplyCode((channel) => channel.ackAll()), 200);
});

area.addCase('an ack for a deleted queue is no error', async (t) => {
  const queue = await t.declareQueue();
  await t.publishToQueue(queue, ['body']);
  const channel = await t.openChannel();
  const message = await t.waitForMessage(channel, queue);
  await (await t.getSetupChannel()).deleteQueue(queue);
  channel.ack(message);
  await waitForRoundTrip(channel);
});
