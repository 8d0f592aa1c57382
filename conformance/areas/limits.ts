import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';

export const area = new Suite('limits');

const OVERFLOWS = [
  { overflow: undefined, acks: [true, true, true], kept: ['b', 'c'], deadLetters: ['a'] },
  { overflow: 'drop-head', acks: [true, true, true], kept: ['b', 'c'], deadLetters: ['a'] },
  { overflow: 'reject-publish', acks: [true, true, false], kept: ['a', 'b'], deadLetters: [] },
  { overflow: 'reject-publish-dlx', acks: [true, true, false], kept: ['a', 'b'], deadLetters: ['c'] },
];

for (const limit of ['x-max-length', 'x-max-length-bytes']) {
  for (const { overflow, acks, kept, deadLetters } of OVERFLOWS) {
    area.addCase(
      `${limit} with ${overflow ?? 'no x-overflow'} keeps ${kept.join(' and ')} of a, b and c`,
      async (t) => {
        const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ [limit]: 2, 'x-overflow': overflow });
        assert.deepEqual(await t.publishToQueue(queue, ['a', 'b', 'c']), acks);
        for (const { properties } of await t.assertQueueContents(deadLetterQueue, deadLetters)) {
          assert.equal(properties.headers?.['x-first-death-reason'], 'maxlen');
        }
        await t.assertQueueContents(queue, kept);
      },
    );
  }

  area.addCase(`${limit} counts ready messages only, and a requeue that overfills drops the head`, async (t) => {
    const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ [limit]: 2 });
    await t.publishToQueue(queue, ['a']);
    const channel = await t.openChannel();
    const unacked = await t.waitForMessage(channel, queue);
    await t.publishToQueue(queue, ['b', 'c']);
    await t.assertQueueContents(deadLetterQueue, []);
    channel.nack(unacked);
    await t.assertQueueContents(deadLetterQueue, ['a']);
    await t.assertQueueContents(queue, ['b', 'c']);
  });
}

area.addCase('x-max-length-bytes drops as many messages as it takes', async (t) => {
  await t.assertQueueContents(
    await t.declareQueueWithMessages(['aa', 'bb', 'c', 'dddd'], { 'x-max-length-bytes': 5 }),
    ['c', 'dddd'],
  );
});

area.addCase('x-max-length 0 keeps nothing, but delivers to a waiting consumer', async (t) => {
  const queue = await t.declareQueueWithMessages(['dropped'], { 'x-max-length': 0 });
  const consumer = await t.consume(queue);
  await t.publishToQueue(queue, ['delivered']);
  await consumer.expectBodies('delivered');
});

area.addCase('in a priority queue the head that is dropped has the highest priority', async (t) => {
  const queue = await t.declareQueue({ 'x-max-length': 2, 'x-max-priority': 5 });
  for (const priority of [1, 5, 3]) await t.publishToQueue(queue, [`${priority}`], { priority });
  await t.assertQueueContents(queue, ['3', '1']);
});
