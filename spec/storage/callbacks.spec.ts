import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { getErrorMessage } from '../../lib/support/errors.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createSeededRandom } from '../support/random.ts';
import { SimulatedStorage } from './support/simulated-storage.ts';
import { appendRecord, getLog, openStore, waitUntilDurable, readBodies } from './support/stores.ts';

async function createFixture() {
  const storage = new SimulatedStorage(createSeededRandom());
  const errors: string[] = [];
  const store = await openStore(storage, { onCallbackError: (error) => errors.push(getErrorMessage(error)) });
  return { storage, errors, store, log: getLog(store, 'jobs') };
}

const createThrowingCallback = (message: string) => () => {
  throw new Error(message);
};

for (const hasPendingValue of [false, true]) {
  test(`an exception from onDurable skips no other waiter${hasPendingValue ? ', behind a catalog write' : ''}`, async () => {
    const { storage, errors, store, log } = await createFixture();
    if (hasPendingValue) void store.writeMetadata([['key', 1]]);
    appendRecord(store, [log], 'first');
    store.onDurable(createThrowingCallback('confirm'));
    assert.ok(await waitUntilDurable(store));
    appendRecord(store, [log], 'second');
    assert.ok(await waitUntilDurable(store));
    assert.equal(errors, ['confirm']);
    await using stack = new AsyncDisposableStack();
    const reopened = stack.adopt(await openStore(storage.simulatePowerLoss()), (openedStore) => openedStore.close());
    assert.equal(await readBodies(getLog(reopened, 'jobs')), ['first', 'second']);
    await store.close();
  });
}

test('an exception from onUncongested skips no other waiter', async () => {
  const { errors, store, log } = await createFixture();
  while (!store.isCongested) appendRecord(store, [log], 'x'.repeat(500));
  store.onUncongested(createThrowingCallback('resume'));
  await store.waitUntilUncongested();
  assert.equal(errors, ['resume']);
  await store.close();
});

test("an exception from a read callback goes to its queue's fault handler, or else to the store's", async () => {
  const { errors, store, log } = await createFixture();
  const unguardedLog = getLog(store, 'other');
  appendRecord(store, [log, unguardedLog], 'stored');
  await store.checkpoint();
  const faults: string[] = [];
  log.queue.faultHandler = { fail: (error) => faults.push(getErrorMessage(error)) };
  log.read(0, createThrowingCallback('guarded'));
  unguardedLog.read(0, createThrowingCallback('unguarded'));
  assert.equal(await readBodies(log), ['stored']);
  await waitUntil(() => errors.length > 0);
  assert.equal([faults, errors], [['guarded'], ['unguarded']]);
  await store.close();
});

test.run();
