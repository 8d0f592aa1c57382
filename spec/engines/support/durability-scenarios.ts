import * as assert from 'uvu/assert';
import { waitUntil } from '../../support/wait-until.ts';
import type { ScenarioContext, Scenario } from './fault-harness.ts';
import {
  getBodies,
  declareWithDeadLetters,
  getHeaderValue,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../../support/messages.ts';

const HOUR_MS = 3_600_000;
const STREAM = { 'x-queue-type': 'stream' };

const withOffset = (offset: unknown, more?: object) => ({ arguments: { 'x-stream-offset': offset, ...more } });
const withHeaders = (headers: object) => ({ headers });

function waitForDelayedCount({ broker }: ScenarioContext, queue: string, count: number) {
  return waitUntil(async () => (await broker.api('GET', `queues/%2F/${queue}`)).messages_delayed === count);
}

/** The durability of each queue feature. A confirmed publish also makes the queue's earlier changes durable. */
export const DURABILITY_SCENARIOS: Record<string, Scenario> = {
  async 'a message expires on time and is dead-lettered'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'ttl', { 'x-message-ttl': HOUR_MS });
    const start = Date.now();
    await publishMessages(channel, 'ttl', ['short'], { expiration: 1000 });
    await publishMessages(channel, 'ttl', ['long']);
    ({ channel } = await interrupt());
    const [dead] = await (await subscribe(channel, 'ttl.dead'))(1);
    assert.ok(Date.now() >= start + 1000);
    assert.equal([...getBodies([dead]), getHeaderValue(dead, 'x-first-death-reason')], ['short', 'expired']);
    assert.equal(getBodies(await drainQueue(channel, 'ttl', 1)), ['long']);
  },

  async 'length limits count what was there'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'drops', { 'x-max-length-bytes': 4 });
    await channel.assertQueue('refuses', { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
    await publishMessages(channel, 'drops', ['aa', 'bb']);
    await publishMessages(channel, 'refuses', ['a']);
    ({ channel } = await interrupt());
    await publishMessages(channel, 'drops', ['cc']);
    assert.equal(getBodies(await drainQueue(channel, 'drops.dead', 1)), ['aa']);
    assert.equal(getBodies(await drainQueue(channel, 'drops', 2)), ['bb', 'cc']);
    assert.is(await publishMessages(channel, 'refuses', ['b']).catch(({ message }) => message), 'message nacked');
  },

  async 'priorities keep their order'({ channel }, interrupt) {
    await channel.assertQueue('ranked', { maxPriority: 5 });
    for (const priority of [1, 5, 0])
      await publishMessages(channel, 'ranked', [`${priority}a`, `${priority}b`], { priority });
    ({ channel } = await interrupt());
    await publishMessages(channel, 'ranked', ['1c'], { priority: 1 });
    assert.equal(getBodies(await drainQueue(channel, 'ranked', 7)), ['5a', '5b', '1a', '1b', '1c', '0a', '0b']);
  },

  async 'the delivery limit counts earlier requeues'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'poison', { 'x-delivery-limit': 2 });
    await publishMessages(channel, 'poison', ['bad']);
    for (let requeueCount = 0; requeueCount < 2; requeueCount++)
      channel.nack(await waitUntil(() => channel.get('poison')));
    await waitForReadyCount(channel, 'poison', 1);
    await publishMessages(channel, 'poison', ['good']);
    ({ channel } = await interrupt());
    const message = await waitUntil(() => channel.get('poison'));
    assert.is(getHeaderValue(message, 'x-delivery-count'), 2);
    channel.nack(message);
    assert.equal(getBodies(await drainQueue(channel, 'poison.dead', 1)), ['bad']);
  },

  async 'a stream keeps its offsets, timestamps and filter values'({ channel }, interrupt) {
    await channel.assertQueue('events', { arguments: STREAM });
    await publishMessages(channel, 'events', ['a', 'b'], { persistent: false });
    const time = Date.now() + 1;
    await waitUntil(() => Date.now() > time);
    await publishMessages(channel, 'events', ['c'], withHeaders({ 'x-stream-filter-value': 'red' }));
    ({ channel } = await interrupt());
    await publishMessages(channel, 'events', ['d']);
    const all = await (await subscribe(channel, 'events', withOffset('first')))(4);
    assert.equal(
      all.map((message) => getHeaderValue(message, 'x-stream-offset')),
      [0, 1, 2, 3],
    );
    const since = await subscribe(channel, 'events', withOffset(new Date(time).toISOString()));
    const red = await subscribe(channel, 'events', withOffset(0, { 'x-stream-filter': 'red' }));
    assert.equal(
      [getBodies(all), getBodies(await since(2)), getBodies(await red(1))],
      [['a', 'b', 'c', 'd'], ['c', 'd'], ['c']],
    );
  },

  async 'retention continues, and an emptied stream reuses no offset'({ channel }, interrupt) {
    await channel.assertQueue('small', { arguments: { ...STREAM, 'x-max-length-bytes': 4 } });
    await channel.assertQueue('brief', { arguments: { ...STREAM, 'x-max-age': '0s' } });
    for (const stream of ['small', 'brief']) await publishMessages(channel, stream, ['aa', 'bb', 'cc']);
    ({ channel } = await interrupt());
    await waitForReadyCount(channel, 'brief', 0);
    const brief = await subscribe(channel, 'brief', withOffset('first'));
    for (const stream of ['small', 'brief']) await publishMessages(channel, stream, ['dd']);
    assert.is(getHeaderValue((await brief(1))[0], 'x-stream-offset'), 3);
    await waitForReadyCount(channel, 'small', 2);
    assert.equal(getBodies(await (await subscribe(channel, 'small', withOffset('first')))(2)), ['cc', 'dd']);
  },

  async 'groups keep their committed offsets, rewinds and deletions'({ broker, channel }, interrupt) {
    await channel.assertQueue('shared', { arguments: STREAM });
    await publishMessages(channel, 'shared', ['a', 'b', 'c']);
    const [a] = await (await subscribe(channel, 'shared', withOffset('first', { 'x-group': 'billing' })))(3);
    channel.ack(a);
    for (const group of ['rewound', 'deleted']) {
      await channel.cancel(
        (await channel.consume('shared', () => {}, withOffset('next', { 'x-group': group }))).consumerTag,
      );
    }
    await broker.api('POST', 'queues/%2F/shared/groups/rewound/rewind', { to: 2 });
    await broker.api('DELETE', 'queues/%2F/shared/groups/deleted');
    ({ broker, channel } = await interrupt());
    const groups = await broker.api('GET', 'queues/%2F/shared/groups?columns=name,lag');
    assert.equal(groups, [
      { name: 'billing', lag: 2 },
      { name: 'rewound', lag: 1 },
    ]);
    const again = await (await subscribe(channel, 'shared', withOffset('next', { 'x-group': 'billing' })))(2);
    assert.equal(
      [getBodies(again), again.map(({ fields }) => fields.redelivered)],
      [
        ['b', 'c'],
        [true, true],
      ],
    );
  },

  async 'each key stays in its partition, in order'({ channel }, interrupt) {
    const keys = ['d', 'b', 'e', 'a'];
    const sendRound = (round: number) =>
      Promise.all(
        keys.map((key) => publishMessages(channel, 'parted', [key + round], withHeaders({ 'x-partition-key': key }))),
      );
    await channel.assertQueue('parted', { arguments: { 'x-partitions': 4 } });
    await sendRound(0);
    ({ channel } = await interrupt());
    await sendRound(1);
    const messages = await drainQueue(channel, 'parted', 8);
    for (const [partition, key] of keys.entries()) {
      assert.equal(getBodies(messages.filter((message) => getHeaderValue(message, 'x-partition') === partition)), [
        `${key}0`,
        `${key}1`,
      ]);
    }
  },

  async 'delayed messages come once and never early, and a cancelled one is gone'({ broker, channel }, interrupt) {
    const listDelayed = async () => (await broker.api('GET', 'exchanges/%2F/later/delayed')).items;
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.bindQueue((await channel.assertQueue('due')).queue, 'later', '');
    await publishMessages(channel, ['later', ''], ['cancelled', 'distant'], withHeaders({ 'x-delay': 9000 * HOUR_MS }));
    const [cancelled, distant] = await listDelayed();
    await broker.api('DELETE', `exchanges/%2F/later/delayed/${cancelled.id}`);
    const start = Date.now();
    await publishMessages(channel, ['later', ''], ['a', 'b'], withHeaders({ 'x-delay': 1500 }));
    ({ broker, channel } = await interrupt());
    assert.equal(getBodies(await (await subscribe(channel, 'due'))(2)), ['a', 'b']);
    assert.ok(Date.now() >= start + 1500);
    assert.equal(await waitUntil(async () => (await listDelayed()).length === 1 && listDelayed()), [distant]);
  },

  async 'a retry waits its time and keeps its count'(context, interrupt) {
    let { channel } = context;
    await declareWithDeadLetters(channel, 'retried', { 'x-delayed-retry-min': 1000, 'x-delivery-limit': 1 });
    await channel.assertQueue('parked', { arguments: { 'x-delayed-retry-min': HOUR_MS } });
    const start = Date.now();
    for (const queue of ['parked', 'retried']) {
      await publishMessages(channel, queue, ['work']);
      channel.nack(await waitUntil(() => channel.get(queue)));
      await publishMessages(channel, queue, ['other']);
    }
    context = await interrupt();
    ({ channel } = context);
    await waitForReadyCount(channel, 'retried', 2);
    assert.ok(Date.now() >= start + 1000);
    const message = await waitUntil(() => channel.get('retried'));
    assert.equal([...getBodies([message]), getHeaderValue(message, 'x-delivery-count')], ['work', 1]);
    channel.nack(message);
    await waitForReadyCount(channel, 'retried.dead', 1);
    await waitForDelayedCount(context, 'parked', 1);
    assert.equal(getBodies(await drainQueue(channel, 'parked', 1)), ['other']);
  },

  async 'a partition stays blocked behind a retry'({ channel }, interrupt) {
    await channel.assertQueue('blocked', { arguments: { 'x-partitions': 1, 'x-delayed-retry-min': HOUR_MS } });
    await publishMessages(channel, 'blocked', ['fails']);
    channel.nack(await waitUntil(() => channel.get('blocked')));
    await publishMessages(channel, 'blocked', ['behind']);
    ({ channel } = await interrupt());
    await waitForReadyCount(channel, 'blocked', 2);
    assert.is(await channel.get('blocked'), false);
    await channel.purgeQueue('blocked');
    await publishMessages(channel, 'blocked', ['fresh']);
    assert.equal(getBodies(await drainQueue(channel, 'blocked', 1)), ['fresh']);
  },

  async 'deduplication remembers the ids within its size'({ channel }, interrupt) {
    const sendIds = (ids: string[]) =>
      Promise.all(
        ids.map((id) => publishMessages(channel, 'once', [id], withHeaders({ 'x-deduplication-header': id }))),
      );
    await channel.assertQueue('once', { arguments: { 'x-message-deduplication': true, 'x-cache-size': 2 } });
    await sendIds(['a', 'b', 'c']);
    await channel.purgeQueue('once');
    ({ channel } = await interrupt());
    await sendIds(['b', 'c', 'a', 'd']);
    assert.equal(getBodies(await drainQueue(channel, 'once', 2)), ['a', 'd']);
  },

  async 'prepared messages stay pending and get status checks, and outcomes persist'({ channel }, interrupt) {
    const settle = (outcome: string, id: string) =>
      publishMessages(channel, ['amq.prepared', outcome], [''], withHeaders({ 'x-prepare-id': id }));
    for (const queue of ['orders', 'checks']) await channel.assertQueue(queue);
    const checkHeaders = { 'x-prepare-check': 'checks', 'x-prepare-timeout': 100 };
    await publishMessages(channel, 'orders', ['open'], withHeaders({ 'x-prepare-id': 'open', ...checkHeaders }));
    for (const id of ['commit', 'rollback']) {
      await publishMessages(channel, 'orders', [id], withHeaders({ 'x-prepare-id': id }));
      await settle(id, id);
    }
    ({ channel } = await interrupt());
    await channel.purgeQueue('checks');
    assert.equal(getBodies(await (await subscribe(channel, 'checks'))(2)), ['open', 'open']);
    await waitForReadyCount(channel, 'orders', 1);
    for (const id of ['rollback', 'commit', 'open']) await settle('commit', id);
    assert.equal(getBodies(await drainQueue(channel, 'orders', 2)), ['commit', 'open']);
  },
};
