import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { RETAINED_LOG_NAME } from '../common/log-names.ts';
import { QueueTransfers } from './queue-transfers.ts';
import type { DeathReason } from '../common/death-history.ts';
import type {
  Consumer,
  Delivery,
  OperationInput,
  OperationOutput,
  DeliveryOutcome,
} from '../../broker/queue-engine.ts';
import { guardCallback, reportFault } from '../common/fault-boundary.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import type { PrioritySubQueues } from '../common/priority-sub-queues.ts';
import type { Queue } from '../../broker/queue.ts';
import type { Retries } from './retries.ts';

/** Notified when a message is ready again, or dead-lettering has capacity again. */
export type DispatchTrigger = {
  readonly subQueues: PrioritySubQueues;
  readonly resume: () => void;
  scheduleDispatch(): void;
  withDispatchSuspended<Result>(work: () => Promise<Result>): Promise<Result>;
};

export class ClassicDelivery implements Delivery {
  readonly consumer: Consumer;
  readonly subQueue: SubQueue;
  readonly entry: Entry;
  /** The number of earlier requeues of the message, in a queue that counts them. */
  readonly deliveryCount: number;
  private readonly settlement: SettlementHandler;

  constructor(
    settlement: SettlementHandler,
    consumer: Consumer,
    subQueue: SubQueue,
    entry: Entry,
    deliveryCount: number,
  ) {
    this.settlement = settlement;
    this.consumer = consumer;
    this.subQueue = subQueue;
    this.entry = entry;
    this.deliveryCount = deliveryCount;
  }

  settle(outcome: DeliveryOutcome, tracker?: ConfirmTracker): void {
    try {
      this.settlement.settle(this, outcome, tracker);
    } catch (error) {
      reportFault(this.subQueue.log.queue, error);
    }
  }
}

/** Applies the outcome of a classic queue's acquired message: removal, requeue, delayed retry or dead-lettering. */
export class SettlementHandler {
  acknowledged = 0;
  retries: Retries | undefined = undefined;
  private readonly queue: Queue;
  private readonly dispatcher: DispatchTrigger;
  private transfers: QueueTransfers | undefined = undefined;
  private hasStarted = false;
  private stopped = false;

  constructor(queue: Queue, dispatcher: DispatchTrigger) {
    this.queue = queue;
    this.dispatcher = dispatcher;
  }

  /** While true, the dispatcher discards no more messages. */
  get isCongested(): boolean {
    return this.transfers?.isFull ?? false;
  }

  /** The log of the dead letters that wait for a route, if the queue has ever had any. */
  get retainedLog(): Log | undefined {
    return this.dispatcher.subQueues.store.logs.get(RETAINED_LOG_NAME);
  }

  /** Continues the transfers of an earlier engine. Call it before the first dispatch; later calls have no effect. */
  start(): void {
    if (!this.hasStarted && QueueTransfers.hasUnfinished(this.dispatcher)) this.getTransfers().recover();
    this.hasStarted = true;
  }

  settle(
    { subQueue, entry, deliveryCount }: ClassicDelivery,
    outcome: DeliveryOutcome,
    tracker: ConfirmTracker | undefined,
  ): void {
    if (this.stopped) return;
    if (entry.durable) tracker?.waitFor(subQueue.log.queue.durability);
    if (outcome === 'reject') return this.discard(subQueue, entry, 'rejected');
    if (outcome === 'unseen') return this.returnToSubQueue(subQueue, entry);
    if (outcome !== 'ack') return this.requeue(subQueue, entry, deliveryCount + 1, outcome === 'fail');
    this.acknowledged++;
    subQueue.remove(entry);
  }

  discard(subQueue: SubQueue, entry: Entry, reason: DeathReason): void {
    if (this.queue.settings['dead-letter-exchange'] === undefined) this.drop(subQueue, entry, reason);
    else this.getTransfers().sendDeadLetter(subQueue, entry, reason);
  }

  runBatch(request: OperationInput<'relocate'>): Promise<OperationOutput<'relocate'>> {
    return this.getTransfers().runBatch(request);
  }

  /** Removes the messages that wait for a retry or for a dead-letter route, and returns their count. */
  purge(): number {
    return (this.retries?.purge() ?? 0) + (this.transfers?.purge() ?? 0);
  }

  stop(): void {
    this.stopped = true;
    this.transfers?.stop();
    this.retries?.stop();
  }

  private getTransfers(): QueueTransfers {
    this.transfers ??= new QueueTransfers(this.queue, this.dispatcher);
    if (this.stopped) this.transfers.stop();
    return this.transfers;
  }

  /** A publish that a failover undoes must not have pushed a confirmed message out of a mirrored queue. */
  private drop(subQueue: SubQueue, entry: Entry, reason: DeathReason): void {
    const { persistsAllMessages, durability } = subQueue.log.queue;
    if (reason !== 'maxlen' || !persistsAllMessages) return subQueue.remove(entry);
    durability.onDurable(
      guardCallback(subQueue.log.queue, (isDurable) => {
        if (isDurable && !this.stopped) subQueue.remove(entry);
      }),
    );
  }

  private requeue(subQueue: SubQueue, entry: Entry, deliveryCount: number, hasFailed: boolean): void {
    const { settings, definition } = this.queue;
    const limit = settings['delivery-limit'] ?? -1;
    if (limit >= 0 && deliveryCount > limit) return this.discard(subQueue, entry, 'delivery_limit');
    if (this.retries?.scheduleRetry(subQueue, entry, deliveryCount, hasFailed)) return;
    if (definition.type === 'quorum' || limit >= 0 || this.retries)
      subQueue.log.setAttribute(entry.sequence, deliveryCount, entry.durable);
    this.returnToSubQueue(subQueue, entry);
  }

  private returnToSubQueue(subQueue: SubQueue, entry: Entry): void {
    subQueue.requeue(entry);
    this.dispatcher.scheduleDispatch();
  }
}
