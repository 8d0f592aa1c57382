import type { MessageCounters } from '../../broker/counters.ts';
import type { Message } from '../../message/message.ts';
import type { Consumer, Delivery, QueueEngine, SharedCredit } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { Slab } from '../../memory/slab.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import type { FieldTable } from '../../message/field-table.ts';
import type { AckTimeoutMonitor } from './ack-timeout.ts';
import { type ContentWriter, encodeDeliverPrefix } from './content-writer.ts';
import type { ConnectionWriter } from './connection-writer.ts';
import type { UnackedDeliveries } from './unacked-deliveries.ts';

/** What a channel's consumers share. */
export type DeliveryContext = {
  output: ConnectionWriter;
  writer: ContentWriter;
  unacked: UnackedDeliveries;
  ackTimeouts: AckTimeoutMonitor;
  channelCounters: MessageCounters;
  nodeCounters: MessageCounters;
  /** The queue has cancelled a subscription. */
  onCancelled(subscription: Subscription): void;
  /** A subscription was denied a delivery by the node's memory budget. */
  onQuotaExceeded(): void;
};

export type ConsumerOptions = {
  tag: string;
  queueName: string;
  noAck: boolean;
  exclusive: boolean;
  arguments: FieldTable;
  prefetch: number;
  /** Absent for direct replies. */
  queue: Queue | undefined;
};

type DeliverySource = Pick<QueueEngine, 'wake' | 'cancel'>;

/** One basic.consume: tracks its credit, and writes the deliveries. */
export class Subscription implements Consumer {
  readonly tag: string;
  readonly queueName: string;
  readonly noAck: boolean;
  readonly exclusive: boolean;
  readonly arguments: FieldTable;
  readonly queue: Queue | undefined;
  /** 0 disables the timeout. It follows the queue's policy. */
  ackTimeoutMs = 0;
  /** Its share of the node's quota of consumers. */
  reservedBytes = 0;
  prefetch: number;
  /** False until the client has its consume-ok, and again once the subscription has ended. */
  isActive = false;
  protected readonly deliveryContext: DeliveryContext;
  private readonly source: DeliverySource;
  private readonly deliverPrefix: Slab;
  private unackedCount = 0;
  private isWaitingForCredit = false;

  constructor(
    deliveryContext: DeliveryContext,
    source: DeliverySource,
    options: ConsumerOptions,
    deliverPrefix = encodeDeliverPrefix(options.tag),
  ) {
    this.deliveryContext = deliveryContext;
    this.source = source;
    this.deliverPrefix = deliverPrefix;
    this.tag = options.tag;
    this.queueName = options.queueName;
    this.noAck = options.noAck;
    this.exclusive = options.exclusive;
    this.arguments = options.arguments;
    this.prefetch = options.prefetch;
    this.queue = options.queue;
  }

  get sharedCredit(): SharedCredit | undefined {
    const { unacked } = this.deliveryContext;
    return this.noAck || unacked.sharedPrefetch === 0 ? undefined : unacked;
  }

  hasCredit(): boolean {
    const { output, unacked } = this.deliveryContext;
    if (!this.isActive) return false;
    if (this.unackedCount >= this.prefetch && this.prefetch > 0) this.isWaitingForCredit = true;
    else if (!unacked.hasSharedCredit) unacked.sharedCreditWaiters.enqueue(this);
    else if (!output.hasCapacity) output.waitForCapacity(this);
    else if (!this.noAck && !unacked.isWithinQuota) this.waitForQuota();
    else return true;
    return false;
  }

  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { writer, unacked, channelCounters, nodeCounters } = this.deliveryContext;
    if (delivery) {
      this.unackedCount++;
      unacked.sharedUnackedCount++;
      channelCounters.delivered++;
      nodeCounters.delivered++;
      this.watchAckTimeout();
    } else {
      channelCounters.deliveredNoAck++;
      nodeCounters.deliveredNoAck++;
    }
    if (redelivered) this.countRedelivery();
    const tag = unacked.add(delivery);
    if (tag === 1) [this, message, delivery].forEach(pinHiddenClass);
    writer.writeDeliver(this.deliverPrefix, tag, redelivered, message, headers);
  }

  /** Call when a delivery is settled. Returns whether the subscription was waiting for credit. */
  releaseCredit(): boolean {
    const { isWaitingForCredit } = this;
    this.unackedCount--;
    this.deliveryContext.unacked.sharedUnackedCount--;
    this.isWaitingForCredit = false;
    return isWaitingForCredit;
  }

  /** Call when it has an outstanding delivery. */
  watchAckTimeout(): void {
    if (this.ackTimeoutMs > 0) this.deliveryContext.ackTimeouts.watchTimeout(this.ackTimeoutMs);
  }

  wake(): void {
    if (this.isActive) this.source.wake(this);
  }

  onCancel(): void {
    this.deliveryContext.onCancelled(this);
  }

  end(): Promise<void> {
    this.isActive = false;
    this.deliveryContext.unacked.sharedCreditWaiters.remove(this);
    this.deliveryContext.output.capacityWaiters.remove(this);
    return this.source.cancel(this);
  }

  protected countRedelivery(): void {
    this.deliveryContext.channelCounters.redelivered++;
    this.deliveryContext.nodeCounters.redelivered++;
  }

  private waitForQuota(): void {
    this.deliveryContext.unacked.waitForQuota(this);
    this.deliveryContext.onQuotaExceeded();
  }
}

/** One basic.get, which no prefetch limit applies to. */
export class GetSubscription extends Subscription {
  private readonly engine: QueueEngine;

  constructor(deliveryContext: DeliveryContext, engine: QueueEngine, options: ConsumerOptions) {
    super(deliveryContext, engine, options, Slab.EMPTY);
    this.engine = engine;
    this.isActive = true;
  }

  override hasCredit(): boolean {
    return this.isActive;
  }

  override deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { writer, unacked, channelCounters, nodeCounters } = this.deliveryContext;
    const counter = delivery ? 'got' : 'gotNoAck';
    channelCounters[counter]++;
    nodeCounters[counter]++;
    if (redelivered) this.countRedelivery();
    this.watchAckTimeout();
    writer.writeGetOk(this.engine.getStats().ready, unacked.add(delivery), redelivered, message, headers);
  }

  override releaseCredit(): boolean {
    return false;
  }
}
