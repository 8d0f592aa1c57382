// One time slice for the callback-driven work of all queues, so that an event-loop iteration does not grow with their
// number. Work that I/O and timers trigger shares one slice, and work that was deferred shares another.
// `time-slicing.ts` does the same for jobs that are async functions.

const SLICE_MS = 25;
/** One unit is about the cost of delivering a small message. */
const UNITS_BETWEEN_CLOCK_READS = 256;

const deferredCallbacks = new Set<() => void>();
let unitsUntilClockRead = UNITS_BETWEEN_CLOCK_READS;
let sliceEnd: number | undefined;
let isRunScheduled = false;

/**
 * Counts `units` of work. Returns false once the slice has expired: the caller stops, and calls `deferWork`.
 * The first call in a deferred callback returns true, so that each makes progress.
 */
export function spendWork(units: number): boolean {
  if (unitsUntilClockRead <= 0 && !renewUnits()) return false;
  unitsUntilClockRead -= units;
  return true;
}

/** Calls `callback` in a later slice, first in first out, and once however often it is passed. It must not throw. */
export function deferWork(callback: () => void): void {
  deferredCallbacks.add(callback);
  scheduleRun();
}

/** Runs `work`, which costs `units`, now if the slice has time left and else in a later one. */
export function runInSlice<Result>(units: number, work: () => Promise<Result>): Promise<Result> {
  return spendWork(units) ? work() : new Promise((resolve) => deferWork(() => resolve(Promise.try(work))));
}

function renewUnits(): boolean {
  const now = performance.now();
  sliceEnd ??= now + SLICE_MS;
  scheduleRun();
  unitsUntilClockRead = now < sliceEnd ? UNITS_BETWEEN_CLOCK_READS : 0;
  return unitsUntilClockRead > 0;
}

function scheduleRun(): void {
  if (!isRunScheduled) setImmediate(runDeferred);
  isRunScheduled = true;
}

/** Each callback gets an equal share of the slice. Those that the slice does not reach go first in the next. */
function runDeferred(): void {
  const runEnd = performance.now() + SLICE_MS;
  let remainingCount = deferredCallbacks.size;
  isRunScheduled = false;
  for (const callback of deferredCallbacks) {
    const now = performance.now();
    if (remainingCount === 0 || now >= runEnd) break;
    deferredCallbacks.delete(callback);
    sliceEnd = now + (runEnd - now) / remainingCount--;
    unitsUntilClockRead = UNITS_BETWEEN_CLOCK_READS;
    callback();
  }
  sliceEnd = undefined;
  unitsUntilClockRead = UNITS_BETWEEN_CLOCK_READS;
  if (deferredCallbacks.size > 0) scheduleRun();
}
