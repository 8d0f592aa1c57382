import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../../support/broker.ts';
import { waitUntil } from '../../support/wait-until.ts';

const PUBLISHER_COUNT = 300;
const ROUND_COUNT = 20;
const BULK_PUBLISHER_COUNT = 50;
const MESSAGES_PER_BULK_PUBLISHER = 100;

test('each of many publishers gets its confirms, also when their flush is deferred to the end of an iteration', () =>
  withBroker(async (broker) => {
    const channels = [];
    while (channels.length < PUBLISHER_COUNT) channels.push(await (await broker.connect()).createConfirmChannel());
    await channels[0].assertQueue('jobs');
    for (let round = 0; round < ROUND_COUNT; round++) {
      for (const channel of channels) channel.sendToQueue('jobs', Buffer.from('job'));
      await Promise.all(channels.map((channel) => channel.waitForConfirms()));
    }
    assert.is((await channels[0].checkQueue('jobs')).messageCount, PUBLISHER_COUNT * ROUND_COUNT);
  }));

test('bulk publishes from many connections are all stored, in per-connection order', () =>
  withBroker(async (broker) => {
    const channels = await Promise.all(Array.from({ length: BULK_PUBLISHER_COUNT }, () => broker.openConfirmChannel()));
    await channels[0].assertQueue('jobs');
    for (const [sender, channel] of channels.entries()) {
      for (let number = 0; number < MESSAGES_PER_BULK_PUBLISHER; number++) {
        channel.sendToQueue('jobs', Buffer.alloc(20_000), { persistent: true, headers: { sender, number } });
      }
    }
    await Promise.all(channels.map((channel) => channel.waitForConfirms()));
    const numbers = channels.map(() => []);
    const recordDelivery = ({ properties: { headers } }) => numbers[headers.sender].push(headers.number);
    await channels[0].consume('jobs', recordDelivery, { noAck: true });
    await waitUntil(() => numbers.every((received) => received.length === MESSAGES_PER_BULK_PUBLISHER));
    for (const received of numbers) assert.equal(received, [...received.keys()]);
  }));

test.run();
