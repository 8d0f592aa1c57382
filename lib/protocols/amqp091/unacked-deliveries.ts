import type { MessageCounters } from '../../broker/counters.ts';
import type { Delivery, DeliveryOutcome, SharedCredit } from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { createObjectArray } from '../../memory/object-array.ts';
import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Quota, QuotaWaiter } from '../../runtime/quota.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import type { Subscription } from './subscription.ts';
import { WaitQueue } from './wait-queue.ts';

/**
 * The number of deliveries settled without yielding, so that requeued ones keep their order. It takes a few
 * milliseconds.
 */
export const SETTLEMENT_BATCH_SIZE = 16_384;

/** A channel's unacknowledged deliveries by tag, and the limits that its consumers share. */
export class UnackedDeliveries implements SharedCredit, QuotaWaiter {
  lastTag = 0;
  /** 0 means unlimited. */
  sharedPrefetch = 0;
  /** The deliveries that count against `sharedPrefetch`. */
  sharedUnackedCount = 0;
  readonly sharedCreditWaiters = new WaitQueue();
  private readonly deliveries = new SequenceMap<Delivery>();
  private readonly subscriptionsToWake = createObjectArray<Subscription>();
  private readonly channelCounters: MessageCounters;
  private readonly nodeCounters: MessageCounters;
  private readonly quota: Quota;

  constructor(channelCounters: MessageCounters, nodeCounters: MessageCounters, quota: Quota) {
    this.channelCounters = channelCounters;
    this.nodeCounters = nodeCounters;
    this.quota = quota;
  }

  get size(): number {
    return this.deliveries.size;
  }

  get hasSharedCredit(): boolean {
    return this.sharedPrefetch === 0 || this.sharedUnackedCount < this.sharedPrefetch;
  }

  /** Whether the node's memory allows this channel one more unacknowledged delivery. */
  get isWithinQuota(): boolean {
    return this.quota.allows(this.deliveries.size, 1);
  }

  reserve(): number {
    const count = this.sharedPrefetch - this.sharedUnackedCount;
    this.sharedUnackedCount += count;
    return count;
  }

  release(count: number, dispatch: () => void): void {
    this.sharedUnackedCount -= count;
    dispatch();
    this.wakeConsumers();
  }

  /** Returns the delivery's tag. A no-ack delivery only consumes a tag. */
  add(delivery: Delivery | undefined): number {
    const tag = ++this.lastTag;
    if (!delivery) return tag;
    this.deliveries.push(tag, delivery);
    this.quota.used++;
    return tag;
  }

  /** Returns the first outstanding tag from `firstTag` on, or Infinity. */
  findTag(firstTag: number): number {
    return this.deliveries.getCeilingKey(firstTag);
  }

  requireTag(tag: number): void {
    if (!this.deliveries.get(tag)) throw createUnknownTagError(tag);
  }

  /** Visits the outstanding deliveries from `firstTag` to `lastTag`. `visit` may remove any. */
  *visitRange(firstTag: number, lastTag: number, visit: (tag: number, subscription: Subscription) => void): SlicedJob {
    let visitedCount = 0;
    for (let tag = this.findTag(firstTag); tag <= lastTag; tag = this.findTag(tag + 1)) {
      visit(tag, getSubscription(this.deliveries.get(tag)!));
      if (++visitedCount % SETTLEMENT_BATCH_SIZE === 0) yield SETTLEMENT_BATCH_SIZE;
    }
  }

  /** The caller settles the delivery. */
  remove(tag: number): Delivery | undefined {
    const delivery = this.deliveries.remove(tag);
    if (delivery) this.quota.used--;
    return delivery;
  }

  /** Handles the client's ack, nack or reject. Returns a promise if that continues in later iterations. */
  acknowledge(tag: number, multiple: boolean, outcome: DeliveryOutcome): Promise<void> | undefined {
    if (!multiple) {
      this.acknowledgeOne(tag, outcome);
      return undefined;
    }
    if (tag !== 0) this.requireTag(tag);
    // Settling may deliver more to this very channel, so the end is fixed first.
    const lastTag = tag === 0 ? this.lastTag : tag;
    this.acknowledgeBatch(lastTag, outcome);
    return this.deliveries.firstKey <= lastTag ? runInSlices(this.acknowledgeRemaining(lastTag, outcome)) : undefined;
  }

  /** Settles up to `SETTLEMENT_BATCH_SIZE` of the oldest deliveries. */
  acknowledgeBatch(lastTag: number, outcome: DeliveryOutcome): void {
    const { deliveries } = this;
    for (
      let count = 0;
      count < SETTLEMENT_BATCH_SIZE && deliveries.size > 0 && deliveries.firstKey <= lastTag;
      count++
    ) {
      this.acknowledgeOne(deliveries.firstKey, outcome);
    }
  }

  settle(delivery: Delivery, outcome: DeliveryOutcome, tracker: ConfirmTracker | undefined): void {
    const subscription = getSubscription(delivery);
    if (subscription.releaseCredit()) this.subscriptionsToWake.push(subscription);
    if (outcome === 'ack') {
      this.channelCounters.acked++;
      this.nodeCounters.acked++;
    }
    delivery.settle(outcome, tracker);
  }

  /** Called after a batch of acknowledgements, so that the queues use the new credit in one dispatch. */
  wakeConsumers(): void {
    const { subscriptionsToWake } = this;
    for (let index = 0; index < subscriptionsToWake.length; index++) subscriptionsToWake[index].wake();
    // Setting `length` would free the array's storage, and `shift` moves every element of a long array.
    while (subscriptionsToWake.length > 0) subscriptionsToWake.pop();
    if (this.sharedCreditWaiters.isEmpty) return;
    this.sharedCreditWaiters.wakeWhile(() => this.hasSharedCredit && this.isWithinQuota);
    if (!this.sharedCreditWaiters.isEmpty && !this.isWithinQuota) this.quota.waiters.add(this);
  }

  /** `subscription` is woken by this channel's acknowledgements, or once other channels have freed the quota. */
  waitForQuota(subscription: Subscription): void {
    this.sharedCreditWaiters.enqueue(subscription);
    this.quota.waiters.add(this);
  }

  retry(): void {
    this.wakeConsumers();
  }

  private *acknowledgeRemaining(lastTag: number, outcome: DeliveryOutcome): SlicedJob {
    while (this.deliveries.firstKey <= lastTag) {
      yield SETTLEMENT_BATCH_SIZE;
      this.acknowledgeBatch(lastTag, outcome);
    }
    this.wakeConsumers();
  }

  private acknowledgeOne(tag: number, outcome: DeliveryOutcome): void {
    const delivery = this.remove(tag);
    if (!delivery) throw createUnknownTagError(tag);
    this.settle(delivery, outcome, undefined);
  }
}

const getSubscription = (delivery: Delivery): Subscription => delivery.consumer as Subscription;

export const createUnknownTagError = (tag: number): AmqpError =>
  new AmqpError('PRECONDITION_FAILED', `unknown delivery tag ${tag}`);
