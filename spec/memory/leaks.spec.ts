import { queryObjects } from 'node:v8';
import { test } from 'uvu';
import { Channel } from '../../lib/protocols/amqp091/channel.ts';
import { Queue } from '../../lib/broker/queue.ts';
import { enableHiddenClassPins } from '../../lib/memory/hidden-class-pins.ts';
import { Entry } from '../../lib/storage/log/entry.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';

/** Collects garbage first, and then counts. */
const countInstances = (type) => queryObjects(type, { format: 'count' });

async function churnConnections(broker) {
  for (let round = 0; round < 20; round++) {
    const connection = await broker.connect();
    const channel = await connection.createConfirmChannel();
    const { queue } = await channel.assertQueue(`jobs-${round}`, { autoDelete: true, messageTtl: 3_600_000 });
    await channel.consume(queue, () => {}, { arguments: { 'x-consumer-timeout': 3_600_000 } });
    for (let count = 0; count < 3; count++) channel.sendToQueue(queue, Buffer.from('job'), { persistent: true });
    await channel.waitForConfirms();
    await connection.close();
  }
}

test('closed channels and deleted queues are garbage-collected', () =>
  withBroker(async (broker) => {
    const baselineCount = countInstances(Queue);
    await churnConnections(broker);
    await waitUntil(() => countInstances(Queue) === baselineCount && countInstances(Channel) === 0);
  }));

test('hidden-class pins retain only the latest instance of each class', () =>
  withBroker(async (broker) => {
    enableHiddenClassPins();
    const baselineCount = countInstances(Queue);
    await churnConnections(broker);
    await waitUntil(
      () => countInstances(Queue) === baselineCount + 1 && countInstances(Channel) === 1 && countInstances(Entry) > 0,
    );
  }));

test.run();
