import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import type { Store } from '../../storage/store.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import type { Transfer, TransferId } from '../../message/annotations.ts';
import { routingBudget } from '../../broker/routing/routing-budget.ts';
import type { Message } from '../../message/message.ts';
import { ConfirmTracker, type PublishTarget } from '../../broker/confirm-tracker.ts';
import { isRoutingLimitError } from './route-copy.ts';
import { isMarked, readMarkId, type TransferCause, TransferIdAllocator, writeMark } from './transfer-marks.ts';
import { guardCallback } from '../common/fault-boundary.ts';

const MAX_SENDS_PER_ITERATION = 1024;
const MAX_IN_FLIGHT_COUNT = 8192;
/** A target on another node keeps the messages in memory until they are confirmed. */
const MAX_IN_FLIGHT_BYTES = 16 << 20;
const MAX_RETRY_QUEUE_LENGTH = 100_000;
const RETRY_MS = 1000;
/** In the units of `spendWork`. */
const WORK_PER_MESSAGE = 32;
/** A dead letter can cause the next within its publish, so a chain of queues would otherwise overflow the stack. */
const MAX_CALL_DEPTH = 16;

let callDepth = 0;

/** The annotations that identify one attempt to its destinations. */
export type Attempt = Omit<Transfer, 'kind'>;
export type RoutedMessage = { message: Message; targets: readonly PublishTarget[] };

/** A stored message to transfer. It stays in its log until its copies are durable. */
export interface TransferRequest {
  readonly log: Log;
  readonly entry: Entry;
  readonly cause: TransferCause;
  /**
   * Creates the message to send from `stored`, and routes it. The slab of the result is released afterwards. Exceeding
   * the routing budget counts as a nack.
   */
  route(stored: Entry, attempt: Attempt): RoutedMessage | undefined;
  /** Removes the message from its log. */
  removeSource(): void;
  /**
   * Replaces `removeSource` if the message has no target, or only deleted ones. It must remove or replace the record's
   * mark.
   */
  readonly onUnroutable?: () => void;
  /** Replaces the retries if no target has the message and the last one nacks it. It must do the same. */
  readonly onNack?: () => void;
}

type Job = Attempt & {
  readonly request: TransferRequest;
  readonly sequence: number;
  /** Whether the first attempt waits until the record's mark is durable. */
  readonly awaitsMark: boolean;
  /**
   * The targets that have accepted the message or have a confirm pending. Each attempt routes again and excludes them.
   */
  reached: Set<PublishTarget> | undefined;
  pendingCount: number;
  /** Whether another attempt is to come. */
  isAttemptScheduled: boolean;
};

const getUnderlyingTarget = (target: PublishTarget): PublishTarget => target.underlyingTarget ?? target;

/**
 * Moves messages between queues, in order, so that a crash at any point loses none. A nacked message is retried. On one
 * node the copy and the removal share a journal batch. In a cluster they cannot, so the source record gets a mark
 * (`transfer-marks.ts`), and the destination ignores an id that it already has (`transfer-inbox.ts`).
 */
export class MessageTransfer {
  private readonly waiting = new SequenceMap<Job>();
  private nextSequence = 0;
  /** The marks of the jobs with a lower number are durable. */
  private durableWatermark = 0;
  private isMarkFlushScheduled = false;
  private inFlightCount = 0;
  private inFlightBytes = 0;
  private retryQueue: Job[] = [];
  /** Targets that lost their leader with messages in flight. They get no more until the retry, to preserve order. */
  private stalled: Set<PublishTarget> | undefined = undefined;
  private retryTimer: NodeJS.Timeout | undefined = undefined;
  private sentThisIteration = 0;
  private sending = false;
  private stopped = false;
  private readonly store: Store;
  private readonly source: QueueStore;
  private readonly ids: TransferIdAllocator;
  private readonly resume: () => void;
  private readonly startIteration: () => void;

  /**
   * `onCapacity` is called when `isFull` may have ended. Instances that send to other queues from one `source` share
   * `ids`.
   */
  constructor(store: Store, source: QueueStore, onCapacity: () => void, ids = new TransferIdAllocator(source)) {
    this.store = store;
    this.source = source;
    this.ids = ids;
    this.resume = guardCallback(source, () => {
      this.sendWaiting();
      if (!this.stopped && !this.isFull) onCapacity();
    });
    this.startIteration = () => {
      this.sentThisIteration = 0;
      if (this.waiting.size > 0) this.resume();
    };
  }

  /** While true, callers that can wait should not call `add`. */
  get isFull(): boolean {
    return (
      this.waiting.size + this.inFlightCount >= MAX_IN_FLIGHT_COUNT ||
      this.inFlightBytes >= MAX_IN_FLIGHT_BYTES ||
      this.retryQueue.length >= MAX_RETRY_QUEUE_LENGTH
    );
  }

  get hasPendingRetries(): boolean {
    return this.retryQueue.length > 0;
  }

  add(request: TransferRequest): void {
    const { log, entry, cause } = request;
    if (cause === 'local' || !this.source.durability.isReplicated) return this.enqueue(request, undefined, false);
    const id = this.ids.allocate(entry.durable);
    writeMark(log, entry, cause, id);
    this.enqueue(request, id, false);
  }

  /** Continues the transfer of a record that an earlier engine marked. */
  addInherited(request: TransferRequest): void {
    this.enqueue(request, readMarkId(request.log, request.entry.sequence), true);
  }

  /** Removes the messages that wait for a retry and, if `includesUnsent`, those that wait for their first attempt. */
  purge(includesUnsent: boolean): void {
    const jobs = [...this.retryQueue.splice(0), ...(includesUnsent ? this.waiting.drain() : [])];
    for (const job of jobs) {
      job.isAttemptScheduled = false;
      this.finishIfDone(job);
    }
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.retryTimer);
  }

  private enqueue(request: TransferRequest, id: TransferId | undefined, isRetry: boolean): void {
    const sequence = this.nextSequence++;
    // An inherited mark may be on this replica only.
    const awaitsMark = isRetry || id !== undefined;
    const job: Job = {
      request,
      id,
      isRetry,
      sequence,
      awaitsMark,
      reached: undefined,
      pendingCount: 0,
      isAttemptScheduled: true,
    };
    this.waiting.push(sequence, job);
    if (awaitsMark) this.scheduleMarkFlush();
    else if (this.waiting.size === 1) this.sendWaiting();
  }

  private scheduleMarkFlush(): void {
    if (this.isMarkFlushScheduled) return;
    this.isMarkFlushScheduled = true;
    queueMicrotask(guardCallback(this.source, () => this.flushMarks()));
  }

  private flushMarks(): void {
    const { nextSequence } = this;
    this.isMarkFlushScheduled = false;
    if (this.stopped) return;
    this.ids.onDurable(() => {
      this.durableWatermark = nextSequence;
      this.resume();
    });
  }

  private sendWaiting(): void {
    if (this.sending || this.stopped) return;
    if (callDepth >= MAX_CALL_DEPTH) return deferWork(this.resume);
    this.sending = true;
    callDepth++;
    try {
      while (
        !this.stopped &&
        this.waiting.size > 0 &&
        this.inFlightCount < MAX_IN_FLIGHT_COUNT &&
        this.inFlightBytes < MAX_IN_FLIGHT_BYTES &&
        this.sentThisIteration < MAX_SENDS_PER_ITERATION &&
        this.sendFirst()
      ) {
        if (this.sentThisIteration++ === 0) setImmediate(this.startIteration);
      }
    } finally {
      callDepth--;
      this.sending = false;
    }
  }

  /** Returns false if it must wait, and `resume` is then called later. */
  private sendFirst(): boolean {
    const key = this.waiting.firstKey;
    const job = this.waiting.get(key)!;
    const { log, entry, cause } = job.request;
    if (job.awaitsMark && job.sequence >= this.durableWatermark) return false;
    const needsCopy = log.has(entry.sequence) && !(cause === 'local' && job.isRetry);
    if (needsCopy && this.store.isCongested) {
      this.store.onUncongested(this.resume);
      return false;
    }
    if (!spendWork(WORK_PER_MESSAGE + (entry.length >> 10))) {
      deferWork(this.resume);
      return false;
    }
    const stored = needsCopy ? log.read(entry.sequence, this.resume) : undefined;
    if (needsCopy && !stored) return false;
    this.waiting.remove(key);
    job.isAttemptScheduled = false;
    if (stored) this.routeAndSend(job, stored);
    else this.finishIfDone(job);
    return true;
  }

  private routeAndSend(job: Job, stored: Entry): void {
    const { request } = job;
    const startStepCount = routingBudget.totalStepCount;
    let routed: RoutedMessage | undefined;
    try {
      routed = request.route(stored, job);
    } catch (error) {
      if (!isRoutingLimitError(error)) throw error;
      return this.handleNack(job);
    } finally {
      spendWork(routingBudget.totalStepCount - startStepCount);
    }
    if (routed?.targets.length) return this.send(job, routed);
    routed?.message.slab.release();
    if (request.onUnroutable && !job.reached?.size) this.abandon(job, request.onUnroutable);
    else this.finishIfDone(job);
  }

  private send(job: Job, { message, targets: routed }: RoutedMessage): void {
    const { request, reached } = job;
    const { stalled } = this;
    const unreached = reached ? routed.filter((target) => !reached.has(getUnderlyingTarget(target))) : routed;
    const targets = stalled ? unreached.filter((target) => !stalled.has(getUnderlyingTarget(target))) : unreached;
    const trackers = targets.map((target) => {
      const tracker = new ConfirmTracker(true);
      target.publish(message, tracker);
      return tracker;
    });
    message.slab.release();
    if (targets.length < unreached.length) this.scheduleRetry(job);
    const { durability } = this.source;
    if (trackers.every((tracker) => !tracker.nackedTags && tracker.isAtomicWith(durability))) {
      if (job.pendingCount === 0 && !job.isAttemptScheduled) return this.finishIfDone(job);
    }
    if (request.cause === 'local') writeMark(request.log, request.entry, 'local');
    const bytes = message.length;
    job.reached ??= new Set();
    for (const target of targets) job.reached.add(getUnderlyingTarget(target));
    job.pendingCount += targets.length;
    this.inFlightCount += targets.length;
    this.inFlightBytes += targets.length * bytes;
    for (const [index, tracker] of trackers.entries()) {
      tracker.close(
        guardCallback(this.source, () => this.handleConfirm(job, getUnderlyingTarget(targets[index]), tracker, bytes)),
      );
    }
  }

  private handleConfirm(job: Job, target: PublishTarget, tracker: ConfirmTracker, bytes: number): void {
    job.pendingCount--;
    this.inFlightCount--;
    this.inFlightBytes -= bytes;
    // A local copy fails only when the leadership ends, and the next leader has both the copy and the mark or neither.
    if (this.stopped || (tracker.failed && job.request.cause === 'local')) return;
    const isNacked = tracker.nackedTags !== undefined || (job.request.onUnroutable !== undefined && target.isDeleted);
    if (tracker.failed || isNacked) job.reached!.delete(target);
    if (tracker.isInDoubt) {
      (this.stalled ??= new Set()).add(target);
      job.isRetry = true;
      this.scheduleRetry(job);
    } else if (isNacked) this.handleNack(job);
    else this.finishIfDone(job);
    if (!this.sending) this.resume();
  }

  private handleNack(job: Job): void {
    const { onNack } = job.request;
    if (onNack && !job.isAttemptScheduled && !job.reached?.size) this.abandon(job, onNack);
    else this.scheduleRetry(job);
  }

  private finishIfDone(job: Job): void {
    if (job.pendingCount > 0 || job.isAttemptScheduled) return;
    job.request.removeSource();
    if (job.id) this.ids.release(job.id);
  }

  private abandon({ id }: Job, callback: () => void): void {
    callback();
    if (id) this.ids.release(id);
  }

  private scheduleRetry(job: Job): void {
    const { log, entry, cause } = job.request;
    // The wait may outlast the process, and a restart must not deliver a dead letter again.
    if (cause !== 'local' && !isMarked(log, entry.sequence)) writeMark(log, entry, cause);
    if (!job.isAttemptScheduled) this.retryQueue.push(job);
    job.isAttemptScheduled = true;
    this.retryTimer ??= setTimeout(() => this.runRetries(), RETRY_MS);
  }

  private runRetries(): void {
    const jobs = [...this.retryQueue, ...this.waiting.drain()].sort((a, b) => a.sequence - b.sequence);
    for (const job of jobs) this.waiting.push(this.nextSequence++, job);
    this.retryTimer = undefined;
    this.retryQueue = [];
    this.stalled = undefined;
    this.resume();
  }
}
