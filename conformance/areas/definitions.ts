import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { Suite } from '../harness/suite.ts';
import { FULL_PERMISSIONS, encodePath } from '../harness/management.ts';
import type { Arguments, TestContext } from '../harness/test-context.ts';
import { isString, assertMatches } from '../harness/matchers.ts';

export const area = new Suite('definitions');

type Definitions = Record<string, Arguments[]>;

const PASSWORD = 'pässword';
const DURABLE = { durable: true, auto_delete: false, arguments: {} };

function hashPassword(algorithm: string): string {
  const salt = randomBytes(4);
  return Buffer.concat([salt, createHash(algorithm).update(salt).update(PASSWORD).digest()]).toString('base64');
}

/** Imports a user, logs in as it and returns its name. */
async function importUser(t: TestContext, fields: Arguments, labels?: Arguments): Promise<string> {
  const name = t.api.reserveName('users');
  const permissions = [{ user: name, vhost: t.vhost, ...FULL_PERMISSIONS }];
  await t.api.send('POST', 'definitions', { ...labels, users: [{ name, tags: '', ...fields }], permissions });
  await t.openRawClient({ login: { response: `\0${name}\0${PASSWORD}` } });
  return name;
}

area.addCase('every list is optional', async (t) => {
  assert.equal(await t.api.requestStatus('POST', 'definitions', { rabbit_version: '3.10.8' }), 204);
});

area.addCase('an import makes a working topology, and merges with what is there', async (t) => {
  const existing = await t.declareQueueWithMessages(['kept']);
  const { vhost } = t;
  const [queue, exchange, policy] = [
    t.reserveQueueName(),
    t.reserveExchangeName(),
    t.api.reserveName(encodePath`policies/${vhost}`),
  ];
  await t.api.send('POST', 'definitions', {
    queues: [{ name: queue, vhost, ...DURABLE, arguments: { 'x-queue-type': 'classic' } }],
    exchanges: [{ name: exchange, vhost, type: 'topic', ...DURABLE, internal: false, arguments: [] }],
    bindings: [
      {
        vhost,
        source: 'amq.direct',
        destination: exchange,
        destination_type: 'exchange',
        routing_key: queue,
        arguments: [],
      },
      { vhost, source: exchange, destination: queue, destination_type: 'queue', routing_key: '#', arguments: {} },
    ],
    policies: [
      { name: policy, vhost, pattern: queue, 'apply-to': 'queues', priority: 0, definition: { 'max-length': 1 } },
    ],
  });
  for (const body of ['a', 'b']) await t.publish('amq.direct', queue, body);
  await t.assertQueueContents(await t.declareQueue({}, { name: queue }), ['b']);
  await t.assertQueueContents(existing, ['kept']);
});

for (const algorithm of ['sha256', 'sha512', 'md5']) {
  area.addCase(`a user with a ${algorithm} hash logs in`, async (t) => {
    await importUser(t, {
      password_hash: hashPassword(algorithm),
      hashing_algorithm: `rabbit_password_hashing_${algorithm}`,
    });
  });
}

for (const [version, algorithm] of Object.entries({ '3.5.7': 'md5', '3.10.8': 'sha256' })) {
  area.addCase(`a hash with no algorithm from RabbitMQ ${version} is ${algorithm}`, async (t) => {
    await importUser(t, { password_hash: hashPassword(algorithm) }, { rabbit_version: version });
  });
}

area.addCase('a plain password works, and tags are an array or a string with commas', async (t) => {
  for (const tags of [['monitoring', 'policymaker'], 'monitoring,policymaker']) {
    const name = await importUser(t, { password: PASSWORD, tags });
    assertMatches(await t.api.get(`users/${name}`), { tags: ['monitoring', 'policymaker'] });
  }
});

area.addCase('a queue that exists with other arguments is left alone', async (t) => {
  const name = await t.declareQueue({ 'x-max-length': 1 });
  const queues = [{ name, vhost: t.vhost, ...DURABLE, arguments: { 'x-max-length': 2 } }];
  assert.equal(await t.api.requestStatus('POST', 'definitions', { queues }), 204);
  await t.declareQueue({ 'x-max-length': 1 }, { name });
});

area.addCase('a parameter of an unknown component is a 400', async (t) => {
  const parameters = [{ component: 'nonesuch', vhost: t.vhost, name: t.createName(), value: {} }];
  assert.equal(await t.api.requestStatus('POST', 'definitions', { parameters }), 400);
});

area.addCase('a vhost may come with metadata', async (t) => {
  const name = t.api.reserveName('vhosts');
  const metadata = { description: 'orders', tags: [], default_queue_type: 'classic' };
  await t.api.send('POST', 'definitions', { vhosts: [{ name, limits: [], metadata }] });
  assertMatches(await t.api.get(`vhosts/${name}`), { name });
});

area.addCase('ha-* policies import', async (t) => {
  const name = t.api.reserveName(encodePath`policies/${t.vhost}`);
  const policies = [
    { name, vhost: t.vhost, pattern: name, 'apply-to': 'all', priority: 0, definition: { 'ha-mode': 'all' } },
  ];
  const status = await t.api.requestStatus('POST', 'definitions', { policies });
  assert.equal(status, t.differs('mirror-policies', { leveret: 204, rabbit4: 400 }));
});

area.addCase('an export has the ten lists and a version', async (t) => {
  const lists =
    'users vhosts permissions topic_permissions parameters global_parameters policies queues exchanges bindings';
  const expectedLists = Object.fromEntries(lists.split(' ').map((list) => [list, Array.isArray]));
  assertMatches(await t.api.get('definitions'), { ...expectedLists, rabbit_version: isString });
});

area.addCase(
  "a vhost's export has no users, built-in exchanges or exclusive queues, and imports elsewhere",
  async (t) => {
    const [vhost, copy] = [await t.api.createVhost(), await t.api.createVhost()];
    const channel = await t.openChannel(await t.connect({ vhost }));
    await channel.assertQueue('private', { exclusive: true });
    await channel.assertQueue('orders', { maxLength: 5 });
    await channel.assertExchange('events', 'topic');
    await channel.bindQueue('orders', 'amq.direct', 'key');
    const expected = {
      users: undefined,
      vhosts: undefined,
      permissions: undefined,
      queues: [{ name: 'orders', ...DURABLE, arguments: { 'x-max-length': 5 } }],
      exchanges: [{ name: 'events', type: 'topic', ...DURABLE }],
      bindings: [{ source: 'amq.direct', destination: 'orders', destination_type: 'queue', routing_key: 'key' }],
    };
    const exported = await t.api.get<Definitions>(`definitions/${vhost}`);
    assertMatches(exported, expected);
    await t.api.send('POST', `definitions/${copy}`, exported);
    assertMatches(await t.api.get(`definitions/${copy}`), expected);
  },
);
