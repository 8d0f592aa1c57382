import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { Corruption } from '../../../lib/storage/corruption.ts';
import type { Entry } from '../../../lib/storage/log/entry.ts';
import { EXTENT_PREFIX, type SavedExtent } from '../../../lib/storage/format.ts';
import type { StoreLimits } from '../../../lib/storage/limits.ts';
import type { Log } from '../../../lib/storage/log/log.ts';
import { createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { appendRecord, appendAsReplicas, getLog, openStore, waitUntilDurable, readBodies } from '../support/stores.ts';

const QUEUE_COUNT = 40;
const LIMITS: Partial<StoreLimits> = {
  journalGrowthBytes: 1024,
  extentBytes: 32 << 10,
  smallExtentBytes: 8 << 10,
  wasteBytes: 16 << 10,
};

type StoredMessage = { number: number; body: string; entry: Entry };
/** Whether the queue with this index takes the message with this number. */
type Routing = (queueIndex: number, messageNumber: number) => boolean;

async function createFixture(routing: Routing) {
  const random = createSeededRandom();
  const storage = new SimulatedStorage(random);
  const store = await openStore(storage, { limits: LIMITS });
  const logs = Array.from({ length: QUEUE_COUNT }, (_, index) => getLog(store, `q${index}`));
  const expected = new Map<Log, StoredMessage[]>(logs.map((log) => [log, []]));
  let nextNumber = 0;

  /** Ends with a checkpoint. */
  async function publish(count: number, isDurable = true) {
    for (const end = nextNumber + count; nextNumber < end; nextNumber++) {
      const body = `${nextNumber}.`.padEnd(random.integer(1000, 5000), '#');
      const targets = logs.filter((_log, index) => routing(index, nextNumber));
      for (const [index, entry] of appendRecord(store, targets, body, isDurable).entries())
        expected.get(targets[index])!.push({ number: nextNumber, body, entry });
    }
    await store.checkpoint();
    await store.runCompaction();
  }

  async function settle(isSettled: Routing) {
    for (const [index, log] of logs.entries()) {
      const { settled = [], kept = [] } = Object.groupBy(expected.get(log)!, ({ number }) =>
        isSettled(index, number) ? 'settled' : 'kept',
      );
      for (const { entry } of settled) log.settle(entry);
      expected.set(log, kept);
    }
    await store.checkpoint();
    await store.runCompaction();
  }

  /** The bytes of the data files over those of the distinct bodies still held. The current and spare journal files are a constant. */
  function getDiskRatio() {
    const bodies = new Set([...expected.values()].flat().map(({ body }) => body));
    const names = storage.names.filter((name) => !name.endsWith('.spare'));
    const currentJournal = names.findLast((name) => name.endsWith('.journal'));
    const files = names.filter((name) => name !== currentJournal).map((name) => storage.getContents(name));
    return sumLengths(files) / sumLengths([...bodies]);
  }

  /** Reads every queue before and after a power loss. */
  async function verifyAndClose() {
    await waitUntilDurable(store);
    const reopened = await openStore(storage.simulatePowerLoss(), { limits: LIMITS });
    for (const [log, messages] of expected) {
      const joinBodies = (storedMessages: StoredMessage[]) => storedMessages.map(({ body }) => body).join();
      assert.ok((await readBodies(log)).join() === joinBodies(messages), `queue ${log.queue.id} differs`);
      const recovered = (await readBodies(getLog(reopened, log.queue.id))).join();
      assert.ok(
        recovered === joinBodies(messages.filter(({ entry }) => entry.durable)),
        `queue ${log.queue.id} differs after a restart`,
      );
    }
    await Promise.all([store.close(), reopened.close()]);
  }

  return { storage, store, logs, publish, settle, getDiskRatio, verifyAndClose };
}

const sumLengths = (items: { length: number }[]) => items.reduce((sum, { length }) => sum + length, 0);
const assertAtMost = (value: number, limit: number) => assert.ok(value <= limit, `${value} is above ${limit}`);

const routeToOverlappingSubsets: Routing = (queue, number) =>
  createSeededRandom(queue * 1009 + (number % 23)).chance(0.3) || queue === number % QUEUE_COUNT;
const ROUTINGS: Record<string, Routing> = {
  'all queues': () => true,
  'overlapping subsets of queues': routeToOverlappingSubsets,
  'one queue each and an audit queue': (queue, number) => queue === 0 || queue === number % QUEUE_COUNT,
};

for (const [name, routing] of Object.entries(ROUTINGS)) {
  for (const isDurable of [true, false]) {
    test(`${isDurable ? 'durable' : 'transient'} messages for ${name} are stored once, also by compaction`, async () => {
      const { publish, settle, getDiskRatio, verifyAndClose } = await createFixture(routing);
      for (let round = 0; round < 3; round++) await publish(100, isDurable);
      assertAtMost(getDiskRatio(), 1.5);
      await settle((_queue, number) => number % 7 > 1);
      assertAtMost(getDiskRatio(), 1.5);
      await verifyAndClose();
    });
  }
}

test('space is reclaimed although the few messages that stay are held by every queue', async () => {
  const isBroadcast = (number: number) => number % 10 === 0;
  const { publish, settle, getDiskRatio, verifyAndClose } = await createFixture(
    (queue, number) => isBroadcast(number) || queue === number % QUEUE_COUNT,
  );
  await publish(300);
  await settle((_queue, number) => !isBroadcast(number));
  assertAtMost(getDiskRatio(), 1.5);
  await verifyAndClose();
});

test('a file is not rewritten while the queues that remain still use most of it', async () => {
  const { storage, publish, settle, verifyAndClose } = await createFixture(routeToOverlappingSubsets);
  await publish(200);
  const fileName = storage.names[0];
  await settle((queue) => queue < QUEUE_COUNT * 0.75);
  assert.ok(storage.names.includes(fileName));
  await verifyAndClose();
});

test('the small extents of slowly filling queues are merged without duplicating their records', async () => {
  const { logs, publish, getDiskRatio, verifyAndClose } = await createFixture(routeToOverlappingSubsets);
  for (let round = 0; round < 48; round++) await publish(2);
  assertAtMost(getDiskRatio(), 1.6);
  assertAtMost(sumLengths(logs.map(({ extents }) => extents)) / QUEUE_COUNT, 12);
  await verifyAndClose();
});

test('a record is journaled once although each queue appends another after it', async () => {
  const { storage, store, logs } = await createFixture(routeToOverlappingSubsets);
  const record = store.arena.allocate(0, 20_000, 0);
  for (const log of logs) {
    log.append(record, true);
    appendRecord(store, [log.queue.getOrCreateLog('ids')], 'id');
  }
  record.slab.release();
  await waitUntilDurable(store);
  assertAtMost(storage.bytes, 40_000);
  await store.close();
});

async function createReplicas() {
  const fixture = await createFixture(routeToOverlappingSubsets);
  const bodies = Array.from({ length: 20 }, (_, number) => `<${number}>`.padEnd(5000, '#'));
  for (const log of fixture.logs) {
    for (const body of bodies) appendAsReplicas(fixture.store, [log], body);
    await waitUntilDurable(fixture.store);
  }
  return { ...fixture, bodies };
}

test('replicas that receive the same records in different batches store them once', async () => {
  const { storage, store, logs, bodies } = await createReplicas();
  const reopened = await openStore(storage.simulatePowerLoss(), { limits: LIMITS });
  assertAtMost(storage.bytes, 1.5 * sumLengths(bodies));
  await store.checkpoint();
  assert.not.ok(storage.names.some((name) => name.endsWith('.extents')));
  for (const { queue } of logs)
    for (const candidateStore of [store, reopened])
      assert.equal(await readBodies(getLog(candidateStore, queue.id)), bodies);
  await Promise.all([store.close(), reopened.close()]);
});

test('a corrupt record in the journal is lost by every replica that refers to it, and no other record is', async () => {
  const { storage, store, logs, bodies } = await createReplicas();
  const crashed = storage.simulatePowerLoss();
  const bytes = Buffer.from(crashed.getContents(crashed.names[0]));
  bytes[bytes.indexOf('<7>') + 100] ^= 1;
  crashed.overwriteFile(crashed.names[0], bytes);
  let reportCount = 0;
  const reopened = await openStore(crashed, { limits: LIMITS, onCorruption: () => reportCount++ });
  for (const { queue } of logs) assert.equal(await readBodies(getLog(reopened, queue.id)), bodies.toSpliced(7, 1));
  assert.is(reportCount, QUEUE_COUNT);
  await Promise.all([store.close(), reopened.close()]);
});

test('a corrupt record index loses only its own extent, and is reported', async () => {
  const { storage, store, logs, publish } = await createFixture(routeToOverlappingSubsets);
  await publish(100);
  await store.close();
  const saved = [...storage.values]
    .flatMap(([key, json]) => (key.startsWith(EXTENT_PREFIX) ? [JSON.parse(json) as SavedExtent] : []))
    .find(({ index }) => index)!;
  const bytes = Buffer.from(storage.getContents(saved.file));
  bytes[saved.index!.position] ^= 1;
  storage.overwriteFile(saved.file, bytes);
  const reports: Corruption[] = [];
  const reopened = await openStore(storage, { limits: LIMITS, onCorruption: (corruption) => reports.push(corruption) });
  let lostCount = 0;
  for (const { queue, count } of logs) lostCount += count - (await readBodies(getLog(reopened, queue.id))).length;
  assert.equal([reports.length, reports[0].messages, lostCount], [1, saved.runs[2], saved.runs[2]]);
  await reopened.close();
});

test.run();
