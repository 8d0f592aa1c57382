import { setTimeout as sleep } from 'node:timers/promises';
import type { Message } from '../../message/message.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import type { RecordRef } from '../../storage/record.ts';
import { scanLog } from '../../storage/log/scan.ts';
import { yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { LeaderChangedError } from '../queues/leader-handle.ts';
import { HEAD_KEY } from '../etcd/keys.ts';
import { waitUntilDurable } from '../durability.ts';
import { type CommitContents, selectMessages, PART_LOG_NAME, readPart, unpackCommit } from './commit-record.ts';
import { publishWithRetry } from './publish-with-retry.ts';
import { MAX_PART_BYTES } from './transaction-part.ts';

export const COMMIT_LOG_NAME = 'commits';
const RETRY_MS = 500;

/**
 * Makes a vhost's transactions atomic. Runs on the leader of its internal queue of prepared messages. Nothing is
 * published before the commit record is on the followers, and the record stays until all messages are durable, so that
 * the next leader can complete the transaction.
 */
export class TransactionCoordinator {
  /** Rises while large transactions make progress. */
  appliedPartCount = 0;
  private readonly queueManager: ClusterQueueManager;
  private readonly store: QueueStore;
  private readonly pendingTransactions = new Set<Promise<boolean>>();
  /** By sequence number, the parts that no commit record lists yet, and the session that staged each. */
  private readonly stagedParts = new Map<number, object | undefined>();
  private isStopped = false;

  constructor(queueManager: ClusterQueueManager, store: QueueStore) {
    this.queueManager = queueManager;
    this.store = store;
    void this.resumeInheritedCommits();
  }

  /** Resolves to the part's sequence number once it is durable. It has no effect until a commit record lists it. */
  async stagePart(record: RecordRef, session: object): Promise<number> {
    const { sequence } = this.store.getOrCreateLog(PART_LOG_NAME).append(record, true);
    this.stagedParts.set(sequence, session);
    if (!(await waitUntilDurable(this.store.durability))) this.stop();
    if (this.isStopped) throw new LeaderChangedError();
    return sequence;
  }

  /** Removes the parts that `session` has staged and not committed. Those of earlier leaders have no session. */
  discardParts(session: object | undefined): void {
    for (const [sequence, owner] of this.stagedParts) {
      if (owner !== session || this.isStopped) continue;
      this.stagedParts.delete(sequence);
      this.store.getOrCreateLog(PART_LOG_NAME).settleRange(sequence, sequence + 1);
    }
  }

  /** Resolves, once the transaction is applied, to whether no queue nacked a message. */
  async commit(record: RecordRef, isRetry: boolean): Promise<boolean> {
    const isAccepted = await this.trackTransaction(
      this.store.getOrCreateLog(COMMIT_LOG_NAME).append(record, true),
      isRetry,
    );
    if (this.isStopped) throw new LeaderChangedError(true);
    return isAccepted;
  }

  /** Resolves once all transactions started so far have completed. */
  async waitForPendingTransactions(): Promise<void> {
    await Promise.all(this.pendingTransactions);
  }

  stop(): void {
    this.isStopped = true;
  }

  private async resumeInheritedCommits(): Promise<void> {
    const { logs } = this.store;
    const [commitLog, partLog] = [logs.get(COMMIT_LOG_NAME), logs.get(PART_LOG_NAME)];
    for (let sequence = -1; partLog && (sequence = partLog.findFirstSequence(sequence + 1)) < Infinity;) {
      this.stagedParts.set(sequence, undefined);
    }
    if (commitLog) {
      const inheritedBelow = commitLog.nextSequence;
      await scanLog(commitLog, 0, (entry) => {
        const isInherited = entry.sequence < inheritedBelow && !this.isStopped;
        if (isInherited) void this.trackTransaction(entry, true);
        return isInherited;
      });
    }
    this.discardParts(undefined);
  }

  private trackTransaction(entry: Entry, isRetry: boolean): Promise<boolean> {
    const operation = this.applyTransaction(entry, isRetry).finally(() => this.pendingTransactions.delete(operation));
    this.pendingTransactions.add(operation);
    return operation;
  }

  private async applyTransaction(entry: Entry, isRetry: boolean): Promise<boolean> {
    const { queueManager, store } = this;
    const contents = unpackCommit(queueManager.context.store.arena, entry);
    for (const sequence of contents.partSequences) this.stagedParts.delete(sequence);
    // After one failed write, no later write of this epoch becomes durable.
    if (!(await waitUntilDurable(store.durability))) this.stop();
    let isAccepted = await this.publishQueueBatches(contents, isRetry);
    for (const sequence of contents.partSequences) if (!(await this.applyPart(sequence, isRetry))) isAccepted = false;
    if (!this.isStopped) store.getOrCreateLog(COMMIT_LOG_NAME).settle(entry);
    return isAccepted;
  }

  /** A part is removed once it is in its queues, so the next leader continues after it. */
  private async applyPart(sequence: number, isRetry: boolean): Promise<boolean> {
    if (this.isStopped) return true;
    const { queueManager, store } = this;
    const contents = await readPart(queueManager.context.store.arena, store, sequence);
    if (!contents) return true;
    const isAccepted = await this.publishQueueBatches(contents, isRetry);
    if (!this.isStopped) store.getOrCreateLog(PART_LOG_NAME).settleRange(sequence, sequence + 1);
    this.appliedPartCount++;
    return isAccepted;
  }

  /** Releases `messages`. Resolves to whether no queue has nacked one. */
  private async publishQueueBatches({ messages, queueBatches }: CommitContents, isRetry: boolean): Promise<boolean> {
    const sent: Promise<boolean>[] = [];
    let pendingBytes = 0;
    for (const [id, ranges] of queueBatches) {
      // A link encrypts all data of one iteration together, so a wide fanout must not send every batch at once.
      if (pendingBytes > MAX_PART_BYTES) {
        await Promise.all(sent);
        pendingBytes = 0;
      }
      const queueBatch = selectMessages(ranges, messages);
      for (const { length } of queueBatch) pendingBytes += length;
      sent.push(this.publishToQueue(id, queueBatch, isRetry));
      // A node that misses heartbeats during a wide fanout is replaced, and the next leader would start over.
      await yieldIfSliceExpired();
    }
    const results = await Promise.all(sent);
    for (const { slab } of messages) slab.release();
    return !results.includes(false);
  }

  private async publishToQueue(id: string, messages: Message[], isRetry: boolean): Promise<boolean> {
    const { queues } = this.queueManager;
    while (!this.isStopped && !queues.has(id) && !(await this.syncDefinitions()))
      await sleep(RETRY_MS, 0, { ref: false });
    const queue = queues.get(id);
    return this.isStopped || !queue || publishWithRetry(queue, messages, () => !this.isStopped, isRetry);
  }

  /**
   * An unknown queue is either deleted or newer than the local definitions. Resolves to whether those are now current.
   */
  private async syncDefinitions(): Promise<boolean> {
    const { keyspace, definitions } = this.queueManager.context;
    const head = await keyspace.get(HEAD_KEY).catch(() => undefined);
    return head !== undefined && definitions.waitForRevision(head.revision);
  }
}
