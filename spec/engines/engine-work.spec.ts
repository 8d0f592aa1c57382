import { mock } from 'node:test';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { PartitionedQueue } from '../../lib/engines/partitioned/partitioned-queue.ts';
import { ConsumerRing } from '../../lib/engines/common/consumer-ring.ts';
import type { Consumer } from '../../lib/broker/queue-engine.ts';
import { Expiry } from '../../lib/engines/classic/expiry.ts';
import { StreamFilter } from '../../lib/engines/stream/stream-filter.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import {
  getBodies,
  declareAndPublish,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../support/messages.ts';

const FULL = { 'x-max-length': 0, 'x-overflow': 'reject-publish-dlx' };
const MESSAGES = Array.from({ length: 200 }, (_, index) => `${index}`);

/** Makes a time slice last about 25 clock reads, however fast the machine is. */
function accelerateClock() {
  const readClock = performance.now.bind(performance);
  let readCount = 0;
  mock.method(performance, 'now', () => readClock() + ++readCount);
}

/** Counts the calls of a method: all of them, and the most in one event-loop iteration. */
function countCalls(object: object, method: string) {
  const methods = object as Record<string, (...args: unknown[]) => unknown>;
  const original = methods[method];
  const counts = { total: 0, maxPerIteration: 0 };
  let countInIteration = 0;
  mock.method(methods, method, function (this: unknown, ...args: unknown[]) {
    if (countInIteration++ === 0) setImmediate(() => (countInIteration = 0));
    counts.total++;
    counts.maxPerIteration = Math.max(counts.maxPerIteration, countInIteration);
    return original.apply(this, args);
  });
  return counts;
}

test.after.each(() => mock.restoreAll());

test('queues that dead-letter to each other make a bounded number of copies', () =>
  withBrokerProcess(async (broker) => {
    const queueCount = 14;
    const cases = { rejecting: FULL, dropping: { 'x-max-length': 0 }, expiring: { 'x-message-ttl': 0 } };
    for (const [name, args] of Object.entries(cases)) {
      const channel = await declareAndPublish(broker, name, []);
      await channel.assertExchange(name, 'fanout');
      await channel.bindQueue(name, name, '');
      for (let index = 0; index < queueCount; index++) {
        await channel.assertQueue(`${name}${index}`, { arguments: { ...args, 'x-dead-letter-exchange': name } });
        await channel.bindQueue(`${name}${index}`, name, '');
      }
      channel.publish(name, '', Buffer.from('event'));
      // The original, a copy from each queue, and one from each other queue that dead-letters such a copy.
      await waitForReadyCount(channel, name, 1 + queueCount + queueCount * (queueCount - 1));
      for (let index = 0; index < queueCount; index++) await waitForReadyCount(channel, `${name}${index}`, 0);
      await waitUntil(() =>
        new RegExp(`"queue":"${name}0","omittedCount":\\d+.*dead-letter cycle`).test(broker.output),
      );
    }
  }));

test('a dead letter that is routed back to two queues still reaches each queue that has not had it', () =>
  withBroker(async (broker) => {
    const toSecond = { messageTtl: 0, deadLetterExchange: '', deadLetterRoutingKey: 'second' };
    const channel = await declareAndPublish(broker, 'first', [], toSecond);
    await channel.assertQueue('second', { messageTtl: 0, deadLetterExchange: 'amq.fanout' });
    const workQueues = ['billing', 'shipping'];
    for (const name of workQueues) await channel.assertQueue(name, { maxLength: 10, deadLetterExchange: 'failed' });
    for (const name of ['first', 'second', ...workQueues]) await channel.bindQueue(name, 'amq.fanout', '');
    await publishMessages(channel, 'first', ['order']);
    for (const name of workQueues) assert.equal(getBodies(await drainQueue(channel, name, 1)), ['order']);
  }));

test('rejected publishes pass along a chain of full queues, all of them and in order', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'chain5', []);
    for (let index = 0; index < 5; index++) {
      const next = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': `chain${index + 1}` };
      await channel.assertQueue(`chain${index}`, { arguments: { ...FULL, ...next } });
    }
    accelerateClock();
    await expectRejection(publishMessages(channel, 'chain0', MESSAGES));
    assert.equal(getBodies(await drainQueue(channel, 'chain5', MESSAGES.length)), MESSAGES);
  }));

test('queues whose messages expire together share one time slice', () =>
  withBroker(async (broker) => {
    const names = Array.from({ length: 50 }, (_, index) => `expiring${index}`);
    const channel = await broker.openConfirmChannel();
    await Promise.all(names.map((name) => channel.assertQueue(name, { durable: false })));
    await Promise.all(names.map((name) => channel.bindQueue(name, 'amq.fanout', '')));
    await publishMessages(channel, ['amq.fanout', ''], MESSAGES);
    accelerateClock();
    const counts = countCalls(Expiry.prototype, 'hasExpired');
    await broker.api('PUT', 'policies/%2F/ttl', { pattern: '^expiring', definition: { 'message-ttl': 0 } });
    for (const name of names) await waitForReadyCount(channel, name, 0);
    assert.ok(counts.maxPerIteration < 1000, JSON.stringify(counts));
  }));

test("a stream's consumers share one time slice", () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'events', [], { arguments: { 'x-queue-type': 'stream' } });
    const receivers = await Promise.all(
      MESSAGES.map((name, index) =>
        subscribe(channel, 'events', {
          arguments: { 'x-stream-filter': 'last', ...(index % 2 && { 'x-group': name }) },
        }),
      ),
    );
    accelerateClock();
    const counts = countCalls(StreamFilter.prototype, 'matches');
    await publishMessages(channel, 'events', MESSAGES);
    await publishMessages(channel, 'events', ['last'], { headers: { 'x-stream-filter-value': 'last' } });
    for (const receive of receivers) assert.equal(getBodies(await receive(1)), ['last']);
    assert.ok(counts.maxPerIteration < counts.total / 2, JSON.stringify(counts));
  }));

test("a partitioned queue's consumers leave over several time slices, and the next one is served", () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'jobs', [], { durable: false, arguments: { 'x-partitions': 64 } });
    const leaked = await broker.openChannel();
    await Promise.all(MESSAGES.map(() => leaked.consume('jobs', () => {})));
    accelerateClock();
    const counts = countCalls(ConsumerRing.prototype, 'remove');
    await leaked.close();
    assert.is(counts.total, 64 * MESSAGES.length);
    assert.ok(counts.maxPerIteration < counts.total / 2, JSON.stringify(counts));
    await publishMessages(channel, 'jobs', ['job']);
    assert.equal(getBodies(await drainQueue(channel, 'jobs', 1)), ['job']);
  }));

test('a consumer that waits for a time slice is cancelled when its partitioned queue is deleted', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'jobs', [], { durable: false, arguments: { 'x-partitions': 4 } });
    const { promise: deletion, resolve: resumeConsume } = Promise.withResolvers<void>();
    const delayed = mock.method(
      PartitionedQueue.prototype,
      'consume',
      async function (this: PartitionedQueue, consumer: Consumer) {
        await deletion;
        delayed.mock.restore();
        return this.consume(consumer);
      },
    );
    const deliveries: unknown[] = [];
    const subscription = (await broker.openChannel()).consume('jobs', (message) => deliveries.push(message));
    await waitUntil(() => delayed.mock.callCount() > 0);
    await channel.deleteQueue('jobs');
    resumeConsume();
    await subscription;
    await waitUntil(() => deliveries.length > 0);
    assert.equal(deliveries, [null]);
  }));

test.run();
