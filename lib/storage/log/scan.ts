import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Entry } from './entry.ts';
import type { Log } from './log.ts';
import { getRecordTime } from '../record.ts';

const RECORDS_PER_ITERATION = 2000;

/** Visits the unsettled records of `log` in order until `visit` returns false. Awaits reads and yields as needed. */
export async function scanLog(log: Log, from: number, visit: (entry: Entry) => boolean): Promise<void> {
  let next = from;
  let stopped = false;
  const shouldContinue = (): boolean => !stopped && log.findFirstSequence(next) < Infinity;
  while (shouldContinue()) {
    await new Promise<void>((resolve, reject) => {
      const scanBatch = (): void => {
        try {
          for (let visited = 0; visited < RECORDS_PER_ITERATION && shouldContinue(); visited++) {
            const entry = log.read(next, scanBatch);
            if (!entry) return;
            next = entry.sequence + 1;
            stopped = !visit(entry);
          }
          resolve();
        } catch (error) {
          reject(error as Error);
        }
      };
      scanBatch();
    });
    if (shouldContinue()) await yieldToEventLoop();
  }
}

/** The sequence number of the first unsettled record whose time is `time` or later, or else the log's next one. */
export async function seekTime(log: Log, time: number): Promise<number> {
  const { extents } = log;
  const from = extents.find((extent) => extent.newestTime >= time)?.first ?? extents.at(-1)?.end ?? 0;
  let found: number | undefined;
  await scanLog(log, from, (entry) => {
    if (getRecordTime(entry) >= time) found = entry.sequence;
    return found === undefined;
  });
  return found ?? log.nextSequence;
}
