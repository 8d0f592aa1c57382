import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Corruption } from './corruption.ts';
import { openDataDirectory } from './data-directory.ts';
import { CATALOG_DIRECTORIES } from './format.ts';
import { scanLog } from './log/scan.ts';
import type { Store } from './store.ts';

export type IntegrityReport = {
  /** Valid records, summed over all queues. */
  messages: number;
  /** One for each file, queue and reason. */
  corruption: Corruption[];
};

async function readAllRecords(store: Store): Promise<number> {
  let messages = 0;
  for (const queue of store.queues.values()) {
    for (const log of queue.logs.values()) {
      let bodyBytes = 0;
      await scanLog(log, 0, (entry) => {
        messages++;
        bodyBytes += entry.bodyBytes;
        return true;
      });
      // A lost journal batch leaves the total wrong, and length limits drop messages based on it.
      log.correctBodyBytes(bodyBytes);
    }
  }
  return messages;
}

/**
 * Verifies every record of a directory that no broker is using, and quarantines the corrupt ones.
 * With `repair` it also continues past errors that abort a broker's startup.
 */
export async function verifyDataDirectory(path: string, repair: boolean): Promise<IntegrityReport> {
  const { result: messages, corruption } = await withDataDirectory(path, repair, readAllRecords);
  return { messages, corruption };
}

/** Opens an existing directory that no broker is using, for the duration of `operation`. */
export async function withDataDirectory<Result>(
  path: string,
  repair: boolean,
  operation: (store: Store) => Promise<Result>,
): Promise<{ result: Result; corruption: Corruption[] }> {
  if (!CATALOG_DIRECTORIES.some((directory) => existsSync(join(path, directory)))) {
    throw new Error(`${path} is not a data directory; check --data-dir`);
  }
  const corruptionByKey = new Map<string, Corruption>();
  const { promise: failure, resolve: fail } = Promise.withResolvers<unknown>();
  const store = await openDataDirectory(path, {
    repair,
    onFailure: fail,
    onResourceExhaustion: fail,
    onCorruption({ bytes: _bytes, ...corruption }) {
      const key = JSON.stringify([corruption.file, corruption.queue, corruption.reason]);
      const existing = corruptionByKey.get(key);
      if (!existing) corruptionByKey.set(key, corruption);
      else if (corruption.messages) existing.messages! += corruption.messages;
    },
  });
  const failed = failure.then((error) => Promise.reject(error as Error));
  const result = await Promise.race([failed, operation(store)]).finally(() => store.close());
  // Closing writes too, and may be what fails.
  return Promise.race([failed, Promise.resolve({ result, corruption: [...corruptionByKey.values()] })]);
}
