import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { Log } from '../../../lib/storage/log/log.ts';
import { createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { appendRecord, getLog, openStore, waitUntilDurable, readBodies } from '../support/stores.ts';

const OPTIONS = { limits: {}, onCorruption() {} };
const SMALL = Array<string>(10).fill('small');
const LARGE = 'large'.repeat(200);

/** Each group of bodies becomes an extent. */
async function createStoreWithExtents(...groups: string[][]) {
  const storage = new SimulatedStorage(createSeededRandom());
  const store = await openStore(storage, OPTIONS);
  const log = getLog(store, 'jobs');
  for (const bodies of groups) {
    for (const body of bodies) appendRecord(store, [log], body);
    await store.checkpoint();
  }
  assert.is(log.extents.length, groups.length);
  return { storage, store, log };
}

function corruptLargeRecord(storage: SimulatedStorage, log: Log) {
  const { name } = log.extents[0].file;
  const bytes = Buffer.from(storage.getContents(name));
  bytes[bytes.indexOf(LARGE)] ^= 1;
  storage.overwriteFile(name, bytes);
}

const computeActualBodyBytes = async (log: Log) => (await readBodies(log)).join('').length;

test('a large record that is removed unread does not stay in bodyBytes', async () => {
  const { store, log } = await createStoreWithExtents([LARGE, ...SMALL], SMALL);
  log.settleRange(0, 1);
  assert.ok(log.bodyBytes <= (await computeActualBodyBytes(log)), `the sum is ${log.bodyBytes}`);
  assert.ok(log.bodyBytes >= SMALL.join('').length, 'the other extent still counts');
  await store.close();
});

test('a large record removed unread after its adjacent records of known size does not stay in bodyBytes', async () => {
  const { store, log } = await createStoreWithExtents([...SMALL, LARGE], SMALL);
  log.settleRange(0, SMALL.length, SMALL.join('').length);
  log.settleRange(SMALL.length, SMALL.length + 1);
  assert.ok(log.bodyBytes <= (await computeActualBodyBytes(log)), `the sum is ${log.bodyBytes}`);
  await store.close();
});

test('a corrupt record decreases bodyBytes by its own size', async () => {
  const { storage, store, log } = await createStoreWithExtents([...SMALL, LARGE, ...SMALL]);
  corruptLargeRecord(storage, log);
  assert.equal(await readBodies(log), [...SMALL, ...SMALL]);
  assert.is(log.bodyBytes, await computeActualBodyBytes(log));
  await store.close();
});

test('corrupt records stay out of bodyBytes after a crash', async () => {
  const { storage, store, log } = await createStoreWithExtents([LARGE], SMALL);
  corruptLargeRecord(storage, log);
  assert.equal(await readBodies(log), SMALL);
  await store.runCompaction();
  await waitUntilDurable(store);
  const restarted = await openStore(storage.simulateKill(), OPTIONS);
  const recovered = getLog(restarted, 'jobs');
  assert.equal([recovered.count, recovered.bodyBytes], [SMALL.length, SMALL.join('').length]);
  await Promise.all([store.close(), restarted.close()]);
});

test.run();
