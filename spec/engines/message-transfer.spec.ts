import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { MessageTransfer } from '../../lib/engines/transfers/message-transfer.ts';
import type { ConfirmTracker } from '../../lib/broker/confirm-tracker.ts';
import { SimulatedStorage } from '../storage/support/simulated-storage.ts';
import { appendRecord, getLog, openStore } from '../storage/support/stores.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createSeededRandom } from '../support/random.ts';

test('a nacked dead letter is retried by the current bindings, skipping queues that accepted it', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    const getMessageCount = async (queue: string) => (await channel.checkQueue(queue)).messageCount;
    await channel.assertQueue('full', { maxLength: 0, overflow: 'reject-publish' });
    for (const queue of ['control', 'spare']) await channel.assertQueue(queue);
    for (const queue of ['full', 'control']) await channel.bindQueue(queue, 'amq.fanout', '');
    await channel.assertQueue('source', { messageTtl: 0, deadLetterExchange: 'amq.fanout' });
    channel.sendToQueue('source', Buffer.from('a'));
    await waitUntil(() => getMessageCount('control'));

    await channel.bindQueue('spare', 'amq.fanout', '');
    await channel.unbindQueue('full', 'amq.fanout', '');
    await waitUntil(async () => (await broker.api('GET', 'queues/%2F/source')).messages === 0);
    assert.equal([await getMessageCount('spare'), await getMessageCount('control')], [1, 1]);
  }));

test('large messages stay in their log while a target on another node has not confirmed earlier ones', async () => {
  const store = await openStore(new SimulatedStorage(createSeededRandom()), {
    limits: { residentBytes: 1 << 30, journalBytes: 1 << 30 },
  });
  const log = getLog(store, 'source');
  const transfer = new MessageTransfer(store, log.queue, () => {});
  const pendingTrackers: ConfirmTracker[] = [];
  const remoteTarget = {
    publish: (_message, tracker: ConfirmTracker) => (tracker.addPending(), void pendingTrackers.push(tracker)),
  };
  for (let count = 0; count < 48; count++) {
    const [entry] = appendRecord(store, [log], 'x'.repeat(1 << 20), false);
    const address = (stored) => ({ message: store.arena.copy(stored), targets: [remoteTarget] });
    transfer.add({ log, entry, cause: 'release', route: address, removeSource: () => log.settle(entry) });
  }
  await yieldToEventLoop();
  assert.equal([pendingTrackers.length, transfer.isFull], [16, true]);
  for (const tracker of pendingTrackers) tracker.completePending();
  assert.is(log.count, 0);
  await store.close();
});

test.run();
