// The conformance suite has the rules that RabbitMQ shares. These are the ones that go further.
import { networkInterfaces } from 'node:os';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { type Clients, waitForCloseError } from '../support/clients.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createRawClient } from '../support/raw.ts';
import { skipUnless } from '../support/skip.ts';

const FULL_PERMISSIONS = { configure: '.*', write: '.*', read: '.*' };
const BOB = { username: 'bob', password: 'builder', vhost: 'shop' };

const setPermissions = (broker: Clients, patterns = {}) =>
  broker.api('PUT', 'permissions/shop/bob', { ...FULL_PERMISSIONS, ...patterns });
const getRejectionMessage = async (attempt: Promise<unknown>) => (await expectRejection(attempt)).message;

async function createShopVhost(broker: Clients) {
  await broker.api('PUT', 'vhosts/shop', {});
  await broker.api('PUT', 'users/bob', { password: BOB.password, tags: '' });
  await setPermissions(broker);
}

function defineShopTest(name: string, run: (broker: Clients) => Promise<unknown>) {
  test(name, () => withBroker((broker) => createShopVhost(broker).then(() => run(broker))));
}

/** Resolves to `confirmed`, or to the reason why the channel closed. */
function publish(channel, exchange: string, key: string, options = {}) {
  const closed = waitForCloseError(channel);
  channel.publish(exchange, key, Buffer.from('body'), options);
  return channel.waitForConfirms().then(
    () => 'confirmed',
    async () => (await closed).message,
  );
}

defineShopTest('a narrowed pattern stops the very next publish on an open channel', async (broker) => {
  const channel = await broker.openConfirmChannel(BOB);
  assert.is(await publish(channel, 'amq.direct', 'key'), 'confirmed');
  await setPermissions(broker, { write: '^amq\\.fanout$' });
  assert.match(await publish(channel, 'amq.direct', 'key'), "write access to exchange 'amq.direct'");
});

defineShopTest('a consumer that loses read is cancelled, and another on its channel is not', async (broker) => {
  const channel = await broker.openConfirmChannel(BOB);
  const events: string[] = [];
  for (const queue of ['kept', 'lost']) {
    await channel.assertQueue(queue);
    await channel.consume(queue, (message) => events.push(`${queue}: ${message ? 'delivery' : 'cancel'}`));
  }
  await setPermissions(broker, { read: '^kept$' });
  for (const queue of ['lost', 'kept']) await publish(channel, '', queue);
  await waitUntil(() => events.length >= 2);
  assert.equal(events, ['lost: cancel', 'kept: delivery']);
});

for (const [resource, reason] of [
  ['permissions/shop/bob', "access to vhost 'shop' was withdrawn from user 'bob'"],
  ['users/bob', "user 'bob' is deleted"],
  ['vhosts/shop', "vhost 'shop' is deleted"],
]) {
  defineShopTest(`deleting ${resource} closes its connections and no others`, async (broker) => {
    const controlChannel = await broker.openChannel();
    const client = await createRawClient({ url: `amqp://bob:builder@127.0.0.1:${broker.amqpPort}/shop` }).open();
    await broker.api('DELETE', resource);
    await client.expectClose('connection', 320, reason);
    await expectRejection(broker.connect(BOB));
    await controlChannel.assertQueue('unharmed');
  });
}

defineShopTest('a new password invalidates the old one, and keeps open connections', async (broker) => {
  const channel = await broker.openChannel(BOB);
  await broker.api('PUT', 'users/bob', { password: 'renewed', tags: '' });
  assert.match(await getRejectionMessage(broker.connect(BOB)), '403');
  await broker.connect({ ...BOB, password: 'renewed' });
  await channel.assertQueue('still-open');
});

defineShopTest(
  'a topic permission applies to an open channel, expands {username}, and covers CC and BCC',
  async (broker) => {
    const channel = await broker.openConfirmChannel(BOB);
    assert.is(await publish(channel, 'amq.topic', 'eve.news'), 'confirmed');
    await broker.api('PUT', 'topic-permissions/shop/bob', { exchange: 'amq.topic', write: '^{username}\\.', read: '' });
    assert.is(await publish(channel, 'amq.topic', 'bob.news'), 'confirmed');
    assert.match(await publish(channel, 'amq.topic', 'eve.news'), "write access to topic 'eve.news'");
    for (const header of ['CC', 'BCC']) {
      const reason = await publish(await broker.openConfirmChannel(BOB), 'amq.topic', 'bob.news', {
        [header]: 'eve.a',
      });
      assert.match(reason, "write access to topic 'eve.a'");
    }
  },
);

defineShopTest('a dead-letter or alternate exchange does not bypass the write permission', async (broker) => {
  await setPermissions(broker, { write: '^amq\\.fanout$' });
  const declarations = [
    (channel, target) => channel.assertQueue(`to ${target}`, { deadLetterExchange: target }),
    (channel, target) => channel.assertExchange(`to ${target}`, 'direct', { alternateExchange: target }),
  ];
  for (const declare of declarations) {
    const channel = await broker.openChannel(BOB);
    await declare(channel, 'amq.fanout');
    assert.match(await getRejectionMessage(declare(channel, 'amq.direct')), "write access to exchange 'amq.direct'");
  }
});

defineShopTest('limits hold under concurrent requests, and a released slot is reusable', async (broker) => {
  const collectFulfilled = async (attempt) =>
    (await Promise.allSettled(Array.from({ length: 8 }, attempt))).flatMap((item) => item['value'] ?? []);
  await broker.api('PUT', 'vhost-limits/shop/max-connections', { value: 3 });
  await broker.api('PUT', 'vhost-limits/shop/max-queues', { value: 2 });

  const connections = await collectFulfilled(() => broker.connect(BOB));
  assert.is(connections.length, 3);
  await connections[0].close();
  const connection = await broker.connect(BOB);

  const queues = await collectFulfilled(async (_, index) =>
    (await connection.createChannel()).assertQueue(`q${index}`),
  );
  assert.is(queues.length, 2);
  const channel = await connection.createChannel();
  await channel.assertQueue(queues[0].queue);
  await channel.deleteQueue(queues[0].queue);
  await channel.assertQueue('another');
});

test('users, permissions, limits and the deletion of guest survive a crash', () =>
  withBrokerProcess(async (broker) => {
    await createShopVhost(broker);
    await setPermissions(broker, { configure: '^bob' });
    await broker.api('PUT', 'topic-permissions/shop/bob', { exchange: 'amq.topic', write: '', read: '' });
    await broker.api('PUT', 'vhost-limits/shop/max-queues', { value: 0 });
    await broker.api('PUT', 'users/admin', { password: 'admin', tags: 'administrator' });
    await broker.api('DELETE', 'users/guest');
    await broker.crashAndRestart();

    assert.match(await getRejectionMessage(broker.connect()), '403');
    assert.match(await getRejectionMessage((await broker.openChannel(BOB)).assertQueue('eve')), 'configure access');
    assert.match(await getRejectionMessage((await broker.openChannel(BOB)).assertQueue('bob')), 'queue limit');
    assert.match(await publish(await broker.openConfirmChannel(BOB), 'amq.topic', 'key'), 'write access to topic');
  }));

const nonLoopbackAddress = Object.values(networkInterfaces())
  .flat()
  .find((item) => item?.family === 'IPv4' && !item.internal)?.address;

// Linux lets a socket reach loopback from another of the machine's own addresses.
skipUnless(
  nonLoopbackAddress !== undefined && process.platform === 'linux',
  'requires Linux and a non-loopback IPv4 address',
  test,
)('guest is accepted from loopback only', () =>
  withBroker(async (broker) => {
    await createShopVhost(broker);
    assert.match(await getRejectionMessage(broker.connect({}, { localAddress: nonLoopbackAddress })), '403');
    await broker.connect(BOB, { localAddress: nonLoopbackAddress });
    await broker.connect({}, { localAddress: '127.0.0.2' });
  }),
);

test('the environment names the first administrator of a new directory, and of no other', () => {
  const admin = { username: 'admin', password: 'first-secret' };
  return withBrokerProcess(
    async (broker) => {
      assert.match(await getRejectionMessage(broker.connect()), '403');
      await broker.crashAndRestart({ env: { LEVERET_DEFAULT_USER: 'admin', LEVERET_DEFAULT_PASSWORD: 'other' } });
      broker.login = admin;
      await (await broker.openChannel()).assertQueue('orders');
      const users = await broker.api('GET', 'users');
      assert.equal(
        users.map(({ name, tags }) => [name, tags]),
        [['admin', ['administrator']]],
      );
    },
    { env: { LEVERET_DEFAULT_USER: admin.username, LEVERET_DEFAULT_PASSWORD: admin.password } },
  );
});

test('no secret reaches the log, even at level trace', () =>
  withBrokerProcess(
    async (broker) => {
      await (await broker.connect()).updateSecret(Buffer.from('hush-token'), 'refresh');
      await expectRejection(broker.connect({ password: 'hush-wrong' }));
      for (const mechanism of ['PLAIN', 'AMQPLAIN']) {
        const client = createRawClient(broker);
        await client.logIn({ login: { mechanism, response: 'admin:hush-garbled' } });
        await client.next();
      }
      await broker.api('PUT', 'users/bob', { password: 'hush-new', tags: '' });
      await expectRejection(broker.api('PUT', 'users/bob', { password: ['hush-refused'], tags: '' }));
      const { password_hash: hash } = await broker.api('GET', 'users/bob');
      broker.login = { username: 'bob', password: 'hush-http' };
      await expectRejection(broker.api('GET', 'whoami'));
      await broker.kill('SIGTERM');

      assert.match(broker.output, 'refused a login: the password is wrong');
      for (const secret of ['hush', hash, btoa('bob:hush-http')]) assert.not.match(broker.output, secret);
    },
    { logLevel: 'trace', defaultUser: 'admin', defaultPassword: 'hush-first' },
  ));

test.run();
