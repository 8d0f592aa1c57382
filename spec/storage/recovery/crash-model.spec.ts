import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { MIN_CATALOG_FREE_BYTES } from '../../../lib/storage/retry.ts';
import { SEED, createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { slabsInUse } from '../support/slab-guard.ts';
import { appendRecord, getLog, openStore, waitUntilDurable, readBodies } from '../support/stores.ts';
import { readModel, summarizeModel, Workload } from '../support/workload.ts';

/** `HISTORIES=100 npm run spec -- crash-model` searches longer. */
const HISTORIES = Number(process.env.HISTORIES ?? 4);
const RESTART_COUNT = 4;

/** The storage after a crash, and the states that recovery may produce. */
type Crash = { storage: SimulatedStorage; possibleStates: string[]; step: string };

async function recoverAndVerify({ storage, possibleStates, step }: Crash) {
  const store = await openStore(storage);
  const model = await readModel(store);
  const summary = summarizeModel(model);
  if (!possibleStates.includes(summary))
    assert.fixture(summary, possibleStates[0], `wrong state after a crash in ${step}`);
  return { store, model };
}

/** Recovers, runs a workload and shuts down. Returns a crash state for every disk operation. */
async function runUntilShutdown(start: Crash, random: ReturnType<typeof createSeededRandom>) {
  const { storage } = start;
  const crashes: Crash[] = [];
  let workload: Workload | undefined;
  storage.onStep = (kind, name) => {
    if (kind === 'read') return;
    const after = random.chance(0.75) ? storage.simulatePowerLoss() : storage.simulateKill();
    // A start that has no space for copies leaves all records in their journal files.
    if (random.chance(0.2)) after.disk.getFreeBytes = () => MIN_CATALOG_FREE_BYTES;
    crashes.push({ storage: after, possibleStates: [...(workload ?? start).possibleStates], step: `${kind} ${name}` });
  };
  const { store, model } = await recoverAndVerify(start);
  storage.disk.getFreeBytes = () => Infinity;
  workload = new Workload(store, model, random);
  await workload.run(50);
  await store.close();
  crashes.push({ storage: storage.simulatePowerLoss(), possibleStates: [summarizeModel(model)], step: 'nothing' });
  return crashes;
}

test('a crash at any step loses, reorders and alters nothing that was confirmed, and splits no atomic step', async () => {
  const steps = new Set<string>();
  for (let history = 0; history < HISTORIES; history++) {
    const random = createSeededRandom(SEED + history);
    let start: Crash = { storage: new SimulatedStorage(random), possibleStates: [''], step: 'nothing' };
    for (let restart = 0; restart < RESTART_COUNT; restart++) {
      const crashes = await runUntilShutdown(start, random);
      [start] = crashes.splice(random.integer(crashes.length >> 1, crashes.length - 1), 1);
      for (const crash of crashes) {
        steps.add(crash.step.replace(/\d+/, ''));
        await (await recoverAndVerify(crash)).store.close();
        slabsInUse.clear();
      }
    }
  }
  for (const step of ['write .journal', 'write .extents', 'catalog ', 'remove .extents', 'rename .journal.spare']) {
    assert.ok(steps.has(step), `no crash in ${step}`);
  }
});

test('once everything is settled, no slab, file or index entry is left', async () => {
  for (let history = 0; history < HISTORIES; history++) {
    const random = createSeededRandom(SEED + history);
    const storage = new SimulatedStorage(random);
    slabsInUse.clear();
    const store = await openStore(storage);
    const idleSlabs = slabsInUse.size;
    await new Workload(store, new Map(), random).run(400);
    for (const id of store.queues.keys()) store.dropQueue(id);
    await store.checkpoint();
    await store.runCompaction();
    await store.close();
    assert.is(slabsInUse.size, idleSlabs);
    assert.equal([...storage.values.keys()], ['state']);
    assert.is(storage.names.filter((name) => /(journal|extents)$/.test(name)).length, 1);
  }
});

test('a kill as a journal file is made, then a power loss in the next start, leaves no gap among the files', async () => {
  const storage = new SimulatedStorage(createSeededRandom());
  const store = await openStore(storage);
  appendRecord(store, [getLog(store, 'jobs')], 'kept');
  await waitUntilDurable(store);
  let killed: SimulatedStorage | undefined;
  storage.onStep = (kind, name) => kind === 'open' && name.endsWith('.journal') && (killed ??= storage.simulateKill());
  await store.checkpoint();
  await store.close();
  const crashes: SimulatedStorage[] = [];
  killed!.onStep = (kind) =>
    kind === 'open' && crashes.push(...Array.from({ length: 40 }, () => killed!.simulatePowerLoss()));
  await (await openStore(killed!)).close();
  for (const crashed of crashes) {
    const after = await openStore(crashed);
    assert.equal(await readBodies(getLog(after, 'jobs')), ['kept']);
    await after.close();
  }
});

test('a message that moves to a new queue never reaches the disk before the definition of that queue', async () => {
  const storage = new SimulatedStorage(createSeededRandom());
  const store = await openStore(storage);
  const [entry] = appendRecord(store, [getLog(store, 'old')], 'moving');
  await waitUntilDurable(store);
  const crashes: SimulatedStorage[] = [];
  storage.onStep = () => crashes.push(storage.simulateKill());
  const { catalog } = storage;
  const write = catalog.write.bind(catalog);
  catalog.write = (changes) => sleep(30).then(() => write(changes));
  void store.writeMetadata([['new', true]]);
  appendRecord(store, [getLog(store, 'new')], 'moving');
  getLog(store, 'old').settle(entry);
  await waitUntilDurable(store);
  await store.close();
  for (const crashed of crashes) {
    const after = await openStore(crashed);
    const defined = crashed.values.has('value:new') ? ['old', 'new'] : ['old'];
    assert.equal((await Promise.all(defined.map((name) => readBodies(getLog(after, name))))).flat(), ['moving']);
    await after.close();
  }
});

test.run();
