import { crc32 } from 'node:zlib';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import {
  declareWithDeadLetters,
  declareAndPublish,
  getHeaderValue,
  publishMessages,
  drainQueue,
  waitForReadyCount,
} from '../support/messages.ts';

test("a queue that deletes what it delivers rejects a stream's consumer arguments", () =>
  withBroker(async (broker) => {
    const streamArguments = { 'x-stream-offset': 'first', 'x-stream-filter': 'red', 'x-stream-match-unfiltered': true };
    for (const type of ['classic', 'quorum']) {
      const channel = await declareAndPublish(broker, type, ['kept'], { arguments: { 'x-queue-type': type } });
      for (const [name, value] of Object.entries(streamArguments)) {
        const consuming = (await broker.openChannel()).consume(type, () => {}, {
          noAck: true,
          arguments: { [name]: value },
        });
        assert.match((await expectRejection(consuming)).message, new RegExp(`406.*invalid arg '${name}'`));
      }
      await waitForReadyCount(channel, type, 1);
    }
  }));

test('a group name must be UTF-8', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'events', [], { arguments: { 'x-queue-type': 'stream' } });
    const consuming = channel.consume('events', () => {}, { arguments: { 'x-group': Buffer.from([0xe9]) } });
    assert.match((await expectRejection(consuming)).message, /406.*invalid arg 'x-group'.*UTF-8/);
  }));

test("a partition key's bytes choose its partition, whether or not they are UTF-8", () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'jobs', [], { arguments: { 'x-partitions': 7 } });
    const keys = [
      Buffer.from('key'),
      Buffer.from('clé'),
      ...[0x80, 0xc3, 0xe9, 0xff].map((byte) => Buffer.from([byte])),
    ];
    for (const key of keys)
      await publishMessages(channel, 'jobs', [key.toString('hex')], { headers: { 'x-partition-key': key } });
    for (const message of await drainQueue(channel, 'jobs', keys.length)) {
      assert.is(getHeaderValue(message, 'x-partition'), crc32(Buffer.from(message.content.toString(), 'hex')) % 7);
    }
  }));

test("a field named __proto__ in a client's x-death does not fail the queue", () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    await declareWithDeadLetters(channel, 'offers', { 'x-message-ttl': 0 });
    const death = { queue: 'offers', reason: 'expired', count: 4, ['__proto__']: { a: 1 } };
    await publishMessages(channel, 'offers', ['offer'], { headers: { 'x-death': [death] } });
    const [letter] = await drainQueue(channel, 'offers.dead', 1);
    assert.is(getHeaderValue(letter, 'x-death')[0].count, 5);
  }));

test('x-quorum-target-group-size overrides the initial size, and the larger of it and the policy applies', () =>
  withCluster(
    async (cluster) => {
      const [node] = cluster.nodes;
      const waitForReplicaCount = (count: number) =>
        waitUntil(async () => (await cluster.describe('orders')).mirrors.length + 1 === count);
      const sizes = { 'x-quorum-initial-group-size': 2, 'x-quorum-target-group-size': 1 };
      await declareAndPublish(node, 'orders', ['order'], { arguments: { 'x-queue-type': 'quorum', ...sizes } });
      assert.ok(await waitForReplicaCount(1));
      await node.api('PUT', 'policies/%2F/pair', { pattern: '^orders$', definition: { 'target-group-size': 2 } });
      assert.ok(await waitForReplicaCount(2));
    },
    { size: 2 },
  ));

test.run();
