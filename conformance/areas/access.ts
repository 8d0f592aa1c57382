import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { publishWithConfirm } from '../harness/consumer.ts';
import { FULL_PERMISSIONS, type Credentials, encodePath } from '../harness/management.ts';
import type { Action } from '../harness/test-context.ts';
import { retryAssertion } from '../harness/async.ts';
import type { Handshake } from '../harness/raw-client.ts';

export const area = new Suite('access');

const NO_PERMISSIONS = { configure: '', write: '', read: '' };
const createLoginHandshake = ({ username, password }: Credentials): Handshake => ({
  login: { response: `\0${username}\0${password}` },
});

area.addCase('a wrong password is refused', async (t) => {
  const { username } = await t.api.createUser();
  await assert.rejects(t.connect({ username, password: 'wrong' }), /403/);
});

area.addCase('a user without permissions in the vhost gets a 530', async (t) => {
  const user = await t.api.createUser(null);
  const client = t.openSocket();
  await client.requestOpen(createLoginHandshake(user));
  await client.expectClose('connection', 530, `access to vhost '${t.vhost}' refused for user '${user.username}'`);
});

area.addCase('an empty pattern grants nothing, and the error names the permission', async (t) => {
  const user = await t.api.createUser(NO_PERMISSIONS);
  const [queue, exchange] = [await t.declareQueue(), await t.declareExchange('direct')];
  const [queueDescription, exchangeDescription] = [
    t.describeResource('queue', queue),
    t.describeResource('exchange', exchange),
  ];
  const deniedActions: [permission: string, resource: string, action: Action][] = [
    ['configure', queueDescription, (channel) => channel.assertQueue(queue)],
    ['configure', queueDescription, (channel) => channel.deleteQueue(queue)],
    ['configure', exchangeDescription, (channel) => channel.assertExchange(exchange, 'direct')],
    ['configure', exchangeDescription, (channel) => channel.deleteExchange(exchange)],
    ['write', exchangeDescription, (channel) => publishWithConfirm(channel, exchange, '', 'body')],
    ['read', queueDescription, (channel) => channel.get(queue)],
    ['read', queueDescription, (channel) => channel.consume(queue, () => {})],
    ['read', queueDescription, (channel) => channel.purgeQueue(queue)],
  ];
  for (const [permission, resource, action] of deniedActions) {
    const textPrefix = t.differs('refusal-text', { leveret: `${permission} access`, rabbit3: 'access' });
    await t.assertClosesWith(
      action,
      403,
      `${textPrefix} to ${resource} refused for user '${user.username}'`,
      undefined,
      user,
    );
  }
});

area.addCase('a passive declare needs no permission', async (t) => {
  const [queue, exchange] = [await t.declareQueue(), await t.declareExchange('direct')];
  const check: Action = (channel) => Promise.all([channel.checkQueue(queue), channel.checkExchange(exchange)]);
  assert.equal(await t.getReplyCode(check, await t.api.createUser(NO_PERMISSIONS)), 200);
});

area.addCase('patterns are unanchored', async (t) => {
  const user = await t.api.createUser({ ...NO_PERMISSIONS, configure: 'middle' });
  assert.equal(
    await t.getReplyCode((channel) => channel.assertQueue(t.reserveQueueName(`${t.createName()}middle-end`)), user),
    200,
  );
  assert.equal(await t.getReplyCode((channel) => channel.assertQueue(t.reserveQueueName()), user), 403);
});

area.addCase('the default exchange is checked as amq.default', async (t) => {
  const queue = await t.declareQueue();
  const publish: Action = (channel) => publishWithConfirm(channel, '', queue, 'body');
  assert.equal(
    await t.getReplyCode(publish, await t.api.createUser({ ...NO_PERMISSIONS, write: '^amq\\.default$' })),
    200,
  );
  assert.equal(await t.getReplyCode(publish, await t.api.createUser({ ...NO_PERMISSIONS, write: queue })), 403);
});

area.addCase('a bind needs write on the destination and read on the source', async (t) => {
  const [queue, exchange] = [await t.declareQueue(), await t.declareExchange('direct')];
  const bindWith = async (write: string, read: string): Promise<number> =>
    t.getReplyCode(
      (channel) => channel.bindQueue(queue, exchange, ''),
      await t.api.createUser({ configure: '', write, read }),
    );
  assert.deepEqual(
    [await bindWith(queue, exchange), await bindWith(queue, queue), await bindWith(exchange, exchange)],
    [200, 403, 403],
  );
});

area.addCase('topic permissions limit the keys for publishing and binding', async (t) => {
  const user = await t.api.createUser();
  const [exchange, queue] = [await t.declareExchange('topic'), await t.declareQueue()];
  await t.api.send('PUT', encodePath`topic-permissions/${t.vhost}/${user.username}`, {
    exchange,
    write: '^a\\.',
    read: '^b\\.',
  });
  for (const [key, expected] of Object.entries({ 'a.1': [200, 403], 'b.1': [403, 200] })) {
    const published = await t.getReplyCode((channel) => publishWithConfirm(channel, exchange, key, 'body'), user);
    const bound = await t.getReplyCode((channel) => channel.bindQueue(queue, exchange, key), user);
    assert.deepEqual([published, bound], expected);
  }
});

area.addCase('an impersonator may set any user-id', async (t) => {
  const user = await t.api.createUser(FULL_PERMISSIONS, 'impersonator');
  assert.equal(
    await t.getReplyCode((channel) => publishWithConfirm(channel, '', t.createName(), 'body', { userId: 'bob' }), user),
    200,
  );
});

area.addCase('deleting a user closes its connections with 320', async (t) => {
  const user = await t.api.createUser();
  const client = await t.openRawClient(createLoginHandshake(user));
  await t.api.waitForConnectionName(client);
  await t.api.send('DELETE', `users/${user.username}`);
  await client.expectClose('connection', 320, `user '${user.username}' is deleted`, '0/0');
});

area.addCase('a withdrawn permission takes effect on an open connection', async (t) => {
  const user = await t.api.createUser();
  const model = await t.connect(user);
  await publishWithConfirm(await t.openChannel(model), '', t.createName(), 'body');
  await t.api.send('PUT', encodePath`permissions/${t.vhost}/${user.username}`, NO_PERMISSIONS);
  await retryAssertion(() =>
    assert.rejects(async () => publishWithConfirm(await t.openChannel(model), '', t.createName(), 'body')),
  );
});

area.addCase('vhosts keep their objects apart', async (t) => {
  const [vhost, queue] = [await t.api.createVhost(), await t.declareQueue()];
  assert.equal(await t.getReplyCode((channel) => channel.checkQueue(queue), { vhost }), 404);
});

area.addCase('a vhost can limit its queues and connections', async (t) => {
  const vhost = await t.api.createVhost();
  await t.api.send('PUT', `vhost-limits/${vhost}/max-queues`, { value: 1 });
  assert.equal(await t.getReplyCode((channel) => channel.assertQueue('first'), { vhost }), 200);
  await t.assertClosesWith((channel) => channel.assertQueue('second'), 406, /queue limit/, 'queue.declare', { vhost });
  await t.api.send('PUT', `vhost-limits/${vhost}/max-connections`, { value: 0 });
  const client = t.openSocket();
  await client.requestOpen({ vhost });
  await client.expectClose('connection', 530, /connection limit/);
});
