import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { isTransferRetry, type TransferId } from '../../lib/message/annotations.ts';
import { createMessage, type Message } from '../../lib/message/message.ts';
import { MessageTransfer } from '../../lib/engines/transfers/message-transfer.ts';
import { IndexLoader } from '../../lib/engines/common/index-loader.ts';
import { ConfirmTracker } from '../../lib/broker/confirm-tracker.ts';
import { MAX_WORD_COUNT, TransferInbox } from '../../lib/engines/transfers/transfer-inbox.ts';
import type { Store } from '../../lib/storage/store.ts';
import { SimulatedStorage } from '../storage/support/simulated-storage.ts';
import { appendRecord, getLog, openStore } from '../storage/support/stores.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createSeededRandom } from '../support/random.ts';

async function withStore(use: (store: Store) => Promise<void> | void) {
  const store = await openStore(new SimulatedStorage(createSeededRandom()));
  await use(store);
  await store.close();
}

function createTransfer(store: Store, attempt: { id?: TransferId; isRetry?: boolean }): Message {
  const fields = { exchange: '', routingKey: '', properties: Buffer.alloc(2), body: Buffer.alloc(0) };
  return createMessage(store.arena, { ...fields, transfer: { kind: 'publish', ...attempt } });
}

function createInbox(store: Store) {
  const queueStore = store.getOrCreateQueue('destination');
  const retryFlags: boolean[] = [];
  const inbox = new TransferInbox(queueStore, {
    append: (message) => retryFlags.push(isTransferRetry(message)) > 0,
    wouldDiscard: () => false,
    shouldPersist: () => false,
  });
  const sendId = (sessionKey: number, index: number, minPendingIndex: number) => {
    const message = createTransfer(store, { id: { sessionKey, sessionTag: 1, index, minPendingIndex } });
    inbox.accept(message, new ConfirmTracker(false));
    message.slab.release();
  };
  return { inbox, retryFlags, sendId, getWordCount: () => queueStore.getOrCreateLog('transfers.in').attributes!.size };
}

test('a destination keeps the ids that may be repeated, and no others', () =>
  withStore((store) => {
    const { retryFlags, sendId, getWordCount } = createInbox(store);
    for (let index = 0; index < 10_000; index++) sendId(2 ** 51, index, Math.max(0, index - 100));
    for (let index = 9900; index < 10_000; index++) sendId(2 ** 51, index, 0);
    assert.is(retryFlags.length, 10_000);
    assert.ok(getWordCount() <= 6);
  }));

test('what ended sessions leave at a destination is bounded', () =>
  withStore((store) => {
    const { sendId, getWordCount } = createInbox(store);
    for (let session = 0; session < 3 * MAX_WORD_COUNT; session++) sendId(session * 2 ** 32, 0, 0);
    assert.ok(getWordCount() <= MAX_WORD_COUNT);
  }));

test('a new leader repeats a transfer under its id, and marks it as a retry', () =>
  withStore(async (store) => {
    const log = getLog(store, 'source');
    log.queue.durability = { isReplicated: true, onDurable: (done) => done(true) };
    const { inbox, retryFlags } = createInbox(store);
    const entries = ['stored', 'lost'].map((body) => appendRecord(store, [log], body, false)[0]);
    const createRequest = (entry, publish) => ({
      log,
      entry,
      cause: 'release' as const,
      route: (_stored, attempt) => ({ message: createTransfer(store, attempt), targets: [{ publish }] }),
      removeSource: () => log.settle(entry),
    });
    const oldLeader = new MessageTransfer(store, log.queue, () => {});
    oldLeader.add(
      createRequest(entries[0], (message, tracker) => (inbox.accept(message, tracker), tracker.addPending())),
    );
    oldLeader.add(createRequest(entries[1], (_message, tracker) => tracker.addPending()));
    await waitUntil(() => retryFlags.length === 1);
    oldLeader.stop();

    const newLeader = new MessageTransfer(store, log.queue, () => {});
    for (const entry of entries) newLeader.addInherited(createRequest(entry, inbox.accept.bind(inbox)));
    await waitUntil(() => log.count === 0);
    assert.equal(retryFlags, [false, true]);
  }));

test('a message that must be kept stays in its source if its target is deleted meanwhile', () =>
  withStore((store) => {
    const log = getLog(store, 'source');
    const [entry] = appendRecord(store, [log], 'kept', false);
    const trackers: ConfirmTracker[] = [];
    const outcomes: string[] = [];
    const target = {
      isDeleted: false,
      publish: (_message, tracker) => (tracker.addPending(), void trackers.push(tracker)),
    };
    new MessageTransfer(store, log.queue, () => {}).add({
      log,
      entry,
      cause: 'move',
      route: (_stored, attempt) => ({ message: createTransfer(store, attempt), targets: [target] }),
      removeSource: () => outcomes.push('removed'),
      onUnroutable: () => outcomes.push('kept'),
      onNack: () => outcomes.push('kept'),
    });
    target.isDeleted = true;
    trackers[0].completePending();
    assert.equal(outcomes, ['kept']);
  }));

test('a publish that waits for an index is in doubt if the engine stops meanwhile', () =>
  withStore(async (store) => {
    const log = getLog(store, 'ids');
    appendRecord(store, [log], 'id', false);
    const stoppedEngine = { publish: (_message, tracker: ConfirmTracker) => tracker.nack() };
    const loader = new IndexLoader(log, stoppedEngine, () => {});
    const [message, tracker] = [createTransfer(store, {}), new ConfirmTracker(true)];
    assert.ok(loader.bufferIfLoading(message, tracker));
    message.slab.release();
    loader.stop();
    assert.equal([await tracker.waitUntilDurable(), tracker.isInDoubt], [false, true]);
  }));

test.run();
