import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Slab } from '../../../lib/memory/slab.ts';
import type { Corruption } from '../../../lib/storage/corruption.ts';
import { CORRUPT_OFFSET, findRecords, locateRecords } from '../../../lib/storage/extents/record-search.ts';
import { readRecordLength, RECORD_HEADER_BYTES, RecordArena, writeChecksum } from '../../../lib/storage/record.ts';
import { scanLog } from '../../../lib/storage/log/scan.ts';
import type { Store } from '../../../lib/storage/store.ts';
import { StartupError } from '../../../lib/support/startup-error.ts';
import { type Random, SEED, createSeededRandom } from '../../support/random.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { appendRecord, getLog, openStore, waitUntilDurable, readBody } from '../support/stores.ts';
import { Workload } from '../support/workload.ts';

/** `ROUNDS=300 npm run spec -- storage/fuzz` searches longer. */
const ROUNDS = Number(process.env.ROUNDS ?? 6);
const arena = new RecordArena();

function encodeRecord(body: Buffer) {
  const record = arena.allocateDedicated(0, body.length, 0);
  record.slab.bytes.set(body, RECORD_HEADER_BYTES);
  writeChecksum(record);
  return Buffer.from(record.slab.getRange(0, record.length));
}

function mutateBytes(bytes: Buffer, random: Random) {
  const offset = random.integer(0, bytes.length - 1);
  const copy = Buffer.from(bytes);
  const end = Math.min(bytes.length, offset + random.integer(1, random.pick([10, 300])));
  if (random.chance(0.3)) return copy.fill(random.pick([0, 0xff, random.bytes(50)]), offset, end);
  return copy.fill(bytes[offset] ^ (1 << random.integer(0, 7)), offset, offset + 1);
}

test('after any mutation of a run, each record is located at its own index or not at all', () => {
  const random = createSeededRandom();
  for (let round = 0; round < 500 * ROUNDS; round++) {
    const records = Array.from({ length: random.integer(1, 8) }, () =>
      encodeRecord(random.bytes(random.integer(4, 40))),
    );
    const slab = Slab.wrap(mutateBytes(mutateBytes(Buffer.concat(records), random), random));
    for (const [index, offset] of locateRecords(slab, 0, slab.bytes.length, records.length).entries()) {
      if (offset !== CORRUPT_OFFSET)
        assert.ok(records[index].equals(slab.getRange(offset, readRecordLength(slab, offset))));
    }
  }
});

test('one flipped bit loses one record, even one whose body embeds another', () => {
  const nesting = encodeRecord(encodeRecord(Buffer.from('quoted')));
  const plain = encodeRecord(Buffer.from('plain'));
  for (let bit = 0; bit < 8 * nesting.length; bit++) {
    const bytes = Buffer.concat([plain, nesting, plain]);
    bytes[plain.length + (bit >> 3)] ^= 1 << (bit & 7);
    assert.equal(locateRecords(Slab.wrap(bytes), 0, bytes.length, 3), [
      0,
      CORRUPT_OFFSET,
      plain.length + nesting.length,
    ]);
  }
});

test('bytes that look like a long record everywhere are checked a bounded number of times', () => {
  const slab = Slab.wrap(Buffer.alloc(1 << 20, Buffer.from([0, 0, 0, 0, 0, 0, 8, 0])));
  const range = slab.getRange.bind(slab);
  let checkedBytes = 0;
  slab.getRange = (start, length) => ((checkedBytes += length), range(start, length));
  assert.equal(findRecords(slab, 0, slab.bytes.length), [CORRUPT_OFFSET]);
  assert.ok(checkedBytes > slab.bytes.length && checkedBytes < 20 * slab.bytes.length);
});

/** The body of each record, by queue, log and sequence number. */
async function readContents(store: Store) {
  const bodies = new Map<string, string>();
  for (const queue of store.queues.values()) {
    for (const log of queue.logs.values()) {
      await scanLog(log, 0, (entry) =>
        Boolean(bodies.set(`${queue.id} ${log.name} ${entry.sequence}`, readBody(entry))),
      );
    }
  }
  await store.close();
  return new Map([...bodies].filter(([key]) => !key.startsWith('last')));
}

test('corruption anywhere is never served, and every lost record is reported', async () => {
  const outcomes = new Set<string>();
  for (let round = 0; round < ROUNDS; round++) {
    const random = createSeededRandom(SEED + round);
    const storage = new SimulatedStorage(random);
    const store = await openStore(storage);
    await new Workload(store, new Map(), random).run(80);
    await waitUntilDurable(store);
    // Corruption of the last write looks like a torn write, so these batches hold nothing that is checked.
    for (let batch = 0; batch < 6; batch++) {
      appendRecord(store, [getLog(store, 'last')], 'x'.repeat(50));
      await waitUntilDurable(store);
    }
    await store.runCompaction();
    const crashed = storage.simulateKill().simulatePowerLoss();
    await store.close();
    const expected = await readContents(await openStore(crashed.simulateKill()));

    for (let attempt = 0; attempt < 30; attempt++) {
      const corrupted = crashed.simulateKill();
      const name = random.pick(corrupted.names.filter((item) => corrupted.getContents(item).length > 0));
      corrupted.overwriteFile(name, random.chance(0.1) ? undefined : mutateBytes(corrupted.getContents(name), random));
      const reports: Pick<Corruption, 'file' | 'queue' | 'messages'>[] = [];
      const options = {
        onCorruption: (item: Corruption) => reports.push(item),
        onTornWrite: (file) => reports.push({ file }),
      };
      const opened = await openStore(corrupted, options).catch((error) => {
        assert.instance(error, StartupError);
        assert.match(error.message, name);
        outcomes.add('refused');
        return openStore(corrupted, { ...options, repair: true });
      });
      const actual = await readContents(opened);
      const lost = [...expected.keys()].filter((key) => actual.get(key) !== expected.get(key));
      for (const body of actual.values()) assert.match(body, /^(\d+\.)\1*$/);
      outcomes.add(lost.length > 0 ? 'lost' : 'harmless');
      if (reports.every(({ queue }) => queue)) {
        for (const [key, body] of actual) assert.is(body, expected.get(key));
        for (const key of lost) assert.ok(reports.some(({ file, queue }) => file === name && queue!.name === key[0]));
        assert.ok(lost.length <= reports.reduce((sum, { messages }) => sum + messages!, 0));
      }
      assert.equal(Object.fromEntries(await readContents(await openStore(corrupted))), Object.fromEntries(actual));
    }
  }
  assert.equal([...outcomes].sort(), ['harmless', 'lost', 'refused']);
});

test.run();
