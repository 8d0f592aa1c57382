import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { EmbeddedBroker, withBroker } from '../support/broker.ts';
import { withCluster } from '../support/cluster.ts';
import { expectRejection } from '../support/wait-until.ts';
import { addUser, sendRequest, getNames, getStatusCode } from '../support/http-client.ts';
import { createTempDirectory, createTempFile } from '../support/temp-files.ts';
import { ADMIN, runCommand } from '../support/network.ts';

const ANN = { name: 'ann', password: 'ann', tags: 'administrator' };
const ANN_LOGIN = { username: 'ann', password: 'ann' };
const saveDefinitions = (definitions: object) => createTempFile(JSON.stringify(definitions));

async function listUsers(broker, login: string) {
  return getNames((await sendRequest(broker, 'GET', 'users', { login })).body);
}

function resetAdministrator({ dataDir }, name: string, password: string) {
  return runCommand(['users', 'reset-administrator', name, '--data-dir', dataDir], {}, `${password}\n`);
}

test('a definitions file with users replaces guest, unless default-user names it', async () => {
  const definitions = saveDefinitions({ users: [ANN] });
  const cases: [object, string, string[]][] = [
    [{ definitions }, 'ann:ann', ['ann']],
    [{ definitions, defaultUser: 'guest' }, 'ann:ann', ['ann', 'guest']],
    [{ definitions, ...ADMIN }, 'ann:ann', ['admin', 'ann']],
    [{ definitions: saveDefinitions({ users: [] }) }, 'guest:guest', ['guest']],
  ];
  for (const [options, login, expected] of cases) {
    await withBroker(async (broker) => assert.equal(await listUsers(broker, login), expected), options);
  }
});

test('a first start that ends before its import leaves no guest', async () => {
  const dataDir = createTempDirectory();
  for (const definitions of [createTempFile('{"users": ['), saveDefinitions({ users: [ANN], queues: [7] })]) {
    await expectRejection(EmbeddedBroker.start({ dataDir, definitions }));
  }
  await withBroker(async (broker) => assert.equal(await listUsers(broker, 'ann:ann'), ['ann']), {
    dataDir,
    definitions: saveDefinitions({ users: [ANN] }),
  });
});

test('no request deletes, demotes or locks out the last administrator, and a rejected one changes nothing', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'bob', 'monitoring');
    await broker.api('PUT', 'users/passwordless', { tags: 'administrator' });
    const before = await broker.api('GET', 'definitions');
    const requests: [string, string, object?][] = [
      ['DELETE', 'users/guest'],
      ['PUT', 'users/guest', { password: 'guest', tags: 'monitoring' }],
      ['PUT', 'users/guest', { password: 'guest', administrator: false }],
      ['PUT', 'users/guest', { tags: 'administrator' }],
      ['PUT', 'users/guest', { tags: 'administrator', password_hash: 'changeme' }],
      ['POST', 'users/bulk-delete', { users: ['bob', 'guest'] }],
      ['POST', 'definitions', { vhosts: [{ name: 'new' }], users: [{ name: 'guest', password: 'guest', tags: '' }] }],
    ];
    for (const [method, path, body] of requests) {
      const response = await sendRequest(broker, method, path, { body });
      assert.is(response.status, 400);
      assert.match(response.body.reason, "'guest' is the last administrator");
    }
    assert.equal(await broker.api('GET', 'definitions'), before);
  }));

test('an import of several batches can replace the administrator', () =>
  withBroker(async (broker) => {
    const others = Array.from({ length: 300 }, (_, index) => ({ name: `user${index}` }));
    await broker.api('POST', 'definitions', { users: [{ name: 'guest', tags: '' }, ...others, ANN] });
    assert.is((await listUsers(broker, 'ann:ann')).length, 302);
  }));

test('--definitions leaves the last administrator as it is, and the broker starts', () =>
  withBroker(async (broker) => assert.equal(await listUsers(broker, 'admin:secret'), ['admin']), {
    ...ADMIN,
    definitions: saveDefinitions({ users: [{ name: 'admin', password: 'other', tags: '' }] }),
  }));

test('reset-administrator restores a login on a stopped node, once', () =>
  withBrokerProcess(async (broker) => {
    await addUser(broker, 'ann', 'impersonator');
    assert.match((await resetAdministrator(broker, 'ann', 'reset')).stderr, 'in use by another broker');
    await broker.kill();
    assert.is((await resetAdministrator(broker, 'ann', 'reset')).code, 0);
    await broker.restart();
    assert.equal((await sendRequest(broker, 'GET', 'whoami', { login: 'ann:reset' })).body.tags, [
      'impersonator',
      'administrator',
    ]);
    await broker.api('DELETE', 'users/ann');
    await broker.crashAndRestart();
    assert.equal(await listUsers(broker, 'guest:guest'), ['guest']);
  }));

test('a cluster gets no guest, keeps one of two administrators that delete each other, and can be reset', () => {
  const definitions = saveDefinitions({ users: [ANN, { ...ANN, name: 'bob' }] });
  return withCluster(
    async (cluster) => {
      const nodes = await Promise.all(['n0', 'n1'].map((name) => cluster.add(name, { definitions })));
      for (const node of nodes) node.login = ANN_LOGIN;
      await cluster.waitUntilHealthy();
      assert.equal(await listUsers(nodes[0], 'ann:ann'), ['ann', 'bob']);
      const statuses = await Promise.all([
        getStatusCode(nodes[0], 'DELETE', 'users/bob', { login: 'ann:ann' }),
        getStatusCode(nodes[1], 'DELETE', 'users/ann', { login: 'bob:ann' }),
      ]);
      assert.is(statuses.filter((status) => status === 204).length, 1);

      await nodes[1].kill('SIGTERM');
      assert.is((await resetAdministrator(nodes[1], 'root', 'reset')).code, 0);
      await nodes[1].restart({ definitions: undefined });
      assert.is((await listUsers(nodes[0], 'root:reset')).length, 2);
    },
    { size: 0 },
  );
});

test.run();
