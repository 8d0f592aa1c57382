import type { Message } from '../../message/message.ts';
import type { Queue } from '../../broker/queue.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { RecordArena, RecordRef } from '../../storage/record.ts';
import { flatMapItems } from '../../runtime/time-slicing.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import { type LeaderHandle, LeaderChangedError } from '../queues/leader-handle.ts';
import { packPartList } from './commit-record.ts';
import { publishWithRetry } from './publish-with-retry.ts';
import { MAX_PART_BYTES, TransactionPart } from './transaction-part.ts';

/** A transaction with more enqueues than this is spread over iterations, which requires the coordinator. */
const MAX_DIRECT_ENQUEUE_COUNT = 20_000;
/** A commit that needs no coordinator is written once and in one iteration, up to the size of this many parts. */
const MAX_DIRECT_PART_COUNT = 8;

/** Calls `send`, and releases `record` once that has settled. */
const sendAndRelease = <Result>(record: RecordRef, send: (record: RecordRef) => Promise<Result>): Promise<Result> =>
  send(record).finally(() => record.slab.release());

/** The confirm tracker of a tx.commit. Queues add their messages to it, and `waitUntilDurable` publishes them all. */
export class ClusterTransaction extends ConfirmTracker {
  private readonly parts = [new TransactionPart()];
  private readonly queues = new Set<ClusterQueue>();
  private enqueueCount = 0;
  private readonly arena: RecordArena;
  private readonly syncedQueues: WeakSet<Queue> | undefined;
  private readonly coordinator: ClusterQueue | undefined;

  /**
   * `coordinator` is the internal queue that logs the vhost's transactions. It is undefined for a deleted vhost, which
   * has no other queue either.
   */
  constructor(arena: RecordArena, coordinator: ClusterQueue | undefined, syncedQueues: WeakSet<Queue> | undefined) {
    super(true);
    this.arena = arena;
    this.coordinator = coordinator;
    this.syncedQueues = syncedQueues;
  }

  add(queue: ClusterQueue, message: Message): void {
    const { parts } = this;
    if (queue.queue.isDeleted) return;
    if (!parts[parts.length - 1].hasCapacityFor(message)) parts.push(new TransactionPart());
    parts[parts.length - 1].add(queue, message);
    this.queues.add(queue);
    this.enqueueCount++;
  }

  override async waitUntilDurable(): Promise<boolean> {
    try {
      for (const queue of this.queues) queue.leaderResolver.throwIfUnavailable();
      return (
        (await (this.canCommitDirectly ? this.publishDirectly() : this.sendToCoordinator())) &&
        (await super.waitUntilDurable())
      );
    } finally {
      for (const part of this.parts) part.release();
    }
  }

  /** Atomic without the coordinator: a batch for one queue, or writes that go only into one local journal batch. */
  private get canCommitDirectly(): boolean {
    if (this.isTooLargeForOneIteration) return false;
    if (this.queues.size === 1) return true;
    return this.enqueueCount <= MAX_DIRECT_ENQUEUE_COUNT && this.queues.values().every((queue) => queue.isLocalOnly);
  }

  private get isTooLargeForOneIteration(): boolean {
    const { parts } = this;
    if (parts.length === 1) return false;
    const bytes = parts.reduce((sum, part) => sum + part.bytes, 0);
    return parts.length > MAX_DIRECT_PART_COUNT || bytes > MAX_DIRECT_PART_COUNT * MAX_PART_BYTES;
  }

  private async publishDirectly(): Promise<boolean> {
    const sent = Array.from(this.queues, (queue) => {
      const messages = flatMapItems(this.parts, (part) => part.getQueueMessages(queue));
      return publishWithRetry(queue, messages, () => !queue.leaderResolver.hasTimedOut);
    });
    return !(await Promise.all(sent)).includes(false);
  }

  /**
   * The coordinator reaches the queues over other links than this node does, so it could overtake earlier publishes.
   * Any response from a queue follows everything sent to it before.
   */
  private async awaitEarlierPublishes(syncedQueues: WeakSet<Queue>): Promise<void> {
    const syncQueue = (target: ClusterQueue): Promise<unknown> =>
      target.runOperation('inspect', { use: false }).then(
        () => syncedQueues.add(target.queue),
        (error: unknown) => {
          if (!target.queue.isDeleted) throw error;
        },
      );
    await Promise.all([...this.queues].filter(({ queue }) => !syncedQueues.has(queue)).map(syncQueue));
  }

  private async sendToCoordinator(): Promise<boolean> {
    if (this.syncedQueues) await this.awaitEarlierPublishes(this.syncedQueues);
    let isRetry = false;
    return this.coordinator!.leaderResolver.callLeader(async (leader) => {
      const record = this.parts.length > 1 ? await this.stageParts(leader) : this.parts[0].pack(this.arena);
      return sendAndRelease(record, () => leader.commit(record, isRetry)).catch((error: unknown) => {
        isRetry ||= error instanceof LeaderChangedError && error.isInDoubt;
        throw error;
      });
    });
  }

  /** Sends each part once the one before it is durable, and returns the record that commits them. */
  private async stageParts(leader: LeaderHandle): Promise<RecordRef> {
    const partSequences: number[] = [];
    for (const part of this.parts) {
      partSequences.push(await sendAndRelease(part.pack(this.arena), (record) => leader.stagePart(record)));
    }
    return packPartList(this.arena, { partSequences });
  }
}
