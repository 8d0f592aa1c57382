import { appendFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openDataDirectory } from '../../../lib/storage/data-directory.ts';
import { getFreeBytes } from '../../../lib/storage/io/disk.ts';
import { RESERVE_FILE } from '../../../lib/storage/format.ts';
import { RESERVE_BYTES } from '../../../lib/storage/io/reserve-file.ts';
import { type BrokerProcess, withBrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { skipUnless } from '../../support/skip.ts';
import { canMountSmallDisk, withSmallDisk } from '../../support/small-disk.ts';
import { drainNumbered, publishNumbered, createRange, sendNumbered } from '../support/numbered.ts';
import { appendRecord, getLog, waitUntilDurable, strictOptions, readBodies } from '../support/stores.ts';

const MIB = 2 ** 20;
const testOnSmallDisk = skipUnless(canMountSmallDisk, 'needs user namespaces', test);

const waitUntilReserveIsFilled = (dataDir: string) =>
  waitUntil(() => statSync(join(dataDir, RESERVE_FILE), { throwIfNoEntry: false })?.size === RESERVE_BYTES);

const withBrokerOnSmallDisk = (
  sizeMib: number,
  limitMib: number,
  use: (broker: BrokerProcess, disk: string) => Promise<void>,
) =>
  withSmallDisk(sizeMib, (disk) =>
    withBrokerProcess(
      async (broker) => {
        await waitUntilReserveIsFilled(broker.dataDir);
        await use(broker, disk);
      },
      { dataDir: join(disk, 'data'), diskFreeLimit: limitMib * MIB },
    ),
  );

/** Takes all free space, as another program might. */
function fillDisk(disk: string) {
  appendFileSync(join(disk, 'ballast'), Buffer.alloc(getFreeBytes(disk)));
}

testOnSmallDisk('a disk that another program has filled can be purged, drained and restarted', () =>
  withBrokerOnSmallDisk(128, 32, async (broker, disk) => {
    await publishNumbered(broker, 'purged', 400, 100_000);
    await publishNumbered(broker, 'drained', 20, 1000);
    fillDisk(disk);
    await broker.crashAndRestart();
    fillDisk(disk);
    assert.equal(await drainNumbered(broker, 'drained'), createRange(20));
    assert.is((await (await broker.openChannel()).purgeQueue('purged')).messageCount, 400);
    await waitUntil(() => getFreeBytes(disk) > 30 * MIB);
    fillDisk(disk);
    assert.is((await broker.kill('SIGTERM')).code, 0);
    await broker.restart();
    assert.equal([await drainNumbered(broker, 'purged'), await drainNumbered(broker, 'drained')], [[], []]);
  }),
);

testOnSmallDisk('a start on a full disk needs no space for the interleaved messages of its journal', () =>
  withBrokerOnSmallDisk(96, 16, async (broker, disk) => {
    const channel = await broker.openConfirmChannel();
    const queues = ['a', 'b', 'c'];
    for (const queue of queues) await channel.assertQueue(queue);
    for (const number of createRange(400)) for (const queue of queues) sendNumbered(channel, queue, number, 20_000);
    await channel.waitForConfirms();
    await broker.kill();
    fillDisk(disk);
    await broker.restart();
    for (const queue of queues) assert.equal(await drainNumbered(broker, queue), createRange(400));
    await waitUntil(() => getFreeBytes(disk) > 20 * MIB);
  }),
);

testOnSmallDisk('an accepted write that is larger than the reserve leaves enough of it for a start', () =>
  withSmallDisk(96, async (disk) => {
    const dataDir = join(disk, 'data');
    const { promise: exhaustion, resolve: onResourceExhaustion } = Promise.withResolvers<unknown>();
    const store = await openDataDirectory(dataDir, {
      ...strictOptions,
      onResourceExhaustion,
      onFailure() {},
      diskFreeLimit: 0,
    });
    await waitUntilReserveIsFilled(dataDir);
    appendRecord(store, [getLog(store, 'jobs')], 'confirmed');
    await waitUntilDurable(store);
    fillDisk(disk);
    appendRecord(store, [getLog(store, 'jobs')], 'x'.repeat(RESERVE_BYTES + MIB));
    store.onDurable(() => {});
    await exhaustion;
    await store.close();
    const reopened = await openDataDirectory(dataDir, strictOptions);
    assert.equal(await readBodies(getLog(reopened, 'jobs')), ['confirmed']);
    await reopened.close();
  }),
);

testOnSmallDisk('dead letters that multiply stop before the disk is full', () =>
  withBrokerOnSmallDisk(140, 64, async (broker, disk) => {
    const channel = await broker.openConfirmChannel();
    // Two tiers of 12 queues turn one message of 1 MB into 144 dead letters.
    const queues = ['parked'];
    for (const exchange of ['first', 'second', 'last']) await channel.assertExchange(exchange, 'fanout');
    await channel.assertQueue('parked');
    await channel.bindQueue('parked', 'last', '');
    for (const [exchange, deadLetterExchange] of Object.entries({ first: 'second', second: 'last' })) {
      for (const index of createRange(12)) {
        const { queue } = await channel.assertQueue(`${exchange}${index}`, { messageTtl: 1, deadLetterExchange });
        await channel.bindQueue(queue, exchange, '');
        queues.unshift(queue);
      }
    }
    channel.publish('first', '', Buffer.alloc(1_000_000), { persistent: true });
    await waitUntil(() => broker.output.includes('low on disk'));
    // A declaration is flushed, and each takes long enough for the dead letters to write megabytes.
    const administrator = await broker.openChannel();
    for (const index of createRange(20)) await administrator.assertQueue(`declared${index}`);
    assert.ok(getFreeBytes(disk) > 16 * MIB, `${getFreeBytes(disk)} bytes are free`);
    for (const queue of queues) await administrator.deleteQueue(queue);
    await waitUntil(() => getFreeBytes(disk) > 64 * MIB);
    assert.not.match(broker.output, 'ENOSPC');
  }),
);

test.run();
