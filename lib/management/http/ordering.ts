import { filterYielding, forEachYielding, iterateBatches } from '../../runtime/time-slicing.ts';

export type Comparator<Item> = (a: Item, b: Item) => number;

const SAMPLE_SIZE = 1000;
/** In sample indexes: over three standard deviations of a rank, so the bounds seldom miss. */
const SAMPLE_MARGIN = 50;
const SORT_BATCH_SIZE = 4096;

export function compareValues(a: string | number, b: string | number): number {
  if (typeof a !== typeof b) return typeof a === 'number' ? -1 : 1;
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

async function mergeSorted<Item>(left: Item[], right: Item[], compare: Comparator<Item>): Promise<Item[]> {
  const result: Item[] = [];
  let rightIndex = 0;
  function* generateMergedItems(): Iterable<Item> {
    for (const item of left) {
      while (rightIndex < right.length && compare(right[rightIndex], item) < 0) yield right[rightIndex++];
      yield item;
    }
  }
  await forEachYielding(generateMergedItems(), (item) => result.push(item));
  return result.concat(right.slice(rightIndex));
}

/** A merge sort that yields to the event loop. */
async function sortYielding<Item>(items: readonly Item[], compare: Comparator<Item>): Promise<Item[]> {
  const runs: Item[][] = [];
  for await (const batch of iterateBatches(items, SORT_BATCH_SIZE)) runs.push(batch.sort(compare));
  while (runs.length > 1) runs.push(await mergeSorted(runs.shift()!, runs.shift()!, compare));
  return runs[0] ?? [];
}

/**
 * `items.toSorted(compare).slice(start, end)` in about linear time. A sorted sample gives two items that lie on
 * either side of the range, and only what is between them is sorted.
 */
export async function selectSortedRange<Item>(
  items: readonly Item[],
  compare: Comparator<Item>,
  start: number,
  end: number,
): Promise<Item[]> {
  const stride = Math.floor(items.length / SAMPLE_SIZE);
  if (stride > 1) {
    const sample = Array.from({ length: Math.ceil(items.length / stride) }, (_, index) => items[index * stride]).sort(
      compare,
    );
    const low: Item | undefined = sample[Math.floor(start / stride) - SAMPLE_MARGIN];
    const high: Item | undefined = sample[Math.ceil(end / stride) + SAMPLE_MARGIN];
    let precedingCount = 0;
    const candidates = await filterYielding(items, (item) => {
      if (high !== undefined && compare(item, high) > 0) return false;
      if (low === undefined || compare(item, low) >= 0) return true;
      precedingCount++;
      return false;
    });
    if (precedingCount <= start && precedingCount + candidates.length >= Math.min(end, items.length)) {
      return (await sortYielding(candidates, compare)).slice(start - precedingCount, end - precedingCount);
    }
  }
  return (await sortYielding(items, compare)).slice(start, end);
}
