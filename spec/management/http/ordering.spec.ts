import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { selectSortedRange } from '../../../lib/management/http/ordering.ts';

const COUNT = 20_000;
const compareAscending = (a: number, b: number) => a - b;
const INPUT_ORDERS: Record<string, (index: number) => number> = {
  sorted: (index) => index,
  reversed: (index) => COUNT - index,
  scattered: (index) => (index * 7919) % COUNT,
  'all equal': () => 1,
  'misleading to a sample': (index) => (index % 20 === 0 ? index : COUNT + index),
};

for (const [name, getValue] of Object.entries(INPUT_ORDERS)) {
  test(`every page of a list that is ${name} equals that page of a full sort`, async () => {
    const items = Array.from({ length: COUNT }, (_, index) => getValue(index));
    const sorted = items.toSorted(compareAscending);
    assert.is((await selectSortedRange(items, compareAscending, 0, COUNT)).join(), sorted.join());
    for (let start = 0; start < COUNT + 1000; start += 997) {
      assert.equal(
        await selectSortedRange(items, compareAscending, start, start + 100),
        sorted.slice(start, start + 100),
      );
    }
  });
}

test('a page costs a few comparisons an item, not a sort', async () => {
  const items = Array.from({ length: COUNT }, (_, index) => INPUT_ORDERS.scattered(index));
  let comparisons = 0;
  await selectSortedRange(items, (a, b) => (comparisons++, a - b), 10_000, 10_100);
  assert.ok(comparisons < 4 * COUNT, `${comparisons} comparisons`);
});

test.run();
