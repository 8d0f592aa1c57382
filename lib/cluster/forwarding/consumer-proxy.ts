import type { Message } from '../../message/message.ts';
import type { Consumer, Delivery, QueueEngine } from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Quota, QuotaWaiter } from '../../runtime/quota.ts';
import type { Slab } from '../../memory/slab.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { GatherList } from '../../storage/io/gather-list.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import type { Substream } from '../transport/link.ts';
import { BATCH_BYTES } from '../queues/publish-batch.ts';
import { createIterationScheduler } from '../../runtime/scheduler.ts';
import {
  INITIAL_WINDOW_BYTES,
  type DeliveryBatch,
  type FlowUpdate,
  type SettlementRange,
  type RemoteConsumerOptions,
  type ForwardResponse,
} from './messages.ts';

/** The leader-side proxy of a consumer whose client is connected to another node. */
export class ConsumerProxy implements Consumer, QuotaWaiter {
  readonly tag: string;
  /** The other node acknowledges for a no-ack consumer, so that deliveries in flight at a cancel are not lost. */
  readonly noAck = false;
  readonly exclusive: boolean;
  readonly arguments: FieldTable;
  prefetch = 0;
  /** False once cancelled. `unacked` may still contain deliveries. */
  isSubscribed = true;
  readonly unacked = new SequenceMap<Delivery>();
  private readonly id: number;
  protected readonly substream: Substream<ForwardResponse>;
  private readonly engine: QueueEngine;
  /** Counts the deliveries in `unacked`. */
  private readonly quota: Quota;
  private deliveryCount = 0;
  private windowBytes = INITIAL_WINDOW_BYTES;
  /** The value of `deliveryCount` at which the granted credit is used up. */
  private creditLimit = Infinity;
  private hasRequestedCredit = false;
  private unsent: { deliveries: DeliveryBatch; records: GatherList; first: number } | undefined = undefined;
  private readonly scheduleFlush = createIterationScheduler(() => this.flush());

  constructor(
    id: number,
    options: RemoteConsumerOptions,
    substream: Substream<ForwardResponse>,
    engine: QueueEngine,
    quota: Quota,
  ) {
    this.quota = quota;
    this.id = id;
    this.tag = options.tag;
    this.exclusive = options.exclusive;
    this.arguments = options.arguments;
    this.substream = substream;
    this.engine = engine;
  }

  hasCredit(): boolean {
    if (this.windowBytes <= 0 || (this.unacked.size >= this.prefetch && this.prefetch > 0)) return false;
    if (!this.quota.allows(this.unacked.size, 1)) {
      this.quota.waiters.add(this);
      return false;
    }
    const { link } = this.substream;
    if (this.deliveryCount < this.creditLimit)
      return link.hasCapacity(this.wake) || link.burstAllowance.hasCapacity(this);
    if (!this.hasRequestedCredit) this.substream.send({ type: 'offer', consumer: this.id });
    this.hasRequestedCredit = true;
    return false;
  }

  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { deliveries, records, first } = this.unsent ?? this.startBatch();
    const { link } = this.substream;
    const deliveryNumber = this.deliveryCount++;
    this.unacked.push(deliveryNumber, delivery!);
    this.quota.used++;
    if (redelivered) deliveries.redelivered.push(deliveryNumber - first);
    if (headers) deliveries.headers[deliveryNumber - first] = headers.bytes.toString('base64');
    records.add(message.slab, message.offset, message.length);
    this.windowBytes -= message.length;
    if (link.isFull) link.burstAllowance.consume(this, message.length);
    if (records.bytes >= BATCH_BYTES) this.flush();
  }

  onCancel(): void {
    this.flush();
    this.substream.send({ type: 'cancelled', consumer: this.id });
  }

  onOffsetResolved(offset: number): void {
    this.substream.send({ type: 'placed', consumer: this.id, offset });
  }

  useCreditGrant(count: number): void {
    this.hasRequestedCredit = false;
    this.creditLimit = this.deliveryCount + count;
    this.wake();
    this.creditLimit = 0;
    this.flush();
  }

  applyFlowUpdate({ prefetch, isRationed, passedBytes }: FlowUpdate): void {
    this.prefetch = prefetch;
    this.creditLimit = isRationed ? 0 : Infinity;
    this.windowBytes += passedBytes;
    this.wake();
  }

  settle({ first, count, outcome }: SettlementRange, tracker: ConfirmTracker | undefined): void {
    const end = Math.min(first + count, this.deliveryCount);
    for (let deliveryNumber = first; deliveryNumber < end; deliveryNumber++) {
      const delivery = this.unacked.remove(deliveryNumber);
      if (!delivery) continue;
      this.quota.used--;
      delivery.settle(outcome, tracker);
    }
  }

  requeueAll(): void {
    const deliveries = this.removeAllUnacked();
    let index = 0;
    const requeueSlice = (): void => {
      while (index < deliveries.length && spendWork(1)) deliveries[index++].settle('fail');
      if (index < deliveries.length) deferWork(requeueSlice);
    };
    requeueSlice();
  }

  /** Removes the unacknowledged deliveries without settling them, and releases their quota. */
  removeAllUnacked(): Delivery[] {
    this.quota.used -= this.unacked.size;
    this.quota.waiters.delete(this);
    return this.unacked.drain();
  }

  retry(): void {
    this.wake();
  }

  readonly wake = (): void => {
    if (this.isSubscribed) this.engine.wake(this);
  };

  flush(): void {
    const { unsent } = this;
    this.unsent = undefined;
    if (unsent) this.substream.send(unsent.deliveries, unsent.records);
  }

  private startBatch(): NonNullable<ConsumerProxy['unsent']> {
    const deliveries: DeliveryBatch = { type: 'deliver', consumer: this.id, redelivered: [], headers: [] };
    this.scheduleFlush();
    return (this.unsent = { deliveries, records: new GatherList(), first: this.deliveryCount });
  }
}

/** The proxy of a basic.get, which accepts its one message even if the link is full. */
export class GetConsumerProxy extends ConsumerProxy {
  override isSubscribed = false;

  override hasCredit(): boolean {
    return !this.substream.link.isClosed;
  }
}
