import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { getBodyString, type TestConsumer, waitForRoundTrip } from '../harness/consumer.ts';
import { encodePath } from '../harness/management.ts';
import type { Action, Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';
import { retryAssertion } from '../harness/async.ts';

export const area = new Suite('groups', { extension: 'groups' });

const STREAM = { 'x-queue-type': 'stream' };

function joinGroup(
  t: TestContext,
  stream: string,
  group: string,
  args: Arguments = {},
  prefetch = 100,
): Promise<TestConsumer> {
  return t.consume(stream, { prefetch, arguments: { 'x-group': group, 'x-stream-offset': 'first', ...args } });
}

const getGroupsPath = (t: TestContext, stream: string): string => encodePath`queues/${t.vhost}/${stream}/groups`;

const waitForGroups = (t: TestContext, stream: string, expected: object[]): Promise<void> =>
  retryAssertion(async () => assertMatches(await t.api.get(getGroupsPath(t, stream)), expected));

area.addCase('the members of a group share the messages, and every group gets them all', async (t) => {
  const stream = await t.declareQueue(STREAM);
  const members = [await joinGroup(t, stream, 'billing', {}, 2), await joinGroup(t, stream, 'billing', {}, 2)];
  const other = await joinGroup(t, stream, 'audit');
  await t.publishToQueue(stream, ['a', 'b', 'c', 'd']);
  const shared = [...(await members[0].takeMessages(2)), ...(await members[1].takeMessages(2))];
  assert.deepEqual(shared.map(getBodyString).sort(), ['a', 'b', 'c', 'd']);
  await other.expectBodies('a', 'b', 'c', 'd');
});

area.addCase('a group resumes where it stopped, whatever x-stream-offset says', async (t) => {
  const stream = await t.declareQueueWithMessages(['a', 'b', 'c'], STREAM);
  const first = await joinGroup(t, stream, 'billing');
  const [a, , c] = await first.expectBodies('a', 'b', 'c');
  first.channel.ack(a);
  first.channel.ack(c);
  await first.channel.close();
  await t.publishToQueue(stream, ['d']);
  assertMatches(await (await joinGroup(t, stream, 'billing', { 'x-stream-offset': 'next' })).expectBodies('b', 'd'), [
    { fields: { redelivered: true }, properties: { headers: { 'x-stream-offset': 1 } } },
    { fields: { redelivered: false }, properties: { headers: { 'x-stream-offset': 3 } } },
  ]);
});

area.addCase('a new group starts at the end by default, and keeps that offset while it has no consumers', async (t) => {
  const stream = await t.declareQueueWithMessages(['old'], STREAM);
  await (await joinGroup(t, stream, 'billing', { 'x-stream-offset': undefined })).channel.close();
  await t.publishToQueue(stream, ['new']);
  await (await joinGroup(t, stream, 'billing')).expectBodies('new');
});

area.addCase('a requeued message is redelivered, and a rejected one is skipped', async (t) => {
  const stream = await t.declareQueueWithMessages(['again', 'skipped', 'last'], STREAM);
  const member = await joinGroup(t, stream, 'billing', {}, 1);
  member.channel.nack((await member.expectBodies('again'))[0]);
  member.channel.ack((await member.expectBodies('again'))[0]);
  member.channel.reject((await member.expectBodies('skipped'))[0], false);
  await member.expectBodies('last');
});

area.addCase('a group may filter, and all its members must filter alike', async (t) => {
  const stream = await t.declareQueue(STREAM);
  for (const tag of ['green', 'red'])
    await t.publishToQueue(stream, [tag], { headers: { 'x-stream-filter-value': tag } });
  await (await joinGroup(t, stream, 'reds', { 'x-stream-filter': 'red' })).expectBodies('red');
  const unfiltered: Action = (channel) => channel.consume(stream, () => {}, { arguments: { 'x-group': 'reds' } });
  await t.assertClosesWith(unfiltered, 406, /x-stream-filter.*same filter/);
});

area.addCase('an invalid x-group, or one on a queue that is no stream, is a 406', async (t) => {
  const [stream, queue] = [await t.declareQueue(STREAM), await t.declareQueue()];
  const createJoinAction =
    (name: string, group: unknown): Action =>
    (channel) =>
      channel.consume(name, () => {}, { arguments: { 'x-group': group } });
  for (const group of ['', 5])
    await t.assertClosesWith(createJoinAction(stream, group), 406, /'x-group'.*1 to 255 bytes/);
  await t.assertClosesWith(createJoinAction(queue, 'billing'), 406, /'x-group'.*only a stream/);
});

area.addCase('the API shows the lag, which acks bring down', async (t) => {
  const stream = await t.declareQueueWithMessages(['a', 'b', 'c'], STREAM);
  const member = await joinGroup(t, stream, 'billing', {}, 1);
  member.channel.ack(await member.nextMessage());
  const positions = [{ offset: 1, first_offset: 0, next_offset: 3 }];
  await waitForGroups(t, stream, [
    { name: 'billing', queue: stream, lag: 2, unacknowledged: 1, consumers: 1, positions },
  ]);
  const allGroups = await t.api.get<{ queue: string }[]>('groups');
  assert.equal(allGroups.filter(({ queue }) => queue === stream).length, 1);
});

area.addCase('the API rewinds a running group to an offset or a time', async (t) => {
  const stream = await t.declareQueueWithMessages(['a', 'b'], STREAM);
  await t.waitForDuration(5);
  await t.publishToQueue(stream, ['c']);
  const member = await joinGroup(t, stream, 'billing');
  const rewind = `${getGroupsPath(t, stream)}/billing/rewind`;
  await member.expectBodies('a', 'b', 'c');
  const destinations: [to: unknown, bodies: string[]][] = [
    [1, ['b', 'c']],
    ['1h', ['a', 'b', 'c']],
    ['2001-01-01T00:00:00+01:00', ['a', 'b', 'c']],
    ['last', ['c']],
  ];
  for (const [to, bodies] of destinations) {
    await t.api.send('POST', rewind, { to });
    await member.expectBodies(...bodies);
  }
  member.channel.ackAll();
  await waitForGroups(t, stream, [{ lag: 0, unacknowledged: 0 }]);
  assert.equal(await t.api.requestStatus('POST', rewind, { to: 'yesterday' }), 400);
  assert.equal(await t.api.requestStatus('POST', `${getGroupsPath(t, stream)}/nonesuch/rewind`, { to: 0 }), 404);
});

area.addCase('an ack of a delivery from before a rewind does not move the group', async (t) => {
  const stream = await t.declareQueueWithMessages(['a'], STREAM);
  const member = await joinGroup(t, stream, 'billing');
  const staleDelivery = await member.nextMessage();
  await t.api.send('POST', `${getGroupsPath(t, stream)}/billing/rewind`, { to: 'first' });
  await member.expectBodies('a');
  member.channel.ack(staleDelivery);
  await waitForRoundTrip(member.channel);
  await waitForGroups(t, stream, [{ lag: 1 }]);
});

area.addCase('the API deletes a group once it has no consumers', async (t) => {
  const stream = await t.declareQueueWithMessages(['a'], STREAM);
  const member = await joinGroup(t, stream, 'billing');
  const group = `${getGroupsPath(t, stream)}/billing`;
  member.channel.ack(await member.nextMessage());
  assert.equal(await t.api.requestStatus('DELETE', group), 400);
  await member.cancel();
  assert.equal(await t.api.requestStatus('DELETE', group), 204);
  assert.equal(await t.api.requestStatus('DELETE', group), 404);
  await (await joinGroup(t, stream, 'billing')).expectBodies('a');
});
