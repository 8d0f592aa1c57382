import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { BackupFrameKind } from '../../../lib/storage/backup/stream.ts';
import { saveBackup } from '../../../lib/storage/backup/save.ts';
import { openDataDirectory } from '../../../lib/storage/data-directory.ts';
import { type EmbeddedBroker, withBroker } from '../../support/broker.ts';
import { runLeveret } from '../../support/command.ts';
import { waitUntil, expectRejection } from '../../support/wait-until.ts';
import { logIn, getSessionForNode, getStatusCode } from '../../support/http-client.ts';
import { SEED, createSeededRandom } from '../../support/random.ts';
import { createTempDirectory } from '../../support/temp-files.ts';
import { drainNumbered, publishNumbered, createRange, sendNumbered } from '../support/numbered.ts';
import { SimulatedStorage } from '../support/simulated-storage.ts';
import { openStore, strictOptions } from '../support/stores.ts';
import { flipBit } from '../support/corruption.ts';
import { readModel, summarizeModel, Workload } from '../support/workload.ts';

const runBackup = (broker: EmbeddedBroker, ...args: string[]) =>
  runLeveret(['backup', '--url', broker.httpUrl, ...args]);

test('a backup taken while messages move between queues restores each exactly once', async () => {
  const dataDir = join(createTempDirectory(), 'backups', 'today');
  await withBroker(async (broker) => {
    const channel = await broker.openChannel();
    await channel.assertQueue('there', { deadLetterExchange: '', deadLetterRoutingKey: 'back' });
    await channel.assertQueue('back', { deadLetterExchange: '', deadLetterRoutingKey: 'there' });
    await broker.api('PUT', 'users/ada', { password: 'secret', tags: '' });
    await publishNumbered(broker, 'backlog', 1000, 5000);
    await broker.restart();
    const publisher = await broker.openConfirmChannel();
    for (const number of createRange(50)) sendNumbered(publisher, 'there', number, 20_000);
    await publisher.waitForConfirms();
    await publisher.prefetch(5);
    for (const queue of ['there', 'back'])
      await publisher.consume(queue, (message) => publisher.reject(message!, false));
    assert.match((await runBackup(broker, dataDir)).stdout, 'holds 1050 messages');
    await publisher.close();
  });
  await withBroker(
    async (restored) => {
      assert.equal(await drainNumbered(restored, 'backlog'), createRange(1000));
      const moving = [...(await drainNumbered(restored, 'there')), ...(await drainNumbered(restored, 'back'))];
      assert.equal(
        moving.toSorted((a, b) => a - b),
        createRange(50),
      );
      assert.is((await restored.api('GET', 'users/ada')).name, 'ada');
    },
    { dataDir },
  );
});

test('a backup holds the state in which it began, whatever checkpoints and compaction do meanwhile', async () => {
  for (let history = 0; history < 4; history++) {
    const random = createSeededRandom(SEED + history);
    const store = await openStore(new SimulatedStorage(random));
    const model = new Map();
    const workload = new Workload(store, model, random);
    await workload.run(100);
    const expected = summarizeModel(model);
    async function* generateFramesUnderLoad() {
      for await (const frame of store.createBackupStream([])) {
        await workload.run(5);
        yield* [frame.subarray(0, 3), frame.subarray(3)];
      }
    }
    const path = createTempDirectory();
    await saveBackup(path, generateFramesUnderLoad());
    await store.close();
    const restored = await openDataDirectory(path, strictOptions);
    assert.fixture(summarizeModel(await readModel(restored)), expected);
    await restored.close();
  }
});

test('a restored backup does not restore a session that has ended since', async () => {
  const dataDir = join(createTempDirectory(), 'copy');
  let login: Awaited<ReturnType<typeof logIn>>;
  await withBroker(async (broker) => {
    login = await logIn(broker);
    await broker.restart();
    assert.is((await runBackup(broker, dataDir)).code, 0);
    assert.is(await getStatusCode(broker, 'GET', 'whoami', getSessionForNode(broker, login)), 200);
    assert.is(await getStatusCode(broker, 'DELETE', 'session', getSessionForNode(broker, login)), 204);
  });
  await withBroker(
    async (restored) =>
      assert.is(await getStatusCode(restored, 'GET', 'whoami', getSessionForNode(restored, login)), 401),
    { dataDir },
  );
});

test('a backup that its client abandons releases its files', async () => {
  await withBroker(async (broker) => {
    await publishNumbered(broker, 'jobs', 30, 1_000_000);
    await broker.restart();
    const headers = { authorization: `Basic ${btoa('guest:guest')}` };
    const { body } = await fetch(`${broker.httpUrl}/api/backup`, { method: 'POST', headers });
    const listFiles = () => readdirSync(join(broker.dataDir, 'messages'));
    const oldest = listFiles().find((name) => name.endsWith('.journal'))!;
    await (await broker.openChannel()).purgeQueue('jobs');
    await body!.cancel();
    await waitUntil(() => !listFiles().includes(oldest));
  });
});

test('a backup needs an administrator and a new directory, and reports corruption', async () => {
  await withBroker(async (broker) => {
    const parent = createTempDirectory();
    await broker.api('PUT', 'users/ada', { password: 'secret', tags: 'monitoring' });
    assert.match((await runBackup(broker, join(parent, 'copy'), '-u', 'ada', '-p', 'secret')).stderr, 'HTTP 401');
    assert.equal(readdirSync(parent), []);
    writeFileSync(join(parent, 'notes'), '');
    assert.match((await runBackup(broker, parent)).stderr, 'is not empty');

    await publishNumbered(broker, 'jobs', 50, 100);
    await broker.restart();
    const messages = join(broker.dataDir, 'messages');
    flipBit(
      join(
        messages,
        readdirSync(messages).find((name) => name.endsWith('.extents'))!,
      ),
      '<42>',
    );
    const { code, stdout } = await runBackup(broker, join(parent, 'copy'));
    assert.is(code, 1);
    assert.match(stdout, /1 message lost from queue 'jobs'.*\n.*holds 49 messages/);
  });
});

test('a stream that is truncated, or names a file outside the directory, leaves nothing behind', async () => {
  const parent = createTempDirectory();
  const createFileFrame = (name: string) =>
    Buffer.from([BackupFrameKind.file, name.length, 0, 0, 0, ...Buffer.from(name)]);
  for (const [name, expectedMessage] of [
    ['1.journal', 'ended before its end frame'],
    ['../../1.journal', 'not a backup'],
  ]) {
    const saving = saveBackup(join(parent, 'copy'), Readable.from([createFileFrame(name)]));
    assert.match((await expectRejection(saving)).message, expectedMessage);
    assert.equal(readdirSync(parent), []);
  }
});

test.run();
