import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import type { TestContext } from '../harness/test-context.ts';
import type { RawClient } from '../harness/raw-client.ts';

export const area = new Suite('transactions');

async function openTransactionalClient(t: TestContext): Promise<RawClient> {
  const client = await t.openRawClient();
  await client.call('tx.select');
  return client;
}

async function getUnacked(client: RawClient, queue: string): Promise<number> {
  const { deliveryTag } = await client.call('basic.get', { queue });
  await client.readContent();
  return deliveryTag as number;
}

area.addCase('publishes wait for the commit, and a rollback drops them', async (t) => {
  const queue = await t.declareQueue();
  const client = await openTransactionalClient(t);
  client.publish({ key: queue }, 'dropped');
  await client.call('tx.rollback');
  client.publish({ key: queue }, 'committed');
  assert.equal((await client.call('queue.declare', { queue, passive: true })).messages, 0);
  await client.call('tx.commit');
  await t.assertQueueContents(queue, ['committed']);
});

area.addCase('acks wait for the commit', async (t) => {
  const queue = await t.declareQueueWithMessages(['committed', 'uncommitted']);
  const client = await openTransactionalClient(t);
  client.send('basic.ack', { deliveryTag: await getUnacked(client, queue) });
  await client.call('tx.commit');
  client.send('basic.ack', { deliveryTag: await getUnacked(client, queue) });
  await client.call('channel.close', { code: 200 });
  await t.assertQueueContents(queue, ['uncommitted']);
});

area.addCase('a reject waits for the commit', async (t) => {
  const queue = await t.declareQueueWithMessages(['body']);
  const client = await openTransactionalClient(t);
  client.send('basic.reject', { deliveryTag: await getUnacked(client, queue), requeue: true });
  assert.equal((await client.call('queue.declare', { queue, passive: true })).messages, 0);
  await client.call('tx.commit');
  await t.assertQueueContents(queue, ['body']);
});

area.addCase('a rollback leaves acked messages unacked, not requeued', async (t) => {
  const queue = await t.declareQueueWithMessages(['body']);
  const client = await openTransactionalClient(t);
  const deliveryTag = await getUnacked(client, queue);
  client.send('basic.ack', { deliveryTag });
  await client.call('tx.rollback');
  await t.assertQueueContents(queue, []);
  client.send('basic.ack', { deliveryTag });
  await client.call('tx.commit');
});

area.addCase('returns arrive at the commit, ahead of commit-ok', async (t) => {
  const client = await openTransactionalClient(t);
  client.publish({ key: t.createName(), mandatory: true }, 'body');
  await client.call('basic.qos');
  client.send('tx.commit');
  await client.expect('basic.return');
  await client.readContent();
  await client.expect('tx.commit-ok');
});

area.addCase('a commit that a full queue rejects is a 406', async (t) => {
  const queue = await t.declareQueueWithMessages(['full'], { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  const client = await openTransactionalClient(t);
  client.publish({ key: queue }, 'refused');
  client.send('tx.commit');
  await client.expectClose('channel', 406, 'partial tx completion', 'tx.commit');
});

for (const method of ['tx.commit', 'tx.rollback'] as const) {
  area.addCase(`${method} without tx.select is a 406`, async (t) => {
    const client = await t.openRawClient();
    client.send(method);
    await client.expectClose('channel', 406, 'channel is not transactional', method);
  });
}

for (const [from, to] of [
  ['tx', 'confirm'],
  ['confirm', 'tx'],
] as const) {
  area.addCase(`a channel cannot switch from ${from} to ${to} mode`, async (t) => {
    const client = await t.openRawClient();
    await client.call(`${from}.select`);
    client.send(`${to}.select`);
    await client.expectClose('channel', 406, `cannot switch from ${from} to ${to} mode`, `${to}.select`);
  });
}
