import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { expectRejection } from '../support/wait-until.ts';
import { addUser, sendRequest, getStatusCode } from '../support/http-client.ts';
import { createRawClient } from '../support/raw.ts';
import { createTempFile } from '../support/temp-files.ts';
import { runCommand } from '../support/network.ts';

const ANN = { username: 'ann', password: 'ann' };

test('a user that is written without a password loses it, but not through set-tags', () =>
  withBroker(async (broker) => {
    const requests: [string, string, object][] = [
      ['PUT', 'users/ann', { tags: 'monitoring' }],
      ['POST', 'definitions', { users: [{ name: 'ann', tags: 'monitoring' }] }],
    ];
    for (const request of requests) {
      const ann = await addUser(broker, 'ann', 'management', '.*');
      await broker.api(...request);
      assert.is(await getStatusCode(broker, 'GET', 'whoami', ann), 401);
      assert.match((await expectRejection(broker.connect(ANN))).message, '403');
    }
    const ann = await addUser(broker, 'ann', 'management');
    await runCommand(['users', 'set-tags', 'ann', 'monitoring'], { LEVERET_URL: broker.httpUrl });
    assert.equal((await sendRequest(broker, 'GET', 'whoami', ann)).body.tags, ['monitoring']);
  }));

test('deletion protection and user limits are imported, exported, and kept across a SIGKILL', () =>
  withBrokerProcess(async (broker) => {
    await broker.api('POST', 'definitions', {
      vhosts: [{ name: 'billing', metadata: { description: '', tags: [], protected_from_deletion: true } }],
      users: [{ name: 'ann', password: 'ann', limits: { 'max-connections': 1, 'max-channels': -1 } }],
      queues: [{ name: 'invoices', vhost: 'billing' }],
    });
    await broker.api('PUT', 'vhosts/billing', { description: 'edited', protected_from_deletion: false });
    await broker.crashAndRestart();

    const { status, body } = await sendRequest(broker, 'DELETE', 'vhosts/billing');
    assert.equal([status, body.error], [412, 'precondition_failed']);
    assert.is(await getStatusCode(broker, 'GET', 'queues/billing/invoices'), 200);
    const { vhosts, users } = await broker.api('GET', 'definitions');
    assert.is(vhosts.find(({ name }) => name === 'billing').metadata.protected_from_deletion, true);
    assert.equal(users.find(({ name }) => name === 'ann').limits, { 'max-connections': 1 });

    await broker.api('PUT', 'vhosts/copy');
    await broker.api('POST', 'definitions/copy', await broker.api('GET', 'definitions/billing'));
    assert.is(await getStatusCode(broker, 'DELETE', 'vhosts/copy'), 412);
  }));

test("RabbitMQ's endpoints turn deletion protection on and off, for administrators", () =>
  withBroker(async (broker) => {
    const path = 'vhosts/shop/deletion/protection';
    const isProtected = async () => (await broker.api('GET', 'vhosts/shop')).protected_from_deletion;
    assert.is(await getStatusCode(broker, 'POST', path), 404);
    await broker.api('PUT', 'vhosts/shop');
    assert.equal(
      [await isProtected(), await getStatusCode(broker, 'POST', path), await isProtected()],
      [false, 204, true],
    );
    assert.is(await getStatusCode(broker, 'DELETE', path, await addUser(broker, 'ann', 'monitoring')), 401);
    assert.is((await runCommand(['vhosts', 'unprotect', 'shop'], { LEVERET_URL: broker.httpUrl })).code, 0);
    assert.is(await getStatusCode(broker, 'DELETE', 'vhosts/shop'), 204);
  }));

test("a user's limits bound their connections and channels", () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', '', '.*');
    await broker.api('PUT', 'user-limits/ann/max-connections', { value: 2 });
    await broker.api('PUT', 'users/ann', { password: 'ann', limits: { 'max-channels': 1 } });
    const value = { 'max-connections': 2, 'max-channels': 1 };
    assert.equal(await broker.api('GET', 'user-limits'), [{ user: 'ann', value }]);

    const openRawSocket = () => createRawClient({ url: `amqp://ann:ann@127.0.0.1:${broker.amqpPort}` });
    await broker.openChannel(ANN);
    const second = openRawSocket();
    await second.requestOpen();
    await second.expect('connection.open-ok');
    const third = openRawSocket();
    await third.requestOpen();
    await third.expectClose('connection', 530, /user connection limit \(2\)/);
    second.send('channel.open');
    await second.expectClose('connection', 530, /user limit of \(1\)/);

    for (const name of Object.keys(value)) await broker.api('DELETE', `user-limits/ann/${name}`);
    assert.equal(await broker.api('GET', 'user-limits/ann'), []);
    await broker.openChannel(ANN);
  }));

test('a field that would not take effect is rejected where that would lose data or access control', () =>
  withBroker(async (broker) => {
    const requests: [string, string, object | undefined, string][] = [
      ['PUT', 'policies/%2F/p', { pattern: '', definition: { expires: 1 }, apply_to: 'exchanges' }, "spelt 'apply-to'"],
      ['PUT', 'users/ann', { passwordHash: 'AAAA' }, "spelt 'password_hash'"],
      ['PUT', 'users/ann', { password: 'p', limits: { 'max-queues': 1 } }, 'max-connections and max-channels'],
      ['PUT', 'vhosts/v', { defaultQueueType: 'quorum' }, "spelt 'default_queue_type'"],
      ['POST', 'definitions', { vhosts: [{ name: 'v', limits: { max_queues: 1 } }] }, 'max-connections and max-queues'],
      ['POST', 'definitions', { vhosts: [{ name: 'v', metadata: { 'protected-from-deletion': true } }] }, 'spelt'],
      ['DELETE', 'queues/%2F/q?if_empty=true', undefined, "spelt 'if-empty'"],
      ['DELETE', 'queues/%2F/q?if-empty=1', undefined, 'if-empty must be true or false'],
    ];
    await broker.api('PUT', 'queues/%2F/q');
    for (const [method, path, body, reason] of requests) {
      assert.match((await sendRequest(broker, method, path, { body })).body.reason, reason);
    }
    for (const [name, body] of Object.entries({
      a: { defaultqueuetype: 'quorum' },
      b: { metadata: { default_queue_type: 'quorum' } },
    })) {
      await broker.api('PUT', `vhosts/${name}`, body);
      assert.is((await broker.api('GET', `vhosts/${name}`)).default_queue_type, 'quorum');
    }
  }));

test('a name or a password that is not UTF-8 matches no other', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'users/ann', { password: 'caf\uFFFD', tags: 'management' });
    const authorization = `Basic ${Buffer.from('ann:caf\xe9', 'latin1').toString('base64')}`;
    assert.is(await getStatusCode(broker, 'GET', 'whoami', { headers: { authorization } }), 401);
    assert.is(
      await getStatusCode(broker, 'POST', 'session', { body: { username: 'ann', password: 'caf\ud800' } }),
      401,
    );
    const client = createRawClient(broker);
    await client.logIn({ login: { response: Buffer.from('\0ann\0caf\xe9', 'latin1') } });
    await client.expect('closed');
    assert.is(await getStatusCode(broker, 'PUT', 'users/bob', { body: { password: '\ud800' } }), 400);
    assert.is(await getStatusCode(broker, 'POST', 'definitions', { body: { vhosts: [{ name: '\ud800' }] } }), 400);
    assert.is(await getStatusCode(broker, 'PUT', 'queues/%2F/%E9'), 400);
  }));

test('the broker and the commands read their secrets from files', () =>
  withBrokerProcess(
    async (broker) => {
      assert.is(await getStatusCode(broker, 'GET', 'whoami'), 401);
      const env = {
        LEVERET_URL_FILE: createTempFile(`${broker.httpUrl}\n`),
        LEVERET_PASSWORD_FILE: createTempFile('sésame'),
      };
      assert.match((await runCommand(['users'], env)).stdout, 'guest');
    },
    { env: { LEVERET_DEFAULT_PASSWORD_FILE: createTempFile('\uFEFFsésame\r\n') } },
  ));

test.run();
