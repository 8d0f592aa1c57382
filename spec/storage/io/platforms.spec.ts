import { readFileSync } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { mock } from 'node:test';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openCatalog } from '../../../lib/storage/catalog/open-catalog.ts';
import { createDisk, writeWholeFile } from '../../../lib/storage/io/disk.ts';
import { getFlushStrategy } from '../../../lib/storage/io/flush-strategy.ts';
import { createRetryingDisk } from '../../../lib/storage/retry.ts';
import { expectRejection } from '../../support/wait-until.ts';
import { createTempDirectory } from '../../support/temp-files.ts';
import { createSystemError } from '../support/simulated-storage.ts';
import { strictOptions } from '../support/stores.ts';

async function getFileHandlePrototype(): Promise<FileHandle> {
  await using handle = await open(createTempDirectory());
  return Object.getPrototypeOf(handle);
}

test.after.each(() => mock.restoreAll());

for (const [platform, expectedCount] of [
  ['linux', 0],
  ['darwin', 1],
  ['win32', 1],
] as const) {
  test(`on ${platform} a synchronous write is followed by ${expectedCount} fdatasync`, async () => {
    const directory = createTempDirectory();
    const datasync = mock.method(await getFileHandlePrototype(), 'datasync');
    await writeWholeFile(createDisk(directory, getFlushStrategy(platform)), 'file', Buffer.from('confirmed'));
    assert.equal(
      [datasync.mock.callCount(), readFileSync(join(directory, 'file'), 'utf8')],
      [expectedCount, 'confirmed'],
    );
  });
}

test('an fdatasync that fails after a write is not retried, even for ENOSPC', async () => {
  const datasync = mock.method(await getFileHandlePrototype(), 'datasync');
  datasync.mock.mockImplementationOnce(() => Promise.reject(createSystemError('ENOSPC')));
  const policy = { reclaimSpace: async () => true, shouldWait: () => true };
  const disk = createRetryingDisk(createDisk(createTempDirectory(), getFlushStrategy('darwin')), policy);
  assert.match(
    (await expectRejection(writeWholeFile(disk, 'file', Buffer.from('lost')))).message,
    'cannot flush a write',
  );
});

test("on darwin a catalog write is followed by an fsync of libuv's, which flushes the drive", async () => {
  const catalog = await openCatalog(createTempDirectory(), strictOptions, getFlushStrategy('darwin'));
  const sync = mock.method(await getFileHandlePrototype(), 'sync');
  await catalog.write([['key', 1]]);
  await catalog.close();
  assert.is(sync.mock.callCount(), 1);
});

test('a platform without a known flush is rejected', () => {
  assert.throws(() => getFlushStrategy('aix'), /platform 'aix'.*a confirm could not be honoured/);
});

test.run();
