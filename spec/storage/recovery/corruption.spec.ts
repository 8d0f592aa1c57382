import { readdirSync, readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { type BrokerProcess, withBrokerProcess } from '../../support/broker-process.ts';
import { runLeveret } from '../../support/command.ts';
import { expectRejection } from '../../support/wait-until.ts';
import { createTempDirectory } from '../../support/temp-files.ts';
import { createClockOptions } from '../support/clock.ts';
import { drainNumbered, publishNumbered, createRange, sendNumbered } from '../support/numbered.ts';
import { flipBit } from '../support/corruption.ts';

const runRepair = ({ dataDir }: { dataDir: string }) => runLeveret(['repair', '--data-dir', dataDir]);
const createRangeWithout = (count: number, lost: number) => createRange(count).filter((number) => number !== lost);

function findFileContaining({ dataDir }: BrokerProcess, marker: string, extension: string) {
  const names = readdirSync(join(dataDir, 'messages')).filter((name) => name.endsWith(extension));
  const name = names.find((fileName) => readFileSync(join(dataDir, 'messages', fileName)).includes(marker));
  assert.ok(name, `no ${extension} file holds ${marker}`);
  return { name, path: join(dataDir, 'messages', name) };
}

for (const [kind, signal, bytes, extension] of [
  ['the current journal file', 'SIGKILL', 100, '.journal'],
  ['a retired journal file', 'SIGTERM', 1500, '.journal'],
  ['a file of extents', 'SIGTERM', 100, '.extents'],
] as const) {
  test(`a flipped bit in ${kind} is reported, and loses one message, which is quarantined`, async () => {
    await withBrokerProcess(async (broker) => {
      await publishNumbered(broker, 'jobs', 100, bytes);
      await publishNumbered(broker, 'other', 5, 10);
      await broker.kill(signal);
      const { name, path } = findFileContaining(broker, '<42>', extension);
      flipBit(path, '<42>');
      await broker.restart();
      assert.equal(await drainNumbered(broker, 'jobs'), createRangeWithout(100, 42));
      assert.equal(await drainNumbered(broker, 'other'), createRange(5));
      await broker.kill('SIGTERM');
      assert.match(
        broker.output,
        new RegExp(`${name}.*checksum mismatch; 1 message lost from queue 'jobs' in vhost '/'`),
      );
      findFileContaining(broker, '<42>', '.damaged');
    });
  });
}

test('a missing file stops the start until a repair, which loses only the records in the file', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 100, 10_000);
    await publishNumbered(broker, 'other', 5, 10);
    assert.match((await runRepair(broker)).stderr, 'is in use by another broker');
    await broker.kill('SIGTERM');
    const { name, path } = findFileContaining(broker, '<42>', '.journal');
    rmSync(path);
    const { message } = await expectRejection(broker.restart());
    assert.match(message, new RegExp(`${name}: the file is missing.*queue 'jobs'.*leveret repair`));
    const { stdout } = await runRepair(broker);
    assert.match(stdout, new RegExp(`^${name}.*missing; 100 messages lost from queue 'jobs'.*\nRepaired.*5 messages`));
    await broker.restart();
    assert.equal(await drainNumbered(broker, 'jobs'), []);
    assert.equal(await drainNumbered(broker, 'other'), createRange(5));
  });
});

test('corrupt records no longer count against max-length-bytes', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 100, 100);
    await broker.api('PUT', 'policies/%2F/capped', { pattern: '', definition: { 'max-length-bytes': 15_000 } });
    await broker.kill('SIGTERM');
    const { path } = findFileContaining(broker, '<42>', '.extents');
    truncateSync(path, readFileSync(path).indexOf('<50>'));
    assert.match((await runRepair(broker)).stdout, "50 messages lost from queue 'jobs'");
    await broker.restart();
    await publishNumbered(broker, 'jobs', 50, 100);
    assert.equal(await drainNumbered(broker, 'jobs'), [...createRange(50), ...createRange(50)]);
  });
});

test('repair finds the corruption that no consumer has reached, once', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 100, 100);
    await broker.kill('SIGTERM');
    const { path } = findFileContaining(broker, '<42>', '.extents');
    truncateSync(path, readFileSync(path).length - 1);
    assert.match((await runRepair(broker)).stdout, "1 message lost from queue 'jobs'");
    assert.match((await runRepair(broker)).stdout, /^No corruption found.*99 messages/);
    await broker.restart();
    assert.equal(await drainNumbered(broker, 'jobs'), createRange(99));
  });
});

test('an unreadable batch stops the start until a repair, which keeps the batches around it', async () => {
  await withBrokerProcess(async (broker) => {
    const channel = await broker.openConfirmChannel();
    await channel.assertQueue('jobs');
    for (const number of createRange(4)) {
      sendNumbered(channel, 'jobs', number, 20);
      await channel.waitForConfirms();
    }
    await broker.kill();
    flipBit(findFileContaining(broker, '<0>', '.journal').path, 'LVRJ');
    assert.match((await expectRejection(broker.restart())).message, /journal is unreadable.*leveret repair/);
    assert.is((await runRepair(broker)).code, 0);
    findFileContaining(broker, '<0>', '.damaged');
    await broker.restart();
    assert.equal(await drainNumbered(broker, 'jobs'), [1, 2, 3]);
  });
});

test('a repair recounts the bytes of a queue, since a lost batch makes later ones subtract too much', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 1, 10_000);
    await drainNumbered(broker, 'jobs');
    for (const bytes of [10, 20]) await publishNumbered(broker, 'jobs', 1, bytes);
    await broker.kill();
    flipBit(findFileContaining(broker, '<0>', '.journal').path, 'LVRJ');
    assert.is((await runRepair(broker)).code, 0);
    await broker.restart();
    const { messages, message_bytes: bytes } = await broker.api('GET', 'queues/%2F/jobs');
    assert.equal([messages, bytes], [2, 30]);
  });
});

test("a queue whose definition LevelDB's log has lost keeps its messages", async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'precious', 10, 100);
    await broker.kill();
    const directory = join(broker.dataDir, 'catalog-a');
    flipBit(
      join(
        directory,
        readdirSync(directory).find((name) => name.endsWith('.log'))!,
      ),
      'precious',
    );
    await broker.restart();
    assert.equal(await drainNumbered(broker, 'precious'), createRange(10));
    assert.match(broker.output, 'catalog-a');
  });
});

test('without its catalogs a directory is rejected, and its messages stay', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 50, 100);
    await broker.kill();
    for (const directory of ['catalog-a', 'catalog-b']) rmSync(join(broker.dataDir, directory), { recursive: true });
    assert.match((await expectRejection(broker.restart())).message, 'the catalogs beside it are missing');
    assert.is((await runRepair(broker)).code, 1);
    findFileContaining(broker, '<42>', '.journal');
  });
});

test('repair makes no data directory where there was none', async () => {
  const dataDir = createTempDirectory();
  assert.match((await runRepair({ dataDir })).stderr, 'is not a data directory');
  assert.equal(readdirSync(dataDir), []);
});

test('a clock that jumps loses and reorders nothing', async () => {
  // Clock readings alternate between a year ahead and a year behind.
  await withBrokerProcess(async (broker) => {
    for (const signal of ['SIGKILL', 'SIGTERM'] as const) {
      await publishNumbered(broker, 'jobs', 200, 1000);
      await broker.kill(signal);
      await broker.restart();
      assert.equal(await drainNumbered(broker, 'jobs'), createRange(200));
    }
  }, createClockOptions('now() + (-1) ** reads * 3e10'));
});

test.run();
