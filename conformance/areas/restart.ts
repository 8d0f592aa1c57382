import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';

export const area = new Suite('restart', { isSerial: true });

area.addCase('a shutdown closes clients with 320, and only durable and persistent objects are recovered', async (t) => {
  const restart = t.requireRestart();
  const [exchange, transientExchange] = [
    await t.declareExchange('fanout'),
    await t.declareExchange('fanout', { durable: false }),
  ];
  const [queue, transientQueue] = [await t.declareBoundQueue(exchange), await t.declareQueue({}, { durable: false })];
  const quorum = await t.declareQueueWithMessages(['not persistent'], { 'x-queue-type': 'quorum' });
  await t.publishToQueue(queue, ['acked', 'unacked', 'ready'], { persistent: true });
  await t.publishToQueue(queue, ['not persistent']);
  const client = await t.openRawClient();
  await client.call('basic.qos', { count: 1 });
  await client.receive(queue, { noAck: false });
  client.send('basic.ack', { deliveryTag: 1 });
  await client.expect('basic.deliver');
  await client.readContent();

  await restart();

  await client.expectClose('connection', 320, "broker forced connection closure with reason 'shutdown'");
  // A mirrored queue stores every message, and a cluster keeps its exchanges in etcd.
  const [unacked] = await t.assertQueueContents(queue, [
    'unacked',
    'ready',
    ...(t.isLeveretCluster ? ['not persistent'] : []),
  ]);
  assert.equal(unacked.fields.redelivered, true);
  await t.assertQueueContents(quorum, ['not persistent']);
  assert.equal(await t.isRouted(exchange, ''), true);
  assert.equal(await t.exists('queue', transientQueue), false);
  assert.equal(
    await t.exists('exchange', transientExchange),
    t.differs('transient-exchanges', { leveret: t.isLeveretCluster, rabbit4: true }),
  );
});
