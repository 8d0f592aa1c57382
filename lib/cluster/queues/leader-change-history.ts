import type { Queue } from '../../broker/queue.ts';
import type { Promotion } from '../admin/status-types.ts';
import type { ClusterContext } from '../context.ts';
import type { KeyValue } from '../etcd/keyspace.ts';
import type { Assignment } from '../replication/assignment.ts';
import type { WatchCache } from '../metadata/etcd-watcher.ts';

/** The etcd key whose value is the whole history, newest first. */
const PROMOTIONS_KEY = 'promotions';
const MAX_PROMOTIONS = 100;
/** Keeps the writes infrequent, and delays them past the failover that they record. */
const SAVE_INTERVAL_MS = 1000;

/** `revision` is etcd's revision of the new assignment, which orders promotions alike on all nodes. */
type StoredPromotion = Promotion & { queueId: string; revision: number };

/** The newest of both lists. Of two records of one promotion, the one in `stored` is kept. */
function mergePromotions(stored: StoredPromotion[], observed: StoredPromotion[]): StoredPromotion[] {
  const getKey = ({ queueId, epoch }: StoredPromotion): string => `${queueId}/${epoch}`;
  const storedKeys = new Set(stored.map(getKey));
  return [...stored, ...observed.filter((promotion) => !storedKeys.has(getKey(promotion)))]
    .sort((a, b) => b.revision - a.revision || (a.queueId < b.queueId ? -1 : 1))
    .slice(0, MAX_PROMOTIONS);
}

/** The cluster's latest changes of leader. Every node saves those that it observes, unless another already has. */
export class LeaderChangeHistory implements WatchCache {
  private readonly context: ClusterContext;
  private stored: StoredPromotion[] = [];
  private storedRevision = 0;
  private unsaved: StoredPromotion[] = [];
  private saving: Promise<void> | undefined = undefined;

  constructor(context: ClusterContext) {
    this.context = context;
    context.clock.scheduleInterval(SAVE_INTERVAL_MS, () => void this.save());
  }

  /** Newest first, including those that this node has yet to save. */
  get latest(): Promotion[] {
    return mergePromotions(this.stored, this.unsaved).map(({ queueId: _id, revision: _revision, ...rest }) => rest);
  }

  recordChange(queue: Queue, previous: Assignment, { leader: to, epoch, delivered }: Assignment): void {
    const { self, log, assignments } = this.context;
    const { leader: from } = previous;
    // After a missed epoch `from` may be wrong, so the promotion is left to the other nodes if they can know better.
    if (to === from || (epoch !== previous.epoch + 1 && to !== self.node)) return;
    const { id: queueId, vhost, name, hidden } = queue.definition;
    const change = { vhost, queue: name, hidden, from, to, epoch, cause: delivered ? 'handover' : 'failover' } as const;
    this.unsaved.push({ time: Date.now(), ...change, queueId, revision: assignments.get(queueId)!.revision });
    if (this.unsaved.length > 2 * MAX_PROMOTIONS) this.unsaved = mergePromotions([], this.unsaved);
    if (to === self.node) log.info(change, 'leading a queue');
  }

  /** Never rejects: what could not be saved is saved at a later interval. */
  save(): Promise<void> {
    return (this.saving ??= this.writeUnsaved()
      .catch((error: unknown) => this.context.log.debug({ err: error }, 'the promotion history could not be saved'))
      .finally(() => (this.saving = undefined)));
  }

  apply(items: KeyValue[]): void {
    const item = items.find(({ key }) => key === PROMOTIONS_KEY);
    if (item && item.revision > this.storedRevision) this.setStored(item);
  }

  reset(items: KeyValue[]): void {
    this.apply(items);
  }

  private setStored({ value, revision }: Omit<KeyValue, 'key'>): void {
    this.stored = (value ?? []) as StoredPromotion[];
    this.storedRevision = revision;
  }

  private async writeUnsaved(): Promise<void> {
    while (this.unsaved.length > 0) {
      const value = mergePromotions(this.stored, this.unsaved);
      this.unsaved = this.unsaved.filter((promotion) => value.includes(promotion));
      if (this.unsaved.length === 0) return;
      const { storedRevision: revision } = this;
      const writes = [{ key: PROMOTIONS_KEY, value }];
      const result = await this.context.keyspace.compareAndSwap({ key: PROMOTIONS_KEY, revision, writes });
      if (result.isDone) return this.apply([{ ...writes[0], revision: result.revision }]);
      if (revision === this.storedRevision) this.setStored(result.found);
    }
  }
}
