import { PassThrough } from 'node:stream';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { READ_BYTES } from '../../lib/net/byte-source.ts';
import { ReadFlowControl } from '../../lib/net/read-flow-control.ts';
import { ReadBudget } from '../../lib/net/read-budget.ts';

const createSenders = (count) => Array.from({ length: count }, () => new ReadFlowControl(new PassThrough()));

/** Records a full read for each sender that is not paused, and returns those senders. */
async function runIteration(bulkSenders: ReadFlowControl[], budget: ReadBudget) {
  const read = bulkSenders.filter((bulkSender) => !bulkSender.isPaused);
  for (const bulkSender of read) bulkSender.recordRead(READ_BYTES, budget);
  await yieldToEventLoop();
  return read;
}

function createBackpressure() {
  const state = { promise: undefined, end: undefined };
  state.promise = new Promise<void>((resolve) => (state.end = () => ((state.promise = undefined), resolve())));
  return state;
}

test('bulk senders are read a few per iteration, and equally often', async () => {
  const [budget, bulkSenders] = [new ReadBudget(), createSenders(100)];
  await runIteration(bulkSenders, budget);
  const reads = new Map(bulkSenders.map((bulkSender) => [bulkSender, 0]));
  for (let iteration = 0; iteration < 300; iteration++) {
    const read = await runIteration(bulkSenders, budget);
    assert.ok(read.length > 0 && read.length < 10, `${read.length} in iteration ${iteration}`);
    for (const bulkSender of read) reads.set(bulkSender, reads.get(bulkSender) + 1);
  }
  assert.ok(Math.max(...reads.values()) - Math.min(...reads.values()) <= 2);
});

test('a single bulk sender is read for 2 MiB, and resumes in the next iteration', async () => {
  const [budget, [bulkSender]] = [new ReadBudget(), createSenders(1)];
  let bytes = 0;
  for (; !bulkSender.isPaused; bytes += READ_BYTES) bulkSender.recordRead(READ_BYTES, budget);
  assert.is(bytes, 2 << 20);
  await yieldToEventLoop();
  assert.not.ok(bulkSender.isPaused);
});

test('among many bulk senders, a small read never pauses its sender and a moderate one has priority', async () => {
  const [budget, [light, moderate, ...bulkSenders]] = [new ReadBudget(), createSenders(102)];
  await runIteration(bulkSenders, budget);
  for (let iteration = 0; iteration < 200; iteration++) await runIteration(bulkSenders, budget);
  light.recordRead(100, budget);
  moderate.recordRead(20_000, budget);
  assert.equal([light.isPaused, moderate.isPaused], [false, true]);
  let precedingReadCount = 0;
  while (moderate.isPaused) precedingReadCount += (await runIteration(bulkSenders, budget)).length;
  assert.ok(precedingReadCount < bulkSenders.length / 4, `${precedingReadCount} reads came first`);
});

test('bulk senders whose backpressure ends together resume a few at a time, once the store has none', async () => {
  const [backpressure, storeBackpressure] = [createBackpressure(), createBackpressure()];
  const [budget, bulkSenders] = [new ReadBudget(() => storeBackpressure.promise), createSenders(100)];
  for (const bulkSender of bulkSenders) {
    bulkSender.pauseUntil(backpressure.promise);
    bulkSender.recordRead(READ_BYTES, budget);
  }
  const countRunning = () => bulkSenders.filter((bulkSender) => !bulkSender.isPaused).length;
  backpressure.end();
  for (let iteration = 0; iteration < 5; iteration++) await yieldToEventLoop();
  assert.is(countRunning(), 0);
  storeBackpressure.end();
  while (countRunning() === 0) await yieldToEventLoop();
  assert.ok(countRunning() < 10);
  while (countRunning() < bulkSenders.length) await yieldToEventLoop();
});

test('a sender is read while the store is congested, up to an allowance that resets when congestion ends', async () => {
  const [sender] = createSenders(1);
  for (let round = 0; round < 2; round++) {
    const { promise, end } = createBackpressure();
    sender.recordCongestedBytes(10_000, promise);
    assert.not.ok(sender.isPaused);
    sender.recordCongestedBytes(10_000, promise);
    assert.ok(sender.isPaused);
    end();
    await yieldToEventLoop();
    assert.not.ok(sender.isPaused);
  }
});

test.run();
