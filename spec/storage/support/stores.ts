import type { Corruption } from '../../../lib/storage/corruption.ts';
import type { Entry } from '../../../lib/storage/log/entry.ts';
import type { StoreLimits } from '../../../lib/storage/limits.ts';
import type { Log } from '../../../lib/storage/log/log.ts';
import { RECORD_HEADER_BYTES, type RecordRef } from '../../../lib/storage/record.ts';
import { scanLog } from '../../../lib/storage/log/scan.ts';
import { Store, type StoreOptions } from '../../../lib/storage/store.ts';
import type { SimulatedStorage } from './simulated-storage.ts';

/** Small enough that a few hundred records meet every limit. */
const TINY_LIMITS: StoreLimits = {
  journalBytes: 5000,
  residentBytes: 1400 << 10,
  newLogs: 5,
  journalGrowthBytes: 600,
  extentBytes: 1500,
  smallExtentBytes: 300,
  wasteBytes: 3000,
  workPerIteration: 60,
  cacheBytes: 4096,
  minWindowBytes: 200,
};

function throwUncaught(problem: Error | Corruption) {
  queueMicrotask(() => {
    throw problem instanceof Error ? problem : new Error(`${problem.file}: ${problem.reason}`);
  });
}

/** An unexpected failure or corruption fails the spec. */
export const strictOptions: StoreOptions = {
  onFailure: throwUncaught,
  onCorruption: throwUncaught,
  onResourceExhaustion() {},
};

export function openStore({ disk, catalog }: SimulatedStorage, options: Partial<StoreOptions> = {}) {
  return Store.open(disk, catalog, { ...strictOptions, limits: TINY_LIMITS, ...options });
}

export function readBody(record: RecordRef) {
  const start = record.offset + RECORD_HEADER_BYTES;
  return record.slab.bytes.toString('latin1', start, start + record.bodyBytes);
}

/** Appends one record to each of `logs`, as a fanout does. */
export function appendRecord(store: Store, logs: Log[], body: string, durable = true): Entry[] {
  const record = store.arena.allocate(0, body.length, 0);
  record.slab.bytes.write(body, record.offset + RECORD_HEADER_BYTES, 'latin1');
  const entries = logs.map((log) => log.append(record, durable));
  record.slab.release();
  return entries;
}

/** Appends a separate copy of one record to each of `logs`, as a cluster's node receives them. */
export function appendAsReplicas(store: Store, logs: Log[], body: string, durable = true): Entry[] {
  for (const { queue } of logs)
    queue.observer ??= { onAppend() {}, onSettle() {}, onAttribute() {}, onDrop() {}, onCorruption() {} };
  return logs.flatMap((log) => appendRecord(store, [log], body, durable));
}

export const waitUntilDurable = (store: Store) => new Promise<boolean>((resolve) => store.onDurable(resolve));

export async function readBodies(log: Log) {
  const bodies: string[] = [];
  await scanLog(log, 0, (entry) => bodies.push(readBody(entry)) > 0);
  return bodies;
}

export function getLog(store: Store, name: string, logName = 'p0') {
  const queue = store.getOrCreateQueue(name);
  queue.label = { vhost: '/', name };
  return queue.getOrCreateLog(logName);
}
