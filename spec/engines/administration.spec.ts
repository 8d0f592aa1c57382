import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { addUser, getStatusCode } from '../support/http-client.ts';
import { withBroker } from '../support/broker.ts';
import { runLeveret } from '../support/command.ts';
import { publishMessages } from '../support/messages.ts';

async function declareGroup(broker, args?: object) {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue('events', { arguments: { 'x-queue-type': 'stream', ...args } });
  await publishMessages(channel, 'events', ['a', 'b', 'c'], { headers: { 'x-partition-key': 'a' } });
  await channel.cancel((await channel.consume('events', () => {}, { arguments: { 'x-group': 'a/b c' } })).consumerTag);
  return channel;
}

test('leveret groups lists, rewinds, shows and deletes', () =>
  withBroker(async (broker) => {
    const runGroupsCommand = (...args: string[]) =>
      runLeveret(['groups', ...args], { env: { LEVERET_URL: broker.httpUrl } });
    await declareGroup(broker, { 'x-partitions': 2 });

    assert.is((await runGroupsCommand('rewind', 'events', 'a/b c', '1', '--partition', '1')).code, 0);
    const [list, shown, rejected] = await Promise.all([
      runGroupsCommand(),
      runGroupsCommand('show', 'events', 'a/b c'),
      runGroupsCommand('rewind', 'events', 'a/b c', 'yesterday'),
    ]);
    assert.match(list.stdout, /^\/ +events +a\/b c +2 +0 +0$/m);
    assert.match(shown.stdout, /^ +0 +0 +0 +0 +0 +0\n +1 +0 +1 +3 +2 +0$/m);
    assert.equal([rejected.code, /to must be first, last, next/.test(rejected.stderr)], [1, true]);
    assert.is((await runGroupsCommand('delete', 'events', 'a/b c')).code, 0);
    assert.equal(await broker.api('GET', 'groups'), []);
  }));

test('moving a group, and seeing or removing deferred messages, needs the right permission', () =>
  withBroker(async (broker) => {
    const channel = await declareGroup(broker);
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
    const [outsider, insider] = [
      await addUser(broker, 'outsider', 'management', '^mine$'),
      await addUser(broker, 'insider', 'management', '.*'),
    ];
    const insiderChannel = await broker.openConfirmChannel({ username: 'insider', password: 'insider' });
    await publishMessages(insiderChannel, 'events', ['own'], { headers: { 'x-prepare-id': 'own' } });
    const requests = [
      ['POST', 'queues/%2F/events/groups/a%2Fb%20c/rewind', { to: 0 }],
      ['DELETE', 'queues/%2F/events/groups/a%2Fb%20c'],
      ['GET', 'exchanges/%2F/later/delayed'],
      ['DELETE', 'exchanges/%2F/later/delayed'],
      ['GET', 'prepared/%2F'],
      ['POST', 'prepared/%2F/own/commit'],
    ] as const;
    for (const [method, path, body] of requests) {
      assert.is(await getStatusCode(broker, method, path, { ...outsider, body }), 401, path);
      assert.ok((await getStatusCode(broker, method, path, { ...insider, body })) < 300, path);
    }

    await publishMessages(channel, 'events', ['theirs'], { headers: { 'x-prepare-id': 'theirs' } });
    assert.is(await getStatusCode(broker, 'POST', 'prepared/%2F/theirs/rollback', insider), 400);
    assert.is((await broker.api('GET', 'prepared/%2F')).items.length, 1);
  }));

test('an export has the features, and none of the queues behind them', () =>
  withBroker(async (broker) => {
    const channel = await declareGroup(broker, { 'x-partitions': 2 });
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
    const exported = await broker.api('GET', 'definitions/%2F');
    assert.equal(
      [...exported.queues, ...exported.exchanges].map(({ name }) => name),
      ['events', 'later'],
    );

    await broker.api('PUT', 'vhosts/copy');
    await broker.api('POST', 'definitions/copy', exported);
    assert.is((await broker.api('GET', 'queues/copy/events/partitions')).length, 2);
    assert.is((await broker.api('GET', 'exchanges/copy/later')).messages_held, 0);
  }));

test.run();
