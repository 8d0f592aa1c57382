import { EventEmitter } from 'node:events';
import type { Logger } from '../../support/logger.ts';
import { type KeyValue, type Keyspace, MAX_TRANSACTION_OPERATIONS, type KeyWrite } from '../etcd/keyspace.ts';
import type { Assignment, VersionedAssignment } from '../replication/assignment.ts';
import { createIterationScheduler } from '../../runtime/scheduler.ts';
import { ASSIGNMENT_PREFIX } from '../etcd/keys.ts';
import { selectByPrefix, type WatchCache } from './etcd-watcher.ts';

const MAX_CONCURRENT_REQUESTS = 4;

type Proposal = { id: string; next: Assignment; expectedRevision: number; onComplete: (isApplied: boolean) => void };

/** Caches every queue's assignment by queue id, and changes assignments by compare-and-swap. */
export class Assignments
  extends EventEmitter<{ change: [id: string, current: VersionedAssignment] }>
  implements WatchCache
{
  private readonly byId = new Map<string, VersionedAssignment>();
  /** The node-scoped queues, whose assignments are not in etcd. Their revisions count from 1. */
  private readonly localIds = new Set<string>();
  private readonly leaderCounts = new Map<string, number>();
  private readonly keyspace: Keyspace;
  private readonly log: Logger;
  private readonly proposals: Proposal[] = [];
  private pendingRequestCount = 0;
  private readonly scheduleSend = createIterationScheduler(() => {
    while (this.proposals.length > 0 && this.pendingRequestCount < MAX_CONCURRENT_REQUESTS) {
      void this.sendProposals(this.proposals.splice(0, MAX_TRANSACTION_OPERATIONS));
    }
  });

  constructor(keyspace: Keyspace, log: Logger) {
    super();
    this.keyspace = keyspace;
    this.log = log;
  }

  get(id: string): VersionedAssignment | undefined {
    return this.byId.get(id);
  }

  getAll(): Iterable<[id: string, current: VersionedAssignment]> {
    return this.byId;
  }

  isLocal(id: string): boolean {
    return this.localIds.has(id);
  }

  addLocal(id: string, assignment: Assignment): void {
    this.localIds.add(id);
    this.set(id, assignment, 1);
  }

  deleteLocal(id: string): void {
    this.localIds.delete(id);
    this.set(id, undefined, Infinity);
  }

  /** Returns the number of queues that `node` leads, excluding transient queues with one replica. */
  getLeaderCount(node: string): number {
    return this.leaderCounts.get(node) ?? 0;
  }

  /**
   * Writes `next` if the assignment is at `expectedRevision`. The proposals of one event-loop iteration are batched,
   * since a failed node may have led thousands of queues.
   */
  proposeAssignment(id: string, next: Assignment, expectedRevision: number, onComplete: Proposal['onComplete']): void {
    if (this.isLocal(id)) return queueMicrotask(() => onComplete(this.swapLocal(id, next, expectedRevision)));
    this.proposals.push({ id, next, expectedRevision, onComplete });
    this.scheduleSend();
  }

  /** Applies `update` if queue `id` is already cached. */
  applyUpdate(id: string, update: VersionedAssignment): void {
    if (this.byId.has(id)) this.set(id, update.assignment, update.revision);
  }

  /** Returns the cached revisions of the assignment keys among `writes`. */
  getKnownRevisions(writes: KeyWrite[]): KeyValue[] {
    return writes.flatMap(({ key }) => {
      const current = key.startsWith(ASSIGNMENT_PREFIX)
        ? this.byId.get(key.slice(ASSIGNMENT_PREFIX.length))
        : undefined;
      return current ? [{ key, revision: current.revision }] : [];
    });
  }

  async reloadKeys(items: KeyValue[]): Promise<void> {
    this.apply((await Promise.all(items.map(({ key }) => this.keyspace.get(key)))).filter(({ value }) => value));
  }

  apply(items: KeyValue[]): void {
    for (const { key, value, revision } of selectByPrefix(ASSIGNMENT_PREFIX, items)) {
      this.set(key, value as Assignment | undefined, revision);
    }
  }

  reset(items: KeyValue[], revision: number): void {
    const kept = new Set(selectByPrefix(ASSIGNMENT_PREFIX, items).map(({ key }) => key));
    for (const id of this.byId.keys()) if (!kept.has(id) && !this.isLocal(id)) this.set(id, undefined, revision);
    this.apply(items);
  }

  private swapLocal(id: string, next: Assignment, expectedRevision: number): boolean {
    if (this.byId.get(id)?.revision !== expectedRevision) return false;
    this.set(id, next, expectedRevision + 1);
    return true;
  }

  private set(id: string, assignment: Assignment | undefined, revision: number): void {
    const old = this.byId.get(id);
    if (old && old.revision >= revision) return;
    if (old) this.adjustLeaderCount(old.assignment, -1);
    if (!assignment) return void this.byId.delete(id);
    const current = { assignment, revision };
    this.adjustLeaderCount(assignment, 1);
    this.byId.set(id, current);
    this.emit('change', id, current);
  }

  private adjustLeaderCount({ leader, transient, copies }: Assignment, change: number): void {
    if (!transient || copies.length > 1) this.leaderCounts.set(leader, this.getLeaderCount(leader) + change);
  }

  private async sendProposals(batch: Proposal[]): Promise<void> {
    const swaps = batch.map(({ id, next, expectedRevision }) => {
      const key = ASSIGNMENT_PREFIX + id;
      return { key, revision: expectedRevision, writes: [{ key, value: next }] };
    });
    this.pendingRequestCount++;
    const results = await this.keyspace.compareAndSwapEach(swaps).catch((error: unknown) => {
      this.log.debug({ err: error }, 'assignments could not be changed');
    });
    this.pendingRequestCount--;
    this.scheduleSend();
    for (const [index, { id, next, onComplete }] of batch.entries()) {
      const result = results?.[index];
      if (result?.isDone) this.applyUpdate(id, { assignment: next, revision: result.revision });
      else if (result?.found.value)
        this.applyUpdate(id, { ...result.found, assignment: result.found.value as Assignment });
      onComplete(result?.isDone ?? false);
    }
  }
}
