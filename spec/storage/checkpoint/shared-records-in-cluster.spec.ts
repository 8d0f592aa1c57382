import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { MESSAGES_DIRECTORY } from '../../../lib/storage/format.ts';
import { withCluster } from '../../support/cluster.ts';
import { createNumberedBody, drainNumbered, createRange } from '../support/numbered.ts';

const [QUEUE_COUNT, MESSAGE_COUNT, BODY_BYTES] = [12, 60, 50_000];

function getUsedBytes(directory: string) {
  return readdirSync(directory).reduce((sum, name) => sum + statSync(join(directory, name)).blocks * 512, 0);
}

test('each node stores a body once for all replicas that hold it, and every queue has it after a leader is killed', () =>
  withCluster(async (cluster) => {
    const queues = createRange(QUEUE_COUNT).map((index) => `q${index}`);
    const isRouted = (queueIndex: number, key: number) => (queueIndex + key) % 3 > 0;
    for (const [index, queue] of queues.entries()) {
      const channel = await cluster.nodes[index % 3].openChannel();
      await channel.assertQueue(queue);
      for (const key of createRange(3)) if (isRouted(index, key)) await channel.bindQueue(queue, 'amq.topic', `${key}`);
    }
    await cluster.waitUntilHealthy();
    const publisher = await cluster.nodes[0].openConfirmChannel();
    for (const number of createRange(MESSAGE_COUNT)) {
      const options = { persistent: true, messageId: `${number}`, headers: { bytes: BODY_BYTES } };
      publisher.publish('amq.topic', `${number % 3}`, createNumberedBody(number, BODY_BYTES), options);
    }
    await publisher.waitForConfirms();
    for (const { dataDir } of cluster.nodes) {
      const usedBytes = getUsedBytes(join(dataDir, MESSAGES_DIRECTORY));
      assert.ok(usedBytes < 2 * MESSAGE_COUNT * BODY_BYTES, `${usedBytes} bytes in ${dataDir}`);
    }
    await cluster.nodes[0].kill();
    for (const [index, queue] of queues.entries()) {
      const expected = createRange(MESSAGE_COUNT).filter((number) => isRouted(index, number % 3));
      assert.equal(await drainNumbered(cluster.nodes[1], queue), expected);
    }
  }));

test.run();
