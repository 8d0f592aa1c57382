import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openCatalog } from '../../lib/storage/catalog/open-catalog.ts';
import { FORMAT_VERSION, STATE_KEY } from '../../lib/storage/format.ts';
import { BrokerProcess, withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createSeededRandom } from '../support/random.ts';
import { skipUnless } from '../support/skip.ts';
import { canMountSmallDisk, withSmallDisk } from '../support/small-disk.ts';
import { drainNumbered, publishNumbered, createRange, sendNumbered } from './support/numbered.ts';
import { SimulatedStorage, createSystemError } from './support/simulated-storage.ts';
import { appendRecord, getLog, openStore, readBodies } from './support/stores.ts';

const testOnSmallDisk = skipUnless(canMountSmallDisk, 'needs user namespaces', test);

test('a second broker is rejected, and harms nothing', async () => {
  await withBroker(async (broker) => {
    await publishNumbered(broker, 'jobs', 5, 10);
    const { message } = await expectRejection(BrokerProcess.start({ dataDir: broker.dataDir }));
    assert.match(message, `the data directory ${broker.dataDir} is in use by another broker`);
    await broker.restart();
    assert.equal(await drainNumbered(broker, 'jobs'), createRange(5));
  });
});

test('a newer format is rejected', async () => {
  await withBroker(async (broker) => {
    await broker.running.close();
    const catalog = await openCatalog(broker.dataDir, { onCorruption: ({ reason }) => assert.unreachable(reason) });
    await catalog.write([[STATE_KEY, { format: FORMAT_VERSION + 1 }]]);
    await catalog.close();
    assert.match((await expectRejection(broker.restart())).message, /has format 3, .* reads formats 1 to 2; upgrade/);
  });
});

function fillDisk(path: string) {
  const { bavail, bsize } = statfsSync(path);
  writeFileSync(join(path, 'ballast'), Buffer.alloc(bavail * bsize));
  return () => rmSync(join(path, 'ballast'));
}

testOnSmallDisk('on a full disk confirms and declarations wait, and resume when there is space', async () => {
  await withSmallDisk(16, (disk) =>
    withBrokerProcess(
      async (broker) => {
        const channel = await broker.openConfirmChannel();
        await channel.assertQueue('jobs');
        const freeSpace = fillDisk(disk);
        let confirmed = 0;
        for (const number of createRange(40)) sendNumbered(channel, 'jobs', number, 100_000, () => confirmed++);
        await waitUntil(() => broker.output.includes('low on disk'));
        const declared = (await broker.openChannel()).assertQueue('later');
        await waitUntil(() => broker.output.includes('no space left for the catalog'));
        assert.ok(confirmed < 40);
        freeSpace();
        await Promise.all([channel.waitForConfirms(), declared]);
        await broker.crashAndRestart();
        assert.equal(await drainNumbered(broker, 'later'), []);
        assert.equal(await drainNumbered(broker, 'jobs'), createRange(40));
      },
      { dataDir: join(disk, 'data'), diskFreeLimit: 0 },
    ),
  );
});

test('a write that fails stops the broker, and all that it confirmed is there afterwards', async () => {
  await withBrokerProcess(
    async (broker) => {
      const channel = await broker.openConfirmChannel();
      await channel.assertQueue('jobs');
      let confirmed = 0;
      const failure = await expectRejection(
        (async () => {
          for (; ; confirmed++) {
            sendNumbered(channel, 'jobs', confirmed, 100_000);
            await channel.waitForConfirms();
          }
        })(),
      );
      assert.match(failure.message, 'closed');
      assert.is((await broker.finished).code, 1);
      assert.match(broker.output, /EFBIG.*storage failed|storage failed.*EFBIG/s);
      await broker.restart({ wrapper: [] });
      assert.ok(confirmed > 10);
      assert.equal(await drainNumbered(broker, 'jobs'), createRange(confirmed));
    },
    { wrapper: ['prlimit', '--fsize=2000000'] },
  );
});

for (const failingStep of ['write', 'sync', 'syncDirectory', 'catalog']) {
  test(`a failed ${failingStep} is never repeated, and nothing is confirmed after it`, async () => {
    const storage = new SimulatedStorage(createSeededRandom());
    const failures: Error[] = [];
    const store = await openStore(storage, { onFailure: (error) => failures.push(error) });
    // Only the first attempt fails, so a repetition would hide the failure.
    let attempts = 0;
    storage.onStep = (step) => {
      if (step === failingStep && attempts++ === 0) throw createSystemError('EIO');
    };
    appendRecord(store, [getLog(store, 'jobs')], 'before');
    void store.checkpoint();
    await waitUntil(() => failures.length > 0);
    let isConfirmed = false;
    appendRecord(store, [getLog(store, 'jobs')], 'after');
    store.onDurable((isDurable) => (isConfirmed = isDurable));
    await (await openStore(storage.simulatePowerLoss())).close();
    await store.close();
    const reopened = await openStore(storage.simulateKill());
    const isWritten = (await readBodies(getLog(reopened, 'jobs'))).includes('after');
    await reopened.close();
    assert.equal([isConfirmed, isWritten, failures.length], [false, false, 1]);
  });
}

test.run();
