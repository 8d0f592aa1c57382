import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { RECORD_HEADER_BYTES } from '../../storage/record.ts';
import { scanLog } from '../../storage/log/scan.ts';
import type { OperationOutput } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';

/**
 * Each record is a `BatchDescriptor` as JSON. Its attribute counts the batch's messages that their destination nacked.
 */
const LOG_NAME = 'jobs';
/** A job repeats only its latest batch, so this many jobs can share a queue across a leader change. */
const MAX_COMPLETED_BATCHES = 32;

/** What the next leader needs to finish a batch and to report it. */
export type BatchDescriptor = {
  batchId: string | undefined;
  /** The queue of a move. */
  destination: string | undefined;
  /** Those that are being moved. */
  messages: [id: string, deliveryCount: number][];
  includedCount: number;
  /** Messages that were selected, and had no usable destination. */
  excludedCount: number;
  lastId: string | undefined;
};

type StoredDescriptor = { log: Log; entry: Entry };

/** One batch of a delete, move or redrive job. */
export class MoveBatch {
  readonly descriptor: BatchDescriptor;
  readonly stored: StoredDescriptor | undefined;
  /** Resolved while no message of the batch is in transfer, and when the engine stops. */
  completion = Promise.withResolvers<void>();
  pendingCount = 0;
  private skippedCount: number;

  constructor(descriptor: BatchDescriptor, stored: StoredDescriptor | undefined) {
    this.descriptor = descriptor;
    this.stored = stored;
    this.skippedCount = stored?.log.attributes?.get(stored.entry.sequence) ?? 0;
    this.completion.resolve();
  }

  get result(): OperationOutput<'relocate'> {
    const { includedCount, excludedCount, lastId } = this.descriptor;
    return { done: includedCount - this.skippedCount, skipped: excludedCount + this.skippedCount, last: lastId };
  }

  addPending(): void {
    if (this.pendingCount++ === 0) this.completion = Promise.withResolvers();
  }

  completePending(): void {
    if (--this.pendingCount === 0) this.completion.resolve();
  }

  recordSkip(): void {
    const { stored } = this;
    this.skippedCount++;
    stored?.log.setAttribute(stored.entry.sequence, this.skippedCount, stored.entry.durable);
  }
}

/**
 * A queue's running and latest batches. A replicated queue stores them, since a request is repeated on its next leader.
 */
export class BatchHistory {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  /** Oldest first. */
  private readonly batches = new Set<MoveBatch>();
  private loading: Promise<void> | undefined = undefined;

  constructor(queue: Queue, store: QueueStore) {
    this.queue = queue;
    this.store = store;
  }

  /** Await it before any other call. */
  load(): Promise<void> {
    return (this.loading ??= this.readDescriptors());
  }

  find(batchId: string | undefined): MoveBatch | undefined {
    return batchId === undefined
      ? undefined
      : this.batches.values().find((batch) => batch.descriptor.batchId === batchId);
  }

  /** By message id, the latest batch that included the message. */
  indexMembers(): Map<string, { batch: MoveBatch; deliveryCount: number }> {
    const members = new Map<string, { batch: MoveBatch; deliveryCount: number }>();
    for (const batch of this.batches) {
      for (const [id, deliveryCount] of batch.descriptor.messages) members.set(id, { batch, deliveryCount });
    }
    return members;
  }

  add(descriptor: BatchDescriptor): MoveBatch {
    const { isReplicated } = this.store.durability;
    const completed = [...this.batches].filter(({ pendingCount }) => pendingCount === 0);
    for (const batch of isReplicated ? completed.slice(0, -MAX_COMPLETED_BATCHES) : completed) {
      this.batches.delete(batch);
      batch.stored?.log.settle(batch.stored.entry);
    }
    const batch = new MoveBatch(descriptor, isReplicated ? this.writeDescriptor(descriptor) : undefined);
    this.batches.add(batch);
    return batch;
  }

  stop(): void {
    for (const { completion } of this.batches) completion.resolve();
  }

  private writeDescriptor(descriptor: BatchDescriptor): StoredDescriptor {
    const { queue, store } = this;
    const log = store.getOrCreateLog(LOG_NAME);
    const json = Buffer.from(JSON.stringify(descriptor));
    const record = queue.vhost.broker.store.arena.allocateDedicated(json.length, 0, Date.now());
    record.slab.bytes.set(json, record.offset + RECORD_HEADER_BYTES);
    const entry = log.append(record, store.persistsAllMessages || queue.isDurable);
    record.slab.release();
    return { log, entry };
  }

  private async readDescriptors(): Promise<void> {
    const log = this.store.logs.get(LOG_NAME);
    if (!log) return;
    await scanLog(log, 0, (entry) => {
      const json = entry.slab.bytes.toString('utf8', entry.offset + RECORD_HEADER_BYTES, entry.offset + entry.length);
      this.batches.add(new MoveBatch(JSON.parse(json) as BatchDescriptor, { log, entry }));
      return true;
    });
  }
}
