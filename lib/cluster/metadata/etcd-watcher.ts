import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '../../support/logger.ts';
import type { KeyValue, Keyspace } from '../etcd/keyspace.ts';
import { CLUSTER_KEY, HEAD_KEY } from '../etcd/keys.ts';
import type { RollbackGuard } from '../membership/rollback-guard.ts';

const RETRY_DELAY_MS = 100;

/** A local cache of a subset of etcd's keys. It may receive an item twice, or late. */
export interface WatchCache {
  /** Receives the items of one transaction, and ignores those outside its subset. */
  apply(items: KeyValue[]): void;
  /** Receives all keys as of `revision`. */
  reset(items: KeyValue[], revision: number): void;
}

/** Returns the items under `prefix`, with `prefix` removed from their keys. */
export function selectByPrefix(prefix: string, items: KeyValue[]): KeyValue[] {
  return items
    .filter(({ key }) => key.startsWith(prefix))
    .map((item) => ({ ...item, key: item.key.slice(prefix.length) }));
}

/** Lists and watches etcd to keep the caches current, across lost connections and compactions. */
export class EtcdWatcher {
  private readonly keyspace: Keyspace;
  private readonly caches: WatchCache[];
  private readonly guard: RollbackGuard;
  private readonly log: Logger;
  private revision = 0;
  private isStopped = false;

  constructor(keyspace: Keyspace, caches: WatchCache[], guard: RollbackGuard, log: Logger) {
    this.guard = guard;
    this.keyspace = keyspace;
    this.caches = caches;
    this.log = log;
  }

  async start(): Promise<void> {
    await this.reload();
    void this.watchUntilStopped();
  }

  stop(): void {
    this.isStopped = true;
  }

  private async reload(): Promise<void> {
    const { items, revision } = await this.keyspace.readAll();
    await this.guard.verifyEtcd();
    if (this.isStopped) return;
    for (const cache of this.caches) cache.reset(items, revision);
    this.revision = revision;
  }

  private async watchUntilStopped(): Promise<void> {
    for (
      let hasGap = false;
      !this.isStopped && !this.keyspace.client.isClosed;
      await sleep(RETRY_DELAY_MS, undefined, { ref: false })
    ) {
      try {
        await this.guard.verifyEtcd();
        if (hasGap) await this.reload();
        hasGap = false;
        hasGap = (await this.keyspace.watch(this.revision, (items) => this.apply(items))) === 'cancelled';
      } catch (error) {
        // The history of an etcd that was suspended may not continue from this.revision.
        hasGap ||= this.keyspace.client.suspension !== undefined;
        this.log.debug({ err: error }, 'the watch on etcd has ended');
      }
    }
  }

  private apply(items: KeyValue[]): void {
    if (this.isStopped) return;
    // No node deletes these keys. Ending the watch leaves the caches unchanged, and makes the guard inspect etcd.
    const deleted = items.find(({ key, value }) => value === undefined && (key === HEAD_KEY || key === CLUSTER_KEY));
    if (deleted) throw new Error(`key '${deleted.key}' was deleted at revision ${deleted.revision}`);
    for (const cache of this.caches) cache.apply(items);
    this.revision = items.at(-1)!.revision;
  }
}
