import { once } from 'node:events';
import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { FRAME } from '../../conformance/raw/frames.ts';
import { encodePublishStart, getMessageCount } from '../protocols/amqp091/support/frames.ts';
import { type EmbeddedBroker, withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { declareAndPublish, waitForReadyCount } from '../support/messages.ts';
import { createRawClient } from '../support/raw.ts';
import { skipUnless } from '../support/skip.ts';
import { canMountSmallDisk, withSmallDisk } from '../support/small-disk.ts';

const MIB = 2 ** 20;

/** `exhaustResource` triggers the alarm, and returns the function that releases the resource. */
async function assertBlocksAndUnblocks(broker: EmbeddedBroker, reason: string, exhaustResource: () => () => void) {
  const connection = await broker.connect();
  const publisher = await connection.createConfirmChannel();
  await publisher.assertQueue('jobs');
  let sentCount = 0;
  const send = () => publisher.sendToQueue('jobs', Buffer.from(`${sentCount++}`), { persistent: true });
  send();
  await publisher.waitForConfirms();

  let blockedReason: string | undefined;
  connection.on('blocked', (reportedReason) => (blockedReason = reportedReason));
  const releaseResource = exhaustResource();
  await waitUntil(() => (send(), blockedReason));
  assert.is(blockedReason, reason);

  send();
  const received: number[] = [];
  const consumer = await broker.openChannel();
  await consumer.prefetch(1);
  await consumer.consume('jobs', (message) => {
    received.push(Number(message!.content));
    consumer.ack(message!);
  });
  await waitUntil(async () => received.length > 0 && (await consumer.checkQueue('jobs')).messageCount === 0);
  assert.ok(received.length < sentCount, 'a publish was accepted during the alarm');

  const unblocked = once(connection, 'unblocked');
  releaseResource();
  await unblocked;
  await publisher.waitForConfirms();
  await waitUntil(() => received.length === sentCount);
  assert.equal(received, [...Array(sentCount).keys()]);
}

test('high memory blocks publishers while consumers continue, and the alarm clears automatically', () =>
  withBroker(
    (broker) =>
      assertBlocksAndUnblocks(broker, 'low on memory', () => {
        const ballast = [Buffer.alloc(256 * MIB, 1)];
        return () => ballast.pop();
      }),
    { memoryLimit: process.memoryUsage.rss() + 192 * MIB },
  ));

test('under an alarm, work that frees memory continues, and blocked publishes start their time to live afterwards', () =>
  withBroker(
    async (broker) => {
      const inspector = await declareAndPublish(broker, 'jobs', ['job']);
      await inspector.assertQueue('results');
      const open = () => createRawClient(broker).open({ capabilities: ['connection.blocked'] });
      const [client, disconnecting] = [await open(), await open()];
      await disconnecting.receive('jobs', { noAck: false });
      for (const channel of [2, 3]) await client.call('channel.open', {}, channel);
      client.write(encodePublishStart({ key: 'results' }, 4, {}, 2));
      await client.call('tx.select', {}, 3);
      client.write(encodePublishStart({ key: 'results' }, 0, {}, 3));
      assert.is(await getMessageCount(client, 'results'), 0);

      const ballast = [Buffer.alloc(256 * MIB, 1)];
      await waitUntil(async () => (await broker.api('GET', 'nodes'))[0].mem_alarm);
      client.publish({ key: 'results' }, 'held', { expiration: '1000' });
      await client.expect('connection.blocked');
      client.sendFrame(FRAME.body, Buffer.from('rest'), 2);
      await client.call('tx.commit', {}, 3);
      await waitForReadyCount(inspector, 'results', 2);
      await inspector.purgeQueue('results');

      // More than the broker reads of a blocked connection, so that it cannot see the end of the stream.
      disconnecting.publish({ key: 'jobs' }, Buffer.alloc(2 * MIB));
      await disconnecting.expect('connection.blocked');
      await waitUntil(() => client.heartbeats >= 1 && disconnecting.heartbeats >= 1);
      disconnecting.destroy();
      await waitForReadyCount(inspector, 'jobs', 1);

      ballast.pop();
      assert.is((await client.next()).name, '10/61'); // connection.unblocked
      await client.call('basic.get', { queue: 'results' });
      assert.is(String((await client.readContent()).body), 'held');
    },
    { memoryLimit: process.memoryUsage.rss() + 192 * MIB },
  ));

skipUnless(
  canMountSmallDisk,
  'needs user namespaces',
  test,
)('low disk space blocks publishers until it is freed', () =>
  withSmallDisk(512, (disk) => {
    const ballast = join(disk, 'ballast');
    const fillDisk = () => {
      const { bavail, bsize } = statfsSync(disk);
      writeFileSync(ballast, Buffer.alloc(bavail * bsize - 300 * MIB));
      return () => rmSync(ballast);
    };
    const dataDir = join(disk, 'data');
    return withBroker((broker) => assertBlocksAndUnblocks(broker, 'low on disk', fillDisk), { dataDir });
  }),
);

test('only a client that announced the capability gets connection.blocked, and a shutdown reaches both', () =>
  withBroker(
    async (broker) => {
      const withoutCapability = await createRawClient(broker).open();
      const withCapability = await createRawClient(broker).open({ capabilities: ['connection.blocked'] });
      for (const client of [withoutCapability, withCapability]) client.publish({ key: 'jobs' }, 'job');
      assert.equal(await withCapability.expect('connection.blocked'), { reason: 'low on memory & disk' });
      await broker.running.close();
      for (const client of [withoutCapability, withCapability]) await client.expectClose('connection', 320, /shutdown/);
    },
    { memoryLimit: 1e6, diskFreeLimit: Number.MAX_SAFE_INTEGER },
  ));

test.run();
