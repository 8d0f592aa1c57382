import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { StoreLimits } from '../../../lib/storage/limits.ts';
import { readRecordIndex } from '../../../lib/storage/extents/record-index.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage, createSystemError } from '../support/simulated-storage.ts';
import { appendRecord, getLog, openStore, readBodies } from '../support/stores.ts';

/** Eight extents of each queue are more than one round of compaction takes. */
const QUEUE_COUNT = 300;
const MERGED_FILE_COUNT = 8;
const SMALL_EXTENT_BYTES = 8192;
const LIMITS: Partial<StoreLimits> = { journalGrowthBytes: 1024, smallExtentBytes: SMALL_EXTENT_BYTES };
const AUDIT = 'audit';

/** Before each checkpoint every queue gets two messages that are not adjacent, and an audit queue gets them all. */
async function createBacklog(unrelatedBytes = 4 << 20) {
  const storage = new SimulatedStorage(createSeededRandom());
  const store = await openStore(storage, { limits: LIMITS });
  const names = Array.from({ length: QUEUE_COUNT }, (_, index) => `q${index}`);
  const expected = new Map([...names, AUDIT].map((name): [string, string[]] => [name, []]));
  let messageCount = 0;
  const getLogs = (queueNames: string[]) => queueNames.map((name) => getLog(store, name));

  async function publishAndCheckpoint() {
    for (const name of [...names, ...names]) {
      const body = `${messageCount++}.`.padEnd(600, '#');
      appendRecord(store, getLogs([name, AUDIT]), body);
      for (const target of [name, AUDIT]) expected.get(target)!.push(body);
    }
    await store.checkpoint();
  }

  async function verifyAfterRestart() {
    await store.close();
    const reopened = await openStore(storage, { limits: LIMITS });
    const actual = await Promise.all(expected.keys().map((name) => readBodies(getLog(reopened, name))));
    assert.ok(actual.join() === [...expected.values()].join(), 'the queues differ after a restart');
    await reopened.close();
  }

  appendRecord(store, [getLog(store, 'unrelated')], 'x'.repeat(unrelatedBytes));
  await store.checkpoint();
  for (let count = 1; count < MERGED_FILE_COUNT; count++) await publishAndCheckpoint();
  return { storage, store, logs: getLogs(names), publishAndCheckpoint, verifyAfterRestart };
}

test('many small shared extents are merged although their files are large', async () => {
  const { store, logs, publishAndCheckpoint, verifyAfterRestart } = await createBacklog();
  assert.ok(logs[0].extents[0].file.bytes > 32 * SMALL_EXTENT_BYTES);
  await publishAndCheckpoint();
  await store.runCompaction();
  assert.is(Math.max(...logs.map(({ extents }) => extents.length)), 1);
  const auditExtents = getLog(store, AUDIT).extents;
  assert.not.ok(
    auditExtents.some(({ indexLocation }) => indexLocation),
    'the records of the largest queue are scattered',
  );
  await verifyAfterRestart();
});

test('large files are not merged while that would double the disk space in use', async () => {
  const { store, logs, publishAndCheckpoint } = await createBacklog(1 << 20);
  await publishAndCheckpoint();
  await store.runCompaction();
  assert.is(logs[0].extents.length, MERGED_FILE_COUNT);
  await store.close();
});

test('compaction confuses no records when it cannot read record indexes again', async () => {
  const { storage, store, logs, publishAndCheckpoint, verifyAfterRestart } = await createBacklog();
  const read = storage.disk.read.bind(storage.disk);
  const indexKeysByRecordKey = new Map<string, string>();
  for (const { file, indexLocation } of logs.flatMap(({ extents }) => extents)) {
    const { positions } = (await readRecordIndex(storage.disk, file.name, indexLocation!))!;
    indexKeysByRecordKey.set(`${file.name} ${positions[1]}`, `${file.name} ${indexLocation!.position}`);
  }
  // An index becomes unreadable once the last record that it lists has been read alone.
  const unreadableKeys = new Set<string | undefined>();
  storage.disk.read = async (name, position, target) => {
    const key = `${name} ${position}`;
    if (unreadableKeys.has(key)) throw createSystemError('EIO');
    if (target.length < SMALL_EXTENT_BYTES) unreadableKeys.add(indexKeysByRecordKey.get(key));
    return read(name, position, target);
  };
  await publishAndCheckpoint();
  await store.runCompaction();
  assert.is(logs[0].extents.length, 1);
  storage.disk.read = read;
  await verifyAfterRestart();
});

test('a pass stops when another program fills the disk, so that files can still be deleted', async () => {
  const { storage, store, logs, publishAndCheckpoint, verifyAfterRestart } = await createBacklog();
  storage.onStep = (step, name) => {
    if (step === 'sync' && name.endsWith('.extents')) storage.disk.getFreeBytes = () => 5 << 20;
  };
  await publishAndCheckpoint();
  await store.runCompaction();
  assert.is(logs.at(-1)!.extents.length, MERGED_FILE_COUNT);
  await verifyAfterRestart();
});

test('a journaled record that there is no space to copy does not keep the store congested', async () => {
  const storage = new SimulatedStorage(createSeededRandom());
  storage.disk.getFreeBytes = () => 14 << 20;
  const store = await openStore(storage, { limits: { residentBytes: 4 << 20 }, diskFreeLimit: 1 << 20 });
  const body = 'x'.repeat(16 << 20);
  appendRecord(store, [getLog(store, 'transient')], 'small', false);
  appendRecord(store, [getLog(store, 'large')], body);
  await waitUntil(() => !store.isCongested && !store.diskBudget.isLow);
  assert.ok((await readBodies(getLog(store, 'large')))[0] === body);
  await store.close();
});

test.run();
