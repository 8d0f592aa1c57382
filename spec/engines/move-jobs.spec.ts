import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { EmbeddedBroker, withBroker } from '../support/broker.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil } from '../support/wait-until.ts';
import { getStatusCode } from '../support/http-client.ts';
import {
  getBodies,
  declareWithDeadLetters,
  declareAndPublish,
  getHeaderValue,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../support/messages.ts';
import { createNumberedBodies, runJob, startJob } from './support/jobs.ts';

let broker: EmbeddedBroker;
test.before(async () => void (broker = await EmbeddedBroker.start()));
test.after(() => broker.dispose());

const DEDUPLICATED = { 'x-message-deduplication': true };
const withId = (id: string, headers = {}) => ({ headers: { 'x-deduplication-header': id, ...headers } });
const getSnapshot = async (queue: string) => (await broker.api('GET', `queues/%2F/${queue}/messages`)).snapshot;

test('simultaneous jobs move each message once', async () => {
  const expected = createNumberedBodies(1500);
  const channel = await declareAndPublish(broker, 'shared', expected);
  await channel.assertQueue('shared.to');
  const jobs = await Promise.all([1, 2, 3].map(() => runJob(broker, 'shared', 'move', { destination: 'shared.to' })));
  assert.is(jobs[0].done + jobs[1].done + jobs[2].done, expected.length);
  const moved = getBodies(await drainQueue(channel, 'shared.to', expected.length));
  assert.equal(new Set(moved), new Set(expected));
  await waitForReadyCount(channel, 'shared', 0);
});

test('an orderly stop during a move leaves each message in exactly one queue', () =>
  withBroker(async (stopping) => {
    const messageCount = 10_000;
    await (await declareAndPublish(stopping, 'from', createNumberedBodies(messageCount))).assertQueue('to');
    for (let stopCount = 0; stopCount < 3; stopCount++) {
      const { id, total } = await startJob(stopping, 'from', 'move', { destination: 'to' });
      await waitUntil(async () => total === 0 || (await stopping.api('GET', `jobs/${id}`)).done > 0);
      await stopping.restart();
      const queues = await stopping.api('GET', 'queues');
      assert.is(queues[0].messages + queues[1].messages, messageCount);
    }
  }));

const DISCARDING_DESTINATIONS = {
  'max-length': { arguments: { 'x-max-length': 5 }, expectedCount: 2 },
  'max-length-bytes': { arguments: { 'x-max-length-bytes': 6 }, expectedCount: 3 },
  'reject-publish-dlx': {
    arguments: { 'x-max-length': 4, 'x-overflow': 'reject-publish-dlx', 'x-dead-letter-exchange': 'amq.fanout' },
    expectedCount: 1,
  },
  retention: { arguments: { 'x-queue-type': 'stream', 'x-max-length-bytes': 7 }, expectedCount: 4 },
  partitions: { arguments: { 'x-partitions': 1, 'x-max-length': 5 }, expectedCount: 2 },
};

for (const [name, { arguments: args, expectedCount }] of Object.entries(DISCARDING_DESTINATIONS)) {
  test(`a move skips what ${name} would make its destination discard`, async () => {
    const sent = createNumberedBodies(10);
    const channel = await declareAndPublish(broker, name, sent);
    await declareAndPublish(broker, `${name}.to`, ['a', 'b', 'c'], { arguments: args });
    await channel.assertQueue(`${name}.dead`);
    await channel.bindQueue(`${name}.dead`, 'amq.fanout', '');
    const job = await runJob(broker, name, 'move', { destination: `${name}.to` });
    assert.equal([job.state, job.done, job.skipped], ['done', expectedCount, sent.length - expectedCount]);
    assert.equal(getBodies(await drainQueue(channel, name, job.skipped)), sent.slice(expectedCount));
    await waitForReadyCount(channel, `${name}.to`, 3 + expectedCount);
    await waitForReadyCount(channel, `${name}.dead`, 0);
  });
}

test('a move to a queue with a TTL of 0 is skipped, and the messages keep their delivery counts', async () => {
  const channel = await declareAndPublish(broker, 'counted', ['a'], { arguments: { 'x-queue-type': 'quorum' } });
  await channel.assertQueue('instant', { messageTtl: 0 });
  channel.reject((await channel.get('counted')) as never, true);
  await waitForReadyCount(channel, 'counted', 1);
  assert.is((await runJob(broker, 'counted', 'move', { destination: 'instant' })).skipped, 1);
  assert.is(getHeaderValue((await drainQueue(channel, 'counted', 1))[0], 'x-delivery-count'), 1);
});

test('moves, redrives and dead letters bypass deduplication', async () => {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue('parked');
  await channel.assertQueue('payments.dead', { arguments: DEDUPLICATED });
  await channel.assertQueue('payments', {
    deadLetterExchange: '',
    deadLetterRoutingKey: 'payments.dead',
    arguments: DEDUPLICATED,
  });
  await publishMessages(channel, 'payments', ['a'], withId('a'));
  await runJob(broker, 'payments', 'move', { destination: 'parked' });
  await runJob(broker, 'parked', 'move', { destination: 'payments' });
  for (let deathCount = 0; deathCount < 2; deathCount++) {
    await waitForReadyCount(channel, 'payments', 1);
    channel.reject((await channel.get('payments')) as never, false);
    await waitForReadyCount(channel, 'payments.dead', 1);
    assert.is((await runJob(broker, 'payments.dead', 'redrive')).done, 1);
  }
  await publishMessages(channel, 'payments', ['a'], withId('a'));
  await waitForReadyCount(channel, 'payments', 1);
});

test('delayed and prepared messages are deduplicated, unless they are dead letters', async () => {
  const channel = await broker.openConfirmChannel();
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.assertQueue('once', { arguments: DEDUPLICATED });
  await channel.assertQueue('expiring', { messageTtl: 0, deadLetterExchange: 'later' });
  await channel.bindQueue('once', 'later', '');
  await publishMessages(channel, 'once', ['first'], withId('a'));
  await publishMessages(channel, 'once', ['prepared'], withId('a', { 'x-prepare-id': 'duplicate' }));
  await publishMessages(channel, ['amq.prepared', 'commit'], [''], { headers: { 'x-prepare-id': 'duplicate' } });
  await publishMessages(channel, ['later', ''], ['delayed'], withId('a', { 'x-delay': 1 }));
  await publishMessages(channel, 'expiring', ['dead letter'], withId('a', { 'x-delay': 1 }));
  const receive = await subscribe(channel, 'once', { noAck: true });
  assert.equal(getBodies(await receive(2)), ['first', 'dead letter']);
});

for (const [name, args] of Object.entries({ priorities: { 'x-max-priority': 9 }, sharded: { 'x-partitions': 3 } })) {
  test(`a job with a snapshot leaves later arrivals alone (${name})`, async () => {
    const channel = await declareAndPublish(broker, name, [], { arguments: args });
    for (const key of ['a', 'b', 'c'])
      await publishMessages(channel, name, [key], { headers: { 'x-partition-key': key } });
    const snapshot = await getSnapshot(name);
    assert.is(snapshot.messages_ready, 3);
    await channel.get(name, { noAck: true });
    for (const key of createNumberedBodies(10)) {
      await publishMessages(channel, name, ['late'], { priority: Number(key), headers: { 'x-partition-key': key } });
    }
    const job = await runJob(broker, name, 'delete', { snapshot: snapshot.token });
    assert.equal([job.total, job.done, job.skipped], [3, 2, 1]);
    assert.equal(new Set(getBodies(await drainQueue(channel, name, 10))), new Set(['late']));
  });
}

test('a snapshot is rejected for another queue, with ids, or if it is malformed', async () => {
  const channel = await declareAndPublish(broker, 'redeclared', ['a']);
  const { token } = await getSnapshot('redeclared');
  const getStatus = (body: object) => getStatusCode(broker, 'POST', 'queues/%2F/redeclared/messages/delete', { body });
  assert.is(await getStatus({ ids: ['p0-0'], snapshot: token }), 400);
  assert.is(await getStatus({ all: true, snapshot: 'x' }), 400);
  await channel.deleteQueue('redeclared');
  await declareAndPublish(broker, 'redeclared', ['b']);
  assert.is(await getStatus({ all: true, snapshot: token }), 400);
  await waitForReadyCount(channel, 'redeclared', 1);
});

test('redrive --snapshot takes the dead letters that peek saw', async () => {
  const channel = await broker.openConfirmChannel();
  await declareWithDeadLetters(channel, 'peeked', { 'x-message-ttl': 0 });
  await channel.assertQueue('peeked.to');
  const options = { env: { LEVERET_URL: broker.httpUrl } };
  await publishMessages(channel, 'peeked', ['seen']);
  const [, token] = /--snapshot (\S+)/.exec((await runLeveret(['peek', 'peeked.dead'], options)).stdout)!;
  await publishMessages(channel, 'peeked', ['late']);
  const { stdout } = await runLeveret(['redrive', 'peeked.dead', '--to', 'peeked.to', '--snapshot', token], options);
  assert.is(stdout, 'Moved 1 of 1 message.\n');
  assert.equal(getBodies(await drainQueue(channel, 'peeked.dead', 1)), ['late']);
});

test('a cancelled job reports exactly what it moved', async () => {
  const channel = await declareAndPublish(broker, 'cancelled', createNumberedBodies(5000));
  await channel.assertQueue('cancelled.to');
  const { id } = await startJob(broker, 'cancelled', 'move', { destination: 'cancelled.to' });
  await broker.api('DELETE', `jobs/${id}`);
  const job = await broker.api('GET', `jobs/${id}`);
  assert.is.not(job.state, 'running');
  assert.is((await channel.checkQueue('cancelled.to')).messageCount, job.done);
});

test.run();
