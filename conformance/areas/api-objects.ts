import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { FULL_PERMISSIONS, encodePath } from '../harness/management.ts';
import type { Arguments, TestContext } from '../harness/test-context.ts';
import { isString, assertMatches } from '../harness/matchers.ts';
import { getCredentials } from '../harness/target.ts';

export const area = new Suite('api-objects');

const NOT_FOUND = { status: 404, body: { error: 'Object Not Found', reason: 'Not Found' } };

/** What Terraform does with a resource: create it, apply it again, read it back, delete it and find it gone. */
async function assertLifecycle(
  t: TestContext,
  resource: string,
  body: Arguments,
  expectedBody: unknown = body,
): Promise<void> {
  assert.equal(await t.api.requestStatus('PUT', resource, body), 201);
  assert.equal(await t.api.requestStatus('PUT', resource, body), 204);
  assertMatches(await t.api.get(resource), expectedBody);
  assert.equal(await t.api.requestStatus('DELETE', resource), 204);
  assertMatches(await t.api.request('GET', resource), NOT_FOUND);
}

area.addCase('a queue is created, read back and deleted', async (t) => {
  const name = t.reserveQueueName(`${t.createName()}a/b é`);
  const queue = { durable: true, auto_delete: false, arguments: { 'x-max-length': 5 } };
  const expectedBody = { ...queue, name, vhost: t.vhost, type: 'classic', exclusive: false, node: isString };
  await assertLifecycle(t, encodePath`queues/${t.vhost}/${name}`, queue, expectedBody);
});

area.addCase('an exchange is created, read back and deleted', async (t) => {
  const exchange = { type: 'topic', durable: true, auto_delete: false, internal: true, arguments: { custom: 'value' } };
  await assertLifecycle(t, encodePath`exchanges/${t.vhost}/${t.reserveExchangeName()}`, exchange);
});

area.addCase('a vhost is created, read back and deleted', async (t) => {
  await assertLifecycle(t, `vhosts/${t.api.reserveName('vhosts')}`, { description: 'orders' });
});

area.addCase('a user is created, read back without its password and deleted', async (t) => {
  const name = t.api.reserveName('users');
  const expectedBody = { name, tags: ['management'], password: undefined };
  await assertLifecycle(t, `users/${name}`, { password: 'secret', tags: 'management' }, expectedBody);
});

area.addCase('permissions are created, read back and deleted', async (t) => {
  const { username } = await t.api.createUser(null);
  await assertLifecycle(t, encodePath`permissions/${t.vhost}/${username}`, { configure: 'a', write: 'b', read: 'c' });
  const topic = { exchange: 'amq.topic', write: 'a', read: 'b' };
  await assertLifecycle(t, encodePath`topic-permissions/${t.vhost}/${username}`, topic, [topic]);
});

for (const kind of ['policies', 'operator-policies']) {
  area.addCase(`${kind} are created, read back and deleted`, async (t) => {
    const collection = encodePath`${kind}/${t.vhost}`;
    const policy = { pattern: t.createName(), definition: { 'max-length': 1 }, priority: 3, 'apply-to': 'queues' };
    await assertLifecycle(t, `${collection}/${t.api.reserveName(collection)}`, policy);
  });
}

area.addCase('the creator of a vhost gets full permissions, and its limits are read back', async (t) => {
  const vhost = await t.api.createVhost();
  assertMatches(
    await t.api.get(encodePath`permissions/${vhost}/${getCredentials(t.target.urls[0]).username}`),
    FULL_PERMISSIONS,
  );
  await t.api.send('PUT', `vhost-limits/${vhost}/max-queues`, { value: 5 });
  assertMatches(await t.api.get(`vhost-limits/${vhost}`), [{ vhost, value: { 'max-queues': 5 } }]);
  assert.equal(await t.api.requestStatus('DELETE', `vhost-limits/${vhost}/max-queues`), 204);
});

area.addCase('an inequivalent PUT is a 400 with a reason', async (t) => {
  const expectedError = { status: 400, body: { error: 'bad_request', reason: /inequivalent arg/ } };
  assertMatches(
    await t.api.request('PUT', encodePath`queues/${t.vhost}/${await t.declareQueue()}`, { durable: false }),
    expectedError,
  );
  const exchange = encodePath`exchanges/${t.vhost}/${await t.declareExchange('direct')}`;
  assertMatches(await t.api.request('PUT', exchange, { type: 'topic', durable: true }), expectedError);
});

area.addCase('a missing object is a 404, also for DELETE', async (t) => {
  for (const collection of [encodePath`queues/${t.vhost}`, encodePath`exchanges/${t.vhost}`, 'vhosts', 'users']) {
    for (const method of ['GET', 'DELETE'])
      assertMatches(await t.api.request(method, `${collection}/${t.createName()}`), NOT_FOUND);
  }
});

area.addCase('the default exchange is amq.default, and a trailing slash is tolerated', async (t) => {
  assertMatches(await t.api.get(encodePath`exchanges/${t.vhost}/amq.default/`), { name: '', type: 'direct' });
});

const BINDINGS: [key: string, args: Arguments, propertiesKey: string | RegExp][] = [
  ['a.#/b c', {}, 'a.%23%2Fb+c'],
  ['', {}, '~'],
  ['key', { a: 1 }, /^key~.+/],
];

for (const [key, args, propertiesKey] of BINDINGS) {
  area.addCase(
    `a binding with the key '${key}' and ${JSON.stringify(args)} is found and deleted by its Location`,
    async (t) => {
      const [source, destination] = [await t.declareExchange('direct'), await t.declareQueue()];
      const collection = encodePath`bindings/${t.vhost}/e/${source}/q/${destination}`;
      const created = await t.api.request('POST', collection, { routing_key: key, arguments: args });
      assert.equal(created.status, 201);
      const [located, id] = (created.headers.get('location') ?? '').split('/');
      assertMatches([located, decodeURIComponent(id)], [destination, propertiesKey]);
      const binding = { source, destination, destination_type: 'queue', routing_key: key, arguments: args };
      assertMatches(await t.api.get(`${collection}/${id}`), { ...binding, properties_key: propertiesKey });
      assertMatches(await t.api.get(collection), [binding]);
      assert.equal(await t.isRouted(source, key), true);
      assert.equal(await t.api.requestStatus('DELETE', `${collection}/${id}`), 204);
      assert.equal(await t.isRouted(source, key), false);
    },
  );
}

area.addCase("a queue's bindings include the implicit one", async (t) => {
  const source = await t.declareExchange('direct');
  const queue = await t.declareBoundQueue(source, 'key');
  const expected = [
    { source: '', routing_key: queue },
    { source, routing_key: 'key' },
  ];
  assertMatches(await t.api.get(encodePath`queues/${t.vhost}/${queue}/bindings`), expected);
});

area.addCase('a binding between exchanges is listed at both ends and in its vhost', async (t) => {
  const [source, destination] = [await t.declareExchange('direct'), await t.declareExchange('direct')];
  await t.api.send('POST', encodePath`bindings/${t.vhost}/e/${source}/e/${destination}`, { routing_key: 'key' });
  const expected = [{ source, destination, destination_type: 'exchange', routing_key: 'key' }];
  assertMatches(await t.api.get(encodePath`exchanges/${t.vhost}/${source}/bindings/source`), expected);
  assertMatches(await t.api.get(encodePath`exchanges/${t.vhost}/${destination}/bindings/destination`), expected);
  const all = await t.api.get<Arguments[]>(encodePath`bindings/${t.vhost}`);
  assertMatches(
    all.filter((binding) => binding.source === source),
    expected,
  );
});

area.addCase('a wrong password or a missing tag is a 401', async (t) => {
  const [untagged, tagged] = [await t.api.createUser(), await t.api.createUser(FULL_PERMISSIONS, 'management')];
  assertMatches(await t.api.request('GET', 'whoami', undefined, { login: tagged }), {
    body: { name: tagged.username },
  });
  assert.equal(await t.api.requestStatus('GET', 'users', undefined, { login: tagged }), 401);
  assert.equal(await t.api.requestStatus('GET', 'overview', undefined, { login: untagged }), 401);
  assert.equal(
    await t.api.requestStatus('GET', 'overview', undefined, { login: { ...tagged, password: 'wrong' } }),
    401,
  );
});
