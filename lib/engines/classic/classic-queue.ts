import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getTransferKind, hasAnnotations, isTransferRetry } from '../../message/annotations.ts';
import { createInvalidArgumentError } from '../../broker/arguments.ts';
import { getExpirationMs, isPersistent, type Message, getPriority } from '../../message/message.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { TransferInbox } from '../transfers/transfer-inbox.ts';
import { ConsumerRing } from '../common/consumer-ring.ts';
import { Deduplication } from '../common/deduplication.ts';
import { Dispatcher } from './dispatcher.ts';
import type {
  Consumer,
  OperationHandlers,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import { hasOwnExpiration, recordExpiration } from './expiry.ts';
import { PrioritySubQueues } from '../common/priority-sub-queues.ts';
import { QueueAutoDeleter } from './queue-auto-deleter.ts';
import { browseMessages, createSnapshot } from '../common/message-admin.ts';
import { dispatchOperation } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import { deadLetterRejectedPublish } from './rejected-publishes.ts';
import { Retries } from './retries.ts';

/** A consumer with one of these expects the messages to stay, or to get only some of them. */
const STREAM_CONSUMER_ARGUMENTS = ['x-stream-offset', 'x-stream-filter', 'x-stream-match-unfiltered'];

/** A queue that deletes each message when it is acknowledged: the types `classic` and `quorum`. */
export class ClassicQueue implements QueueEngine {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  private readonly subQueues: PrioritySubQueues;
  private readonly consumers: ConsumerRing;
  private readonly dispatcher: Dispatcher;
  private readonly isDurable: boolean;
  private readonly isQuorum: boolean;
  private readonly maxPriority: number;
  private autoDeleter: QueueAutoDeleter | undefined = undefined;
  private deduplication: Deduplication | undefined = undefined;
  private inbox: TransferInbox | undefined = undefined;
  private stopped = false;
  private published = 0;

  constructor(queue: Queue, store: QueueStore) {
    this.queue = queue;
    this.store = store;
    this.subQueues = new PrioritySubQueues(store);
    this.consumers = new ConsumerRing(queue.settings['single-active-consumer'] ?? false);
    this.dispatcher = new Dispatcher(queue, this.subQueues, this.consumers);
    this.isDurable = queue.isDurable;
    this.isQuorum = queue.definition.type === 'quorum';
    this.maxPriority = queue.settings['max-priority'] ?? 0;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    if (this.stopped) return this.queue.isDeleted ? undefined : tracker.nack();
    if (this.deduplication) this.deduplication.publish(message, tracker);
    else this.accept(message, tracker);
  }

  accept(message: Message, tracker: ConfirmTracker): boolean {
    if (!hasAnnotations(message)) return this.append(message, tracker);
    return (this.inbox ??= new TransferInbox(this.store, this)).accept(message, tracker);
  }

  append(message: Message, tracker: ConfirmTracker): boolean {
    const { dispatcher } = this;
    const { gate } = dispatcher;
    const head = this.subQueues.findFirstReady();
    // If no message is ahead of it, a message goes to a waiting consumer regardless of the TTL and the length limit.
    const consumer = dispatcher.findConsumerForArrival(head);
    if (!consumer && dispatcher.limit?.rejectsPublish(this.subQueues, message.bodyBytes)) {
      this.rejectPublish(message, tracker);
      return false;
    }
    this.published++;
    if (consumer && !gate) this.consumers.advance();
    if (consumer?.noAck && !gate) {
      dispatcher.delivered++;
      consumer.deliver(message, undefined, isTransferRetry(message));
      return true;
    }

    const subQueue = this.subQueues.getSubQueue(
      this.maxPriority > 0 ? Math.min(getPriority(message), this.maxPriority) : 0,
    );
    const durable = this.shouldPersist(message);
    const entry = subQueue.log.append(message, durable);
    if (durable) tracker.waitFor(this.store.durability);
    if (hasOwnExpiration(message)) {
      recordExpiration(subQueue.log, durable);
      dispatcher.watchExpiry();
    }
    if (!consumer) dispatcher.onEnqueued(subQueue, head);
    else if (gate) gate.addExemption(subQueue, entry);
    else dispatcher.deliver(consumer, subQueue, entry);
    return true;
  }

  wouldDiscard(message: Message): boolean {
    const { dispatcher, subQueues } = this;
    if (dispatcher.findConsumerForArrival(subQueues.findFirstReady())) return false;
    const ttl = Math.min(this.queue.settings['message-ttl'] ?? Infinity, getExpirationMs(message));
    return ttl === 0 || (dispatcher.limit?.isExceeded(subQueues, 1, message.bodyBytes) ?? false);
  }

  shouldPersist(message: Message): boolean {
    return this.store.persistsAllMessages || (this.isDurable && (this.isQuorum || isPersistent(message)));
  }

  async consume(consumer: Consumer): Promise<void> {
    if ('x-group' in consumer.arguments) {
      throw createInvalidArgumentError('x-group', this.queue.resourceDescription, 'only a stream has consumer groups');
    }
    const streamArgument = STREAM_CONSUMER_ARGUMENTS.find((name) => name in consumer.arguments);
    if (streamArgument)
      throw createInvalidArgumentError(streamArgument, this.queue.resourceDescription, 'only a stream takes it');
    this.consumers.add(consumer, this.queue.resourceDescription);
    await this.autoDeleter?.onConsumerCountChanged(this.consumers.size);
  }

  async cancel(consumer: Consumer): Promise<void> {
    if (!this.consumers.remove(consumer)) return;
    this.dispatcher.scheduleDispatch();
    await this.autoDeleter?.onConsumerCountChanged(this.consumers.size);
  }

  isInactive(consumer: Consumer): boolean {
    return this.consumers.isInactive(consumer);
  }

  wake(consumer: Consumer): void {
    this.consumers.wake(consumer);
    this.dispatcher.dispatch();
  }

  get(consumer: Consumer): Promise<boolean> {
    this.autoDeleter?.recordUse();
    return this.dispatcher.get(consumer);
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    const handlers: OperationHandlers = {
      inspect: ({ use }) => {
        if (use) this.autoDeleter?.recordUse();
        this.dispatcher.runScheduledDispatch();
        return this.getStats();
      },
      purge: () => this.purge(),
      browse: (request) =>
        request.retrying
          ? (this.dispatcher.settlement.retries?.browse(request) ?? [])
          : browseMessages(this.subQueues.all, request),
      snapshot: () => createSnapshot(this.subQueues),
      relocate: (request) => this.dispatcher.settlement.runBatch(request),
    };
    return dispatchOperation(this.queue, handlers, name, input);
  }

  getStats(): QueueStats {
    const { subQueues, published } = this;
    const { delivered, redelivered, settlement } = this.dispatcher;
    return {
      ready: Math.max(0, subQueues.sum('ready')),
      unacknowledged: subQueues.sum('unackedCount'),
      readyBytes: Math.max(0, subQueues.sum('readyBytes')),
      unacknowledgedBytes: subQueues.sum('unackedBytes'),
      consumers: this.consumers.size,
      delayed: settlement.retries?.waitingCount,
      deadLetters: settlement.retainedLog?.count,
      published,
      delivered,
      redelivered,
      acknowledged: settlement.acknowledged,
    };
  }

  reconfigure(): void {
    if (this.stopped) return;
    const { queue, store, dispatcher } = this;
    dispatcher.settlement.start();
    if (Retries.isRequired(queue, store))
      dispatcher.settlement.retries ??= new Retries(queue, store, this.subQueues, () => dispatcher.reconcileHead());
    this.deduplication = Deduplication.reconcile(this.deduplication, queue, store, this);
    if (QueueAutoDeleter.isRequired(queue))
      this.autoDeleter ??= new QueueAutoDeleter(queue, store, this.consumers.size);
    this.autoDeleter?.reconfigure();
    dispatcher.reconfigure();
  }

  stop(reason: 'deleted' | 'stopped'): void {
    this.stopped = true;
    this.autoDeleter?.stop();
    this.dispatcher.stop();
    this.deduplication?.stop();
    for (const consumer of this.consumers.clear()) if (reason === 'deleted') consumer.onCancel();
  }

  private rejectPublish(message: Message, tracker: ConfirmTracker): void {
    tracker.nack();
    if (this.dispatcher.limit?.overflow !== 'reject-publish-dlx') return;
    // A transfer stays in its source and is retried, and each attempt would create another copy.
    if (tracker.requiresConfirm && getTransferKind(message)) return;
    deadLetterRejectedPublish(this.queue, this.store, message, tracker);
  }

  private async purge(): Promise<number> {
    const purged = this.subQueues.all.reduce(
      (sum, subQueue) => sum + subQueue.purge(),
      this.dispatcher.settlement.purge(),
    );
    const tracker = new ConfirmTracker(true);
    if (this.isDurable && purged > 0) tracker.waitFor(this.store.durability);
    this.dispatcher.gate?.clearExemptions();
    this.dispatcher.scheduleDispatch();
    await tracker.waitUntilDurable();
    return purged;
  }
}
