import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { CatalogWriter } from '../../../lib/storage/catalog/catalog-writer.ts';

const NEVER_MS = 2 ** 30;

/** Each caller awaits its writes, and starts one iteration after the previous. Returns the size of each flush. */
async function measureFlushSizes(writesByCaller: number[], maxDelayMs?: number) {
  const sizes: number[] = [];
  const write = async (changes) => {
    sizes.push(changes.length);
    for (const _ of writesByCaller) await yieldToEventLoop();
  };
  const writer = new CatalogWriter({ write }, maxDelayMs);
  await Promise.all(
    writesByCaller.map(async (writes, caller) => {
      for (let iteration = 0; iteration < caller; iteration++) await yieldToEventLoop();
      for (let count = 0; count < writes; count++)
        await writer.write([[`${caller}`, count]]).then(() => yieldToEventLoop());
    }),
  );
  assert.is(writer.pending, undefined);
  return sizes;
}

test('many concurrent callers share each flush', async () => {
  assert.equal(await measureFlushSizes([4, ...Array(9).fill(3)], NEVER_MS), [1, 10, 10, 10]);
});

test('a few callers never wait for each other', async () => {
  assert.equal(await measureFlushSizes([3, 1, 1], NEVER_MS), [1, 2, 1, 1]);
});

test('the remaining caller is flushed after the others have stopped writing', async () => {
  assert.equal((await measureFlushSizes([4, ...Array(9).fill(1)])).slice(-2), [1, 1]);
});

test.run();
