import { readFileSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { EmbeddedBroker, withBroker } from '../support/broker.ts';
import type { Clients } from '../support/clients.ts';
import { expectRejection } from '../support/wait-until.ts';
import { createTempFile } from '../support/temp-files.ts';
import { sendRequest, logIn, getNames, getStatusCode } from '../support/http-client.ts';

const readFixture = (name: string) => readFileSync(new URL(`fixtures/rabbitmq-${name}.json`, import.meta.url), 'utf8');
const uploadDefinitions = (broker: Clients, body: unknown, path = 'definitions') =>
  sendRequest(broker, 'POST', `${path}?report=true`, { body });
const addDefaultVhost = (...entries: object[]) => entries.map((entry) => ({ vhost: '/', ...entry }));

const writeDefinitionsFile = (content: string | Buffer) => createTempFile(content, 'definitions.json');

async function assertShopWorks(broker: Clients, login = {}) {
  const channel = await broker.openConfirmChannel({ vhost: 'shop', ...login });
  channel.publish('orders', 'order.new', Buffer.from('routed'));
  await channel.waitForConfirms();
  const queue = await broker.api('GET', 'queues/shop/orders.new');
  assert.equal([queue.messages, queue.effective_policy_definition], [1, { 'message-ttl': 60_000, 'max-length': 5000 }]);
  assert.equal(await broker.api('GET', 'vhost-limits'), [{ vhost: 'shop', value: { 'max-queues': 1000 } }]);
  assert.is((await broker.api('GET', 'queues/shop/audit')).type, 'quorum');
}

for (const version of ['3.10', '3.10-ctl', '4.2', '4.2-ctl']) {
  test(`an export of RabbitMQ ${version} imports, and its users log in`, () =>
    withBroker(async (broker) => {
      const { body } = await uploadDefinitions(broker, readFixture(version));
      const lacksInternalExchange = version.endsWith('-ctl');
      assert.equal([body.imported.users, body.imported.bindings], [3, 4]);
      assert.equal(
        body.warnings.map((warning: string) => warning.split(': ').at(-1)),
        lacksInternalExchange ? ["there is no exchange 'lost' in vhost 'shop'"] : [],
      );
      await assertShopWorks(broker, { username: 'bob', password: 'bob-secret' });
      assert.equal((await uploadDefinitions(broker, readFixture(version))).body, body);
    }));
}

for (const version of ['3.10', '4.2']) {
  test(`one vhost's export of RabbitMQ ${version} imports only into a vhost`, () =>
    withBroker(async (broker) => {
      assert.match((await uploadDefinitions(broker, readFixture(`${version}-vhost`))).body.reason, '--vhost');
      await broker.api('PUT', 'vhosts/shop');
      await uploadDefinitions(broker, readFixture(`${version}-vhost`), 'definitions/shop');
      await assertShopWorks(broker);
    }));
}

test('an import survives a SIGKILL, and its export recreates the same definitions', () =>
  withBrokerProcess(async (broker) => {
    await uploadDefinitions(broker, readFixture('4.2'));
    await broker.crashAndRestart();
    const exported = await broker.api('GET', 'definitions');
    await withBroker(async (copy) => {
      await uploadDefinitions(copy, exported);
      await assertShopWorks(copy);
      const sortLists = (file: object) =>
        Object.values(file).map((list) =>
          Array.isArray(list) ? list.map((entry) => JSON.stringify(entry)).sort() : list,
        );
      assert.equal(sortLists(await copy.api('GET', 'definitions')), sortLists(exported));
    });
  }));

test("the export of a new broker has guest's password in a form that RabbitMQ reads", () =>
  withBroker(async (broker) => {
    assert.is((await broker.api('GET', 'definitions')).users[0].hashing_algorithm, 'rabbit_password_hashing_sha256');
  }));

test('an invalid file changes nothing, and each of its errors is reported', () =>
  withBroker(async (broker) => {
    const before = await broker.api('GET', 'definitions');
    const { status, body } = await uploadDefinitions(broker, {
      vhosts: [{ name: 'small', limits: { 'max-queues': 0 } }],
      permissions: addDefaultVhost({ user: 'nobody', configure: '', write: '', read: '' }),
      parameters: addDefaultVhost({ name: 'feed', component: 'shovel', value: {} }),
      policies: addDefaultVhost({ name: 'p', pattern: '.', definition: { 'federation-upstream-set': 'all' } }),
      exchanges: addDefaultVhost({ name: 'x', type: 'x-random' }),
      queues: [
        ...addDefaultVhost({ name: 'good' }, { name: 'a', durable: 'maybe' }, { name: 'b', Durable: false }),
        { name: 'c', vhost: 'none' },
        { name: 'd', vhost: 'small' },
        7,
      ],
      bindings: addDefaultVhost(
        { source: '', destination: 'good', destination_type: 'queue' },
        { source: 'amq.headers', destination: 'good', destination_type: 'queue', arguments: { 'x-match': 'some' } },
      ),
    });
    assert.is(status, 400);
    for (const expectedError of [
      "permissions[0] 'nobody': there is no user",
      "parameters[0] 'feed': Leveret does not support the component 'shovel'",
      "policies[0] 'p': 'federation-upstream-set'",
      "exchanges[0] 'x': unknown exchange type 'x-random'",
      "queues[1] 'a': durable must be boolean",
      "queues[2] 'b': 'Durable' must be spelt 'durable'",
      "queues[3] 'c': there is no vhost 'none'",
      "queues[4] 'd': vhost 'small' may have no more than 0 queues",
      'queues[5]: must be an object',
      "bindings[0] 'good': the default exchange",
      "bindings[1] 'good': ",
    ]) {
      assert.match(body.reason, expectedError);
    }
    assert.equal(await broker.api('GET', 'definitions'), before);
  }));

test('an exchange and a vhost too large for one batch are deleted completely', () =>
  withBroker(async (broker) => {
    const queues = Array.from({ length: 600 }, (_, index) => ({ name: `q${index}` }));
    const bindings = queues.map(({ name }) => ({ source: 'x', destination: name, destination_type: 'queue' }));
    await broker.api('PUT', 'vhosts/large');
    await uploadDefinitions(broker, { exchanges: [{ name: 'x' }], queues, bindings }, 'definitions/large');
    await broker.api('DELETE', 'exchanges/large/x');
    await broker.api('PUT', 'exchanges/large/x');
    await broker.restart();
    const remaining = await broker.api('GET', 'definitions/large');
    assert.equal([remaining.queues.length, remaining.bindings], [600, []]);
    await broker.api('DELETE', 'vhosts/large');
    await broker.restart();
    await broker.api('PUT', 'vhosts/large');
    assert.equal(await broker.api('GET', 'queues'), []);
  }));

test('skipped and unchanged entries are reported', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/old', { durable: false });
    const { body } = await uploadDefinitions(broker, {
      shovels: [{}],
      users: [{ name: 'ann' }],
      queues: addDefaultVhost({ name: 'old' }, { name: 'amq.gen-1' }, { name: 'new' }),
      bindings: addDefaultVhost({ source: 'amq.rabbitmq.log', destination: 'new', destination_type: 'queue' }),
    });
    const labels = body.warnings.map((warning: string) => warning.split(':')[0]);
    assert.equal(labels, [
      'shovels',
      "users[0] 'ann'",
      "queues[0] 'old'",
      "queues[1] 'amq.gen-1'",
      "bindings[0] 'new'",
    ]);
    assert.equal(getNames(await broker.api('GET', 'queues')), ['new', 'old']);
  }));

test("a form's file imports, and the same password again ends no session", () =>
  withBroker(async (broker) => {
    const session = await logIn(broker);
    const body = new FormData();
    body.set(
      'file',
      new Blob([
        JSON.stringify({ users: [{ name: 'guest', password: 'guest' }], queues: addDefaultVhost({ name: 'q' }) }),
      ]),
    );
    const response = await fetch(`${broker.httpUrl}/api/definitions`, {
      method: 'POST',
      body,
      headers: session.headers,
    });
    assert.equal([response.status, await getStatusCode(broker, 'GET', 'queues/%2F/q', session)], [204, 200]);
  }));

test('--definitions loads a file as Windows saves it, at every start', () =>
  withBroker(
    async (broker) => {
      await broker.api('DELETE', 'queues/shop/audit');
      await broker.restart();
      await assertShopWorks(broker);
    },
    {
      definitions: writeDefinitionsFile(
        `\uFEFF${JSON.stringify(JSON.parse(readFixture('3.10')), null, 2).replaceAll('\n', '\r\n')}`,
      ),
    },
  ));

test('an invalid --definitions file fails startup with the cause', async () => {
  const causes: [string | Buffer, RegExp][] = [
    ['{\n"queues": [],\n}', /not valid JSON.* on line 3/],
    ['{\n"users": [],\n"queues": [\n// none\n]\n}', /Unexpected token '\/' on line 4/],
    [Buffer.from('\uFEFF{}', 'utf16le'), /not UTF-8/],
    ['{"Queues": []}', /'Queues' must be spelt 'queues'/],
    ['[]', /must be an object/],
  ];
  for (const [content, cause] of causes) {
    const { message } = await expectRejection(EmbeddedBroker.start({ definitions: writeDefinitionsFile(content) }));
    assert.match(message, /^--definitions: .*definitions\.json/);
    assert.match(message, cause);
  }
});

test.run();
