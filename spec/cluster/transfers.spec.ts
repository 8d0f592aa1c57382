import type { Message } from 'amqplib';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createNumberedBodies, runJob, startJob, waitForJob } from '../engines/support/jobs.ts';
import { Cluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import {
  getBodies,
  declareWithDeadLetters,
  declareAndPublish,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../support/messages.ts';
import { pinReplicas, transferLeadership } from './support/placement.ts';

let cluster: Cluster;
test.before(async () => void (cluster = await Cluster.start()));
test.after(() => cluster.dispose());

/** Clients use n0, which no test stops. */
const getClientNode = () => cluster.node('n0');

let promotionCount = 0;

/** Promotes each queue in turn on the next node, for as long as `work` runs. */
async function runWithPromotions<Result>(queues: string[], work: Promise<Result>): Promise<Result> {
  let isRunning = true;
  const result = work.finally(() => (isRunning = false));
  result.catch(() => {});
  for (let round = 0; isRunning || round < queues.length; round++) {
    const queue = queues[round % queues.length];
    const node = `n${promotionCount++ % 3}`;
    // The promotion of a briefly lagging replica is rejected, and the next round retries.
    await getClientNode()
      .api('POST', `cluster/queues/%2F/${queue}/promote`, { node })
      .catch(() => {});
  }
  return result;
}

function waitUntilEmpty(queue: string) {
  return waitUntil(async () => (await getClientNode().api('GET', `queues/%2F/${queue}`)).messages === 0, 60_000);
}

function assertEachOnce(messages: Message[], expected: string[]) {
  assert.is(getBodies(messages).sort().join(), expected.toSorted().join());
}

test('a move is exact while both of its queues change leaders', async () => {
  const expected = createNumberedBodies(10_000);
  const channel = await declareAndPublish(getClientNode(), 'from', expected);
  await channel.assertQueue('to');
  await cluster.waitUntilHealthy();
  const job = await runWithPromotions(['from', 'to'], runJob(getClientNode(), 'from', 'move', { destination: 'to' }));
  assert.equal([job.state, job.done, job.skipped], ['done', expected.length, 0]);
  assert.is(getBodies(await drainQueue(channel, 'to', expected.length)).join(), expected.join());
  await waitUntilEmpty('from');
});

test('a delete and a partly skipped move count exactly while their queue changes leaders', async () => {
  const channel = await declareAndPublish(getClientNode(), 'counted', createNumberedBodies(4000));
  await channel.assertQueue('small', { maxLength: 1200 });
  await cluster.waitUntilHealthy();
  const move = await runWithPromotions(
    ['counted'],
    runJob(getClientNode(), 'counted', 'move', { destination: 'small' }),
  );
  assert.equal([move.done, move.skipped], [1200, 2800]);
  await waitForReadyCount(channel, 'counted', 2800);
  const deletion = await runWithPromotions(['counted'], runJob(getClientNode(), 'counted', 'delete'));
  assert.equal([deletion.done, deletion.skipped], [2800, 0]);
});

test('dead letters, retries, and delayed and prepared messages arrive once across kills and promotions', async () => {
  const expected = createNumberedBodies(2000);
  const channel = await getClientNode().openConfirmChannel();
  await declareWithDeadLetters(channel, 'expiring', {});
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  for (const queue of ['due', 'committed']) await channel.assertQueue(queue);
  await channel.bindQueue('due', 'later', '');
  await channel.assertQueue('retried', { arguments: { 'x-delayed-retry-min': 1200 } });
  const sources = ['amq.delayed.later', 'amq.prepared', 'expiring', 'retried'];
  await transferLeadership(cluster, 'n1', [...sources, 'committed']);
  await transferLeadership(cluster, 'n2', ['expiring.dead', 'due']);
  await publishMessages(channel, 'retried', expected);
  await publishMessages(channel, 'committed', expected, { headers: { 'x-prepare-id': 'all' } });
  const consumer = await getClientNode().openChannel();
  await (
    await subscribe(consumer, 'retried')
  )(expected.length);
  for (const [index, body] of expected.entries()) {
    // Spread over two seconds, so that transfers are in flight at the kill and at the promotions.
    channel.sendToQueue('expiring', Buffer.from(body), { persistent: true, expiration: 300 + index });
    channel.publish('later', '', Buffer.from(body), { persistent: true, headers: { 'x-delay': 300 + index } });
  }
  await channel.waitForConfirms();
  await consumer.close();
  await waitUntil(async () => (await channel.checkQueue('due')).messageCount > 0);
  await publishMessages(channel, ['amq.prepared', 'commit'], [''], { headers: { 'x-prepare-id': 'all' } });
  await cluster.node('n1').crashAndRestart();
  await runWithPromotions([...sources, 'expiring.dead', 'due'], Promise.resolve());
  await waitUntilEmpty('expiring');
  await waitUntil(async () => (await getClientNode().api('GET', 'exchanges/%2F/later/delayed')).items.length === 0);
  for (const queue of ['expiring.dead', 'due', 'committed', 'retried']) {
    assertEachOnce(await drainQueue(channel, queue, expected.length), expected);
  }
});

test('the next leader finishes the batch of a job whose node was killed', async () => {
  const expected = createNumberedBodies(5000);
  const channel = await declareAndPublish(getClientNode(), 'orphaned', expected);
  await channel.assertQueue('orphaned.to');
  await transferLeadership(cluster, 'n1', ['orphaned']);
  await transferLeadership(cluster, 'n2', ['orphaned.to']);
  await startJob(cluster.node('n1'), 'orphaned', 'move', { destination: 'orphaned.to' });
  await waitUntil(async () => (await channel.checkQueue('orphaned.to')).messageCount > 0);
  await cluster.node('n1').crashAndRestart();
  await runJob(getClientNode(), 'orphaned', 'move', { destination: 'orphaned.to' });
  await waitUntilEmpty('orphaned');
  assertEachOnce(await drainQueue(channel, 'orphaned.to', expected.length), expected);
});

test('a move waits for a destination that crashes, and repeats nothing', async () => {
  const expected = createNumberedBodies(5000);
  await pinReplicas(cluster, 'single', ['n2']);
  const channel = await declareAndPublish(getClientNode(), 'waiting', expected);
  await channel.assertQueue('single');
  await transferLeadership(cluster, 'n0', ['waiting']);
  const started = await startJob(getClientNode(), 'waiting', 'move', { destination: 'single' });
  await waitUntil(async () => (await channel.checkQueue('single')).messageCount > 0);
  await cluster.node('n2').crashAndRestart();
  assert.is((await waitForJob(getClientNode(), started)).done, expected.length);
  assert.is(getBodies(await drainQueue(channel, 'single', expected.length)).join(), expected.join());
});

test.run();
