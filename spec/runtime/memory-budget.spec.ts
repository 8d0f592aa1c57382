import { readFileSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createStringField } from '../../conformance/raw/fields.ts';
import { encodeFrame, FRAME } from '../../conformance/raw/frames.ts';
import { encodePublishStart, getMessageCount, publishEmptyMessages } from '../protocols/amqp091/support/frames.ts';
import { type BrokerProcess, withBrokerProcess } from '../support/broker-process.ts';
import { waitForCloseError } from '../support/clients.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { declareAndPublish, subscribe, waitForReadyCount } from '../support/messages.ts';
import { createRawClient } from '../support/raw.ts';

const MIB = 2 ** 20;
const MEMORY_LIMIT = 240 * MIB;

const openClients = (broker: BrokerProcess, count: number) =>
  Promise.all(Array.from({ length: count }, () => createRawClient(broker).open({ capabilities: [] })));

/** Runs `use` on a broker with the queue `jobs`, and then checks the peak of its resident memory. */
function withLimitedBroker(use: (broker: BrokerProcess) => Promise<unknown>, frameMax?: number) {
  return withBrokerProcess(
    async (broker) => {
      await declareAndPublish(broker, 'jobs', []);
      await use(broker);
      const peakBytes = 1024 * Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${broker.pid}/status`, 'utf8'))![1]);
      assert.ok(peakBytes <= 1.25 * MEMORY_LIMIT, `the peak was ${peakBytes} bytes`);
    },
    { memoryLimit: MEMORY_LIMIT, frameMax },
  );
}

test('large messages that together exceed the limit are all confirmed within it', () =>
  withLimitedBroker(async (broker) => {
    const body = Buffer.alloc(48 * MIB);
    const clients = await openClients(broker, 7);
    for (const client of clients) await client.call('confirm.select');
    for (const client of clients) client.publish({ key: 'jobs' }, body);
    for (const client of clients) await client.expect('basic.ack');
    assert.is(await getMessageCount(clients[0], 'jobs'), clients.length);
  }));

test('messages with very large headers are all confirmed within the limit', () =>
  withLimitedBroker(async (broker) => {
    const frames = encodePublishStart({ key: 'jobs' }, 0, {
      headers: { trace: createStringField('x'.repeat(8 * MIB)) },
    });
    const clients = await openClients(broker, 40);
    for (const client of clients) await client.call('confirm.select');
    for (const client of clients) client.write(frames);
    for (const client of clients) await client.expect('basic.ack');
  }, 16 * MIB));

test('open transactions that together exceed the limit all commit within it', () =>
  withLimitedBroker(async (broker) => {
    const body = Buffer.alloc(MIB / 2);
    const clients = await openClients(broker, 5);
    for (const client of clients) await client.call('tx.select');
    for (let index = 0; index < 120; index++) for (const client of clients) client.publish({ key: 'jobs' }, body);
    await Promise.all(clients.map((client) => client.call('tx.commit')));
    assert.is(await getMessageCount(clients[0], 'jobs'), 120 * clients.length);
  }));

test('partial messages of many channels are bounded, and a stalled client is evicted to admit others', () =>
  withLimitedBroker(async (broker) => {
    const [stalled, publisher] = await openClients(broker, 2);
    const body = Buffer.alloc(100_000);
    for (let channel = 2; channel <= 1000; channel++) await stalled.call('channel.open', {}, channel);
    for (let channel = 1; channel <= 1000; channel++) {
      stalled.write(encodePublishStart({ key: 'jobs' }, body.length + 1, {}, channel));
      stalled.write(encodeFrame(FRAME.body, channel, body));
    }
    await stalled.call('channel.open', {}, 1001);

    await publisher.call('confirm.select');
    publisher.publish({ key: 'jobs' }, 'small');
    await publisher.expect('basic.ack');
    publisher.publish({ key: 'jobs' }, Buffer.alloc(50 * MIB));
    await stalled.expectClose('channel', 406, /without making progress/);
    await publisher.expect('basic.ack');
  }));

test('consumers that do not read get no more than the limit holds, and are then dropped', () =>
  withLimitedBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'jobs', Array(150).fill(Buffer.alloc(3.5 * MIB)));
    const clients = await openClients(broker, 100);
    for (const client of clients) {
      client.stopReading();
      client.send('basic.consume', { queue: 'jobs' });
    }
    await waitUntil(() => broker.output.includes('the client does not read'));
    for (const client of clients) client.destroy();
    await waitForReadyCount(channel, 'jobs', 150);
  }));

test('concurrent HTTP publishes wait for memory', () =>
  withLimitedBroker(async (broker) => {
    const request = { routing_key: 'jobs', payload: 'x'.repeat(6 * MIB) };
    const publish = () => broker.api('POST', 'exchanges/%2F/amq.default/publish', request);
    assert.equal(await Promise.all(Array.from({ length: 16 }, publish)), Array(16).fill({ routed: true }));
  }));

test("deliveries, channels and consumers stay below V8's heap limit", () =>
  withBrokerProcess(
    async (broker) => {
      const messageCount = 80_000;
      const [publisher] = await openClients(broker, 1);
      const other = await declareAndPublish(broker, 'other', ['first', 'second']);
      await other.assertQueue('jobs');
      publishEmptyMessages(publisher, { key: 'jobs' }, messageCount);
      await waitForReadyCount(other, 'jobs', messageCount);

      const channel = await broker.openChannel();
      let deliveryCount = 0;
      await channel.consume('jobs', () => deliveryCount++);
      await waitUntil(() => broker.output.includes('set a prefetch'));
      assert.ok((await other.checkQueue('jobs')).messageCount > 0);
      assert.is((await (await subscribe(other, 'other'))(2)).length, 2);
      await waitUntil(() => (channel.ackAll(), deliveryCount === messageCount));

      const consumeOptions = { arguments: { padding: 'x'.repeat(10_000) } };
      const consumeRepeatedly = async () => {
        for (let count = 0; count < 100; count++) await channel.consume('jobs', () => {}, consumeOptions);
      };
      const closed = waitForCloseError(channel);
      await expectRejection(consumeRepeatedly());
      assert.match((await closed).message, /406.*no memory for more channels and consumers/);
      await other.consume('jobs', () => {}, consumeOptions);
    },
    { env: { NODE_OPTIONS: '--max-old-space-size=64' } },
  ));

test.run();
