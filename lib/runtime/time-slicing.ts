import { setImmediate as yieldToEventLoop } from 'node:timers/promises';

const SLICE_MS = 4;
const ITEMS_BETWEEN_CLOCK_READS = 32;

let sliceEnd: number | undefined;

/** All jobs in one event-loop iteration share a time slice, so that many short loops count as one long one. */
function getSliceEnd(): number {
  if (sliceEnd === undefined) {
    sliceEnd = performance.now() + SLICE_MS;
    setImmediate(() => (sliceEnd = undefined));
  }
  return sliceEnd;
}

const isSliceExpired = (): boolean => performance.now() >= getSliceEnd();

async function waitForNextSlice(): Promise<void> {
  await yieldToEventLoop();
  getSliceEnd();
}

/** Call between the steps of a job, each of which is slow for a large input. */
export async function yieldIfSliceExpired(): Promise<void> {
  if (isSliceExpired()) await waitForNextSlice();
}

/** Visits every item, and yields to the event loop whenever the time slice has expired. */
export async function forEachYielding<Item>(
  items: Iterable<Item>,
  visit: (item: Item, index: number) => void,
): Promise<void> {
  let index = 0;
  for (const item of items) {
    visit(item, index);
    if (index++ % ITEMS_BETWEEN_CLOCK_READS === 0 && isSliceExpired()) await waitForNextSlice();
  }
}

export async function mapYielding<Item, Result>(
  items: Iterable<Item>,
  convert: (item: Item) => Result,
): Promise<Result[]> {
  const results: Result[] = [];
  await forEachYielding(items, (item) => results.push(convert(item)));
  return results;
}

export async function filterYielding<Item>(items: Iterable<Item>, predicate: (item: Item) => boolean): Promise<Item[]> {
  const matches: Item[] = [];
  await forEachYielding(items, (item) => predicate(item) && matches.push(item));
  return matches;
}

/** Yields batches of `size` items, with an event-loop iteration between them. */
export async function* iterateBatches<Item>(items: readonly Item[], size: number): AsyncGenerator<Item[]> {
  for (let start = 0; start < items.length; start += size) {
    if (start > 0) await yieldToEventLoop();
    yield items.slice(start, start + size);
  }
}

/** All the items of each group. Many times faster than `flatMap` on large groups. */
export function flatMapItems<Group, Item>(
  groups: readonly Group[],
  getItems: (group: Group) => Iterable<Item>,
): Item[] {
  if (groups.length === 1) return Array.from(getItems(groups[0]));
  const items: Item[] = [];
  for (const group of groups) for (const item of getItems(group)) items.push(item);
  return items;
}
