import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { RateTracker } from '../../../lib/management/stats/rates.ts';

/** The rate after each second, when that second brings the given number of events. */
function computeRates(eventsBySecond: number[]) {
  const rates = new RateTracker({ publish: (queue: { count: number }) => queue.count });
  const queue = { count: 0 };
  return eventsBySecond.map((events, second) => {
    queue.count += events;
    rates.recordSample(queue, queue, { timeMs: (second + 2) * 1000, previousMs: (second + 1) * 1000 });
    return rates.getCounters(queue, queue).publish_details.rate;
  });
}

test('a constant load shows its rate from the first second', () => {
  assert.equal(computeRates([0, 0, 7, 7, 7, 7, 7, 7, 7]), [0, 0, 7, 7, 7, 7, 7, 7, 7]);
});

test('a burst leaves the rate window after five seconds, and the next starts a new window', () => {
  assert.equal(computeRates([60, 0, 0, 0, 0, 0, 0, 0, 9]), [60, 30, 20, 15, 12, 0, 0, 0, 9]);
});

test.run();
