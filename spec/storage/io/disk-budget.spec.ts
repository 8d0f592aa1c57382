import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { appendRecord, getLog, openStore, readBodies } from '../support/stores.ts';

const MIB = 2 ** 20;

async function openStoreWithFreeSpace(freeMib: number) {
  const storage = new SimulatedStorage(createSeededRandom());
  storage.disk.getFreeBytes = () => freeMib * MIB - storage.bytes;
  return openStore(storage, { diskFreeLimit: 40 * MIB, limits: {} });
}

test('records count against the budget before they are written, and no longer once they are settled', async () => {
  const store = await openStoreWithFreeSpace(45);
  const { diskBudget } = store;
  const log = getLog(store, 'jobs');
  const getState = () => [diskBudget.isLow, store.isCongested, store.writeBackpressure.isCongested];
  assert.equal(getState(), [false, false, false]);
  appendRecord(store, [log], 'x'.repeat(10 * MIB), false);
  assert.equal(getState(), [true, false, false]);
  appendRecord(store, [log], 'x'.repeat(20 * MIB), false);
  assert.equal(getState(), [true, true, false]);
  const uncongested = store.waitUntilUncongested();
  log.settleRange(0, Infinity);
  await Promise.all([uncongested, store.checkpoint()]);
  assert.equal(getState(), [false, false, false]);
  await store.close();
});

test('reservations limit each other, and raise no alarm', async () => {
  const store = await openStoreWithFreeSpace(100);
  const { diskBudget } = store;
  assert.equal([diskBudget.tryReserve(70 * MIB), diskBudget.tryReserve(20 * MIB)], [true, false]);
  assert.not.ok(diskBudget.isLow);
  const changed = new Promise<void>((resolve) => diskBudget.onNextChange(resolve));
  diskBudget.release(70 * MIB);
  await changed;
  assert.ok(diskBudget.tryReserve(20 * MIB));
  await store.close();
});

test('a large record is read only once there is memory for it, and blocks no other read', async () => {
  const store = await openStoreWithFreeSpace(1000);
  const [large, small] = [getLog(store, 'large'), getLog(store, 'small')];
  appendRecord(store, [large], 'x'.repeat(5 * MIB));
  appendRecord(store, [small], 'small');
  await store.checkpoint();
  store.claimHeadroom = () => false;
  let isRead = false;
  const reading = readBodies(large).finally(() => (isRead = true));
  assert.equal(await readBodies(small), ['small']);
  for (let iteration = 0; iteration < 50; iteration++) await yieldToEventLoop();
  assert.not.ok(isRead);
  store.claimHeadroom = () => true;
  assert.is((await reading)[0].length, 5 * MIB);
  await store.close();
});

test.run();
