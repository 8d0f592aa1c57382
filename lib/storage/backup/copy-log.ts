import { setTimeout as sleep } from 'node:timers/promises';
import type { Log } from '../log/log.ts';
import { scanLog } from '../log/scan.ts';
import type { Store } from '../store.ts';

const CONGESTION_POLL_MS = 10;

/** Copies the records and attributes of `source`, which must not change. False if `targetStore` has no disk space. */
export async function copyLog(source: Log, target: Log, targetStore: Store): Promise<boolean> {
  while (source.findFirstSequence(target.nextSequence) < Infinity) {
    // `Store.waitUntilUncongested` would also wait for disk space, without a timeout.
    while (targetStore.isCongested) {
      if (targetStore.diskBudget.isExhausted) return false;
      await sleep(CONGESTION_POLL_MS);
    }
    await scanLog(source, target.nextSequence, (entry) => {
      target.append(entry, true, entry.sequence);
      return !targetStore.isCongested;
    });
  }
  if (target.nextSequence < source.nextSequence) target.setNextSequence(source.nextSequence);
  for (const [key, value] of source.attributes ?? []) target.setAttribute(key, value, true);
  target.deliveredWatermark = target.nextSequence;
  return true;
}
