import { type KeyValue, type Keyspace, MAX_TRANSACTION_OPERATIONS } from '../etcd/keyspace.ts';
import { APPLIED_PREFIX, TOMBSTONE_PREFIX, type Tombstone } from '../etcd/keys.ts';
import { selectByPrefix, type WatchCache } from './etcd-watcher.ts';

/** About 3 MB in etcd. A node that misses a tombstone quarantines the queue's messages instead of deleting them. */
const MAX_TOMBSTONES = 20_000;

/** The proof that a queue was deleted, kept in etcd until every member has applied the deletion. */
export class Tombstones implements WatchCache {
  private readonly byQueueId = new Map<string, Tombstone & { revision: number }>();
  private readonly appliedRevisions = new Map<string, number>();

  has(queueId: string): boolean {
    return this.byQueueId.has(queueId);
  }

  apply(items: KeyValue[]): void {
    for (const { key: id, value, revision } of selectByPrefix(TOMBSTONE_PREFIX, items)) {
      if (value) this.byQueueId.set(id, { ...(value as Tombstone), revision });
      else this.byQueueId.delete(id);
    }
    for (const { key: node, value } of selectByPrefix(APPLIED_PREFIX, items)) {
      if (value === undefined) this.appliedRevisions.delete(node);
      else this.appliedRevisions.set(node, value as number);
    }
  }

  reset(items: KeyValue[]): void {
    this.byQueueId.clear();
    this.appliedRevisions.clear();
    this.apply(items);
  }

  /**
   * Returns the keys that none of `members` needs. Past `maxCount` it adds the tombstones of the newest queues, of
   * which a node that is down is the least likely to have a replica.
   */
  findObsoleteKeys(members: string[], maxCount = MAX_TOMBSTONES): string[] {
    const appliedByAll = Math.min(...members.map((node) => this.appliedRevisions.get(node) ?? 0));
    const { applied = [], pending = [] } = Object.groupBy(this.byQueueId, ([, { revision }]) =>
      revision <= appliedByAll ? 'applied' : 'pending',
    );
    const excess = pending.length > maxCount ? pending.sort(([, a], [, b]) => a.created - b.created) : [];
    const formerMembers = this.appliedRevisions.keys().filter((node) => !members.includes(node));
    return [
      ...[...applied, ...excess.slice(maxCount)].map(([id]) => TOMBSTONE_PREFIX + id),
      ...formerMembers.map((node) => APPLIED_PREFIX + node),
    ];
  }

  async deleteObsoleteKeys(keyspace: Keyspace, members: string[]): Promise<void> {
    const keys = this.findObsoleteKeys(members);
    while (keys.length > 0) await keyspace.deleteKeys(keys.splice(-MAX_TRANSACTION_OPERATIONS));
  }
}
