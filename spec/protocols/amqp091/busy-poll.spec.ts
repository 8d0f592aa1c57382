import { setImmediate as yieldToEventLoop, setTimeout as sleep } from 'node:timers/promises';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { BusyPoll } from '../../../lib/protocols/amqp091/busy-poll.ts';

const countImmediates = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Immediate').length;

function startsPolling(poll: BusyPoll) {
  const before = countImmediates();
  poll.recordTraffic();
  return countImmediates() > before;
}

/** Returns in the iteration in which the polling ends, so no timer has run since. */
async function waitUntilPollingStops() {
  while (countImmediates() > 0) await yieldToEventLoop();
}

test('traffic starts the polling, and a gap ends it', async () => {
  const poll = new BusyPoll(1);
  assert.ok(startsPolling(poll));
  await waitUntilPollingStops();
  assert.ok(startsPolling(poll));
  await waitUntilPollingStops();
});

test('polling backs off after repeated misses, and restarts later', async () => {
  const poll = new BusyPoll(1);
  let missCount = 0;
  for (; missCount < 20 && startsPolling(poll); missCount++) await waitUntilPollingStops();
  assert.ok(missCount < 20);
  while (!startsPolling(poll)) await sleep(5);
  await waitUntilPollingStops();
});

test('gaps between long runs of traffic cause no backoff', async () => {
  const poll = new BusyPoll(1);
  for (let gap = 0; gap < 20; gap++) {
    assert.ok(startsPolling(poll));
    for (let iteration = 0; iteration < 50; iteration++) {
      poll.recordTraffic();
      await yieldToEventLoop();
    }
    await waitUntilPollingStops();
  }
});

test('a maximum gap of 0 disables polling', () => {
  assert.not.ok(startsPolling(new BusyPoll(0)));
});

test.run();
