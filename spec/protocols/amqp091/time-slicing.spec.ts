import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { RawClient } from '../../../conformance/harness/raw-client.ts';
import { BrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { declareAndPublish, waitForReadyCount } from '../../support/messages.ts';
import { createRawClient } from '../../support/raw.ts';
import { getMessageCount, publishEmptyMessages } from './support/frames.ts';

const FANOUT_WIDTH = 1000;

let broker: BrokerProcess;
let observer: RawClient;

test.before(async () => {
  broker = await BrokerProcess.start();
  observer = await createRawClient(broker).open();
  for (let index = 0; index < FANOUT_WIDTH; index++) {
    observer.send('queue.declare', { queue: `wide.${index}` });
    observer.send('queue.bind', { queue: `wide.${index}`, exchange: 'amq.fanout' });
  }
  for (let index = 0; index < 2 * FANOUT_WIDTH; index++) await observer.next();
});

test.after(() => broker.dispose());

test('a transaction of too many routed copies is rejected at the publish', async () => {
  const client = await createRawClient(broker).open();
  await client.call('tx.select');
  publishEmptyMessages(client, { exchange: 'amq.fanout' }, 201);
  await client.expectClose('channel', 406, /routes 201000 copies .* the limit is 200000/, 'basic.publish');
});

test('other clients are served in the middle of one read of publishes to a wide fanout', async () => {
  const messageCount = 1000;
  const client = await createRawClient(broker).open();
  publishEmptyMessages(client, { exchange: 'amq.fanout' }, messageCount);
  const finalCount = getMessageCount(client, 'wide.0');
  const observedCounts = new Set<number>();
  while (!observedCounts.has(messageCount)) observedCounts.add(await getMessageCount(observer, 'wide.0'));
  // The 43 kB take at most three reads, so without slices there would be at most four counts.
  assert.ok(observedCounts.size > 4, `observed ${[...observedCounts].join()}`);
  assert.is(await finalCount, messageCount);
});

test('more deliveries than one batch are all requeued by a nack, and by a close', async () => {
  const messageCount = 40_000;
  const inspector = await declareAndPublish(broker, 'jobs', []);
  publishEmptyMessages(observer, { key: 'jobs' }, messageCount);
  await waitForReadyCount(inspector, 'jobs', messageCount);

  const channel = await broker.openChannel();
  async function receiveAll(count: number) {
    let receivedCount = 0;
    const { consumerTag } = await channel.consume('jobs', () => receivedCount++);
    await waitUntil(() => receivedCount === count);
    await channel.cancel(consumerTag);
  }
  await receiveAll(messageCount);
  channel.nackAll(true);
  assert.is((await channel.checkQueue('jobs')).messageCount, messageCount);
  await receiveAll(messageCount);
  await channel.close();
  assert.is((await inspector.checkQueue('jobs')).messageCount, messageCount);
});

test('a transaction acknowledges by tag and by range, and a rollback leaves the deliveries outstanding', async () => {
  const inspector = await declareAndPublish(broker, 'orders', ['1', '2', '3', '4', '5', '6']);
  const client = await createRawClient(broker).open();
  for (let count = 0; count < 6; count++) {
    await client.call('basic.get', { queue: 'orders' });
    await client.readContent();
  }
  await client.call('tx.select');
  client.send('basic.ack', { deliveryTag: 0, multiple: true });
  await client.call('tx.rollback');

  client.send('basic.reject', { deliveryTag: 2, requeue: true });
  client.send('basic.ack', { deliveryTag: 3, multiple: true });
  client.send('basic.ack', { deliveryTag: 5 });
  client.send('basic.recover', { requeue: true });
  await client.next();
  await waitForReadyCount(inspector, 'orders', 2);
  await client.call('tx.commit');
  const remaining: string[] = [];
  for (let message; (message = await inspector.get('orders'));) remaining.push(String(message.content));
  assert.equal(remaining, ['2', '4', '6']);
});

test('a channel with many consumers takes a new prefetch, and closes without leaving any', async () => {
  const inspector = await declareAndPublish(broker, 'idle', []);
  const channel = await broker.openChannel();
  await channel.prefetch(1);
  await Promise.all(Array.from({ length: 300 }, () => channel.consume('idle', () => {})));
  publishEmptyMessages(observer, { key: 'idle' }, 1000);
  await waitForReadyCount(inspector, 'idle', 700);
  await channel.prefetch(3);
  await waitForReadyCount(inspector, 'idle', 100);
  await channel.close();
  assert.equal(await inspector.checkQueue('idle'), { queue: 'idle', messageCount: 1000, consumerCount: 0 });
});

test.run();
