import { AmqpError } from '../../message/amqp-error.ts';
import { CounterHeader } from '../../message/properties.ts';
import type { Entry } from '../../storage/log/entry.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { isTransferRetry } from '../../message/annotations.ts';
import { DELIVERY_COUNT, getHeader, type Message, withHeaderRemoved } from '../../message/message.ts';
import type { ConsumerRing } from '../common/consumer-ring.ts';
import { DurabilityGate } from './durability-gate.ts';
import type { Consumer, Delivery } from '../../broker/queue-engine.ts';
import { Expiry, mayContainExpirations } from './expiry.ts';
import { reportFault } from '../common/fault-boundary.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import type { PrioritySubQueues } from '../common/priority-sub-queues.ts';
import { LengthLimit } from './length-limit.ts';
import type { Queue } from '../../broker/queue.ts';
import { getDeliveryCountBeforeRetry } from './retries.ts';
import { ClassicDelivery, SettlementHandler } from './settlement-handler.ts';

/** One queue's work in an iteration, within the node's time slice, in deliveries. A dead letter costs dozens. */
const MAX_WORK_PER_ITERATION = 8192;
const DEAD_LETTER_WORK = 32;
/** For a quorum queue's `basic.get`, which blocks its channel while too few replicas are in sync. */
export const GET_TIMEOUT_MS = 30_000;

const deliveryCountHeader = new CounterHeader(DELIVERY_COUNT);

type PendingGet = { consumer: Consumer; resolve: (hasMessage: boolean) => void; reject: (error: AmqpError) => void };

/** Processes the head of a classic queue: delivers ready messages, and discards expired or overflowing ones. */
export class Dispatcher {
  readonly subQueues: PrioritySubQueues;
  readonly settlement: SettlementHandler;
  /** Only a quorum queue has one. */
  readonly gate: DurabilityGate | undefined;
  limit: LengthLimit | undefined = undefined;
  delivered = 0;
  redelivered = 0;
  private readonly queue: Queue;
  private readonly consumers: ConsumerRing;
  private pendingGets: PendingGet[] | undefined = undefined;
  private expiry: Expiry | undefined = undefined;
  /** By an operator, or by a message that waits for its retry in a partition. */
  private paused = false;
  /** The number of running operations that require the ready messages to stay in the queue. */
  private suspendCount = 0;
  private dispatching = false;
  /** Set once this iteration's work budget is used, so that further publishes and acks do not dispatch. */
  private isYielding = false;
  private isDispatchScheduled = false;
  private stopped = false;
  private callback: (() => void) | undefined = undefined;

  constructor(queue: Queue, subQueues: PrioritySubQueues, consumers: ConsumerRing) {
    this.queue = queue;
    this.subQueues = subQueues;
    this.consumers = consumers;
    this.settlement = new SettlementHandler(queue, this);
    this.gate = queue.definition.type === 'quorum' ? new DurabilityGate(this) : undefined;
  }

  /** `dispatch` as a callback. Made on first use, since most of very many queues are idle. */
  get resume(): () => void {
    return (this.callback ??= this.dispatch.bind(this));
  }

  /**
   * The consumer that can take a new message, if none is before it. `head` is the first sub-queue with a ready message.
   */
  findConsumerForArrival(head: SubQueue | undefined): Consumer | undefined {
    const { gate, consumers } = this;
    if ((gate ? !gate.isBacklogEmpty(head) : head) || this.paused || this.suspendCount > 0) return undefined;
    const consumer = consumers.peekConsumer();
    return consumer && gate && !gate.canExempt(consumer, consumers.size) ? undefined : consumer;
  }

  /**
   * Call when a message was appended to `subQueue` and no consumer was waiting. `head` is the previous first sub-queue.
   */
  onEnqueued(subQueue: SubQueue, head: SubQueue | undefined): void {
    // A message behind others changes nothing for consumers: whatever blocks those dispatches when it ends.
    if (!this.limit && head && subQueue.priority <= head.priority) return;
    if (this.expiry && subQueue !== head) this.expiry.coversHead = false;
    this.dispatch();
  }

  watchExpiry(): void {
    this.expiry ??= new Expiry(this.resume);
  }

  get(consumer: Consumer): Promise<boolean> {
    if (this.stopped) return Promise.resolve(false);
    const { promise, resolve, reject } = Promise.withResolvers<boolean>();
    const pendingGet = { consumer, resolve, reject };
    (this.pendingGets ??= []).push(pendingGet);
    this.dispatch();
    if (!this.gate || !this.pendingGets?.length) return promise;
    const timer = setTimeout(() => this.rejectPendingGet(pendingGet), GET_TIMEOUT_MS);
    return promise.finally(() => clearTimeout(timer));
  }

  deliver(consumer: Consumer, subQueue: SubQueue, entry: Entry): void {
    const redelivered = subQueue.acquire(entry) || isTransferRetry(entry);
    const storedCount = redelivered ? subQueue.log.attributes?.get(entry.sequence) : undefined;
    const deliveryCount = redelivered ? (storedCount ?? getDeliveryCountBeforeRetry(subQueue, entry) ?? 0) : 0;
    this.delivered++;
    if (redelivered) this.redelivered++;
    const delivery = consumer.noAck
      ? undefined
      : new ClassicDelivery(this.settlement, consumer, subQueue, entry, deliveryCount);
    if (storedCount) this.deliverCounted(consumer, entry, delivery, storedCount);
    else consumer.deliver(entry, delivery, redelivered);
    if (consumer.noAck) subQueue.remove(entry);
  }

  /** Processes the head while there is a message to drop, expire or deliver. */
  dispatch(): void {
    if (this.dispatching || this.isYielding || this.stopped || this.suspendCount > 0) return;
    this.dispatching = true;
    this.isDispatchScheduled = false;
    try {
      this.processHead();
    } catch (error) {
      reportFault(this.subQueues.store, error);
    } finally {
      this.dispatching = false;
    }
  }

  /** Call after a change at the head. Deferring lets a whole batch of requeues be ordered first. */
  scheduleDispatch(): void {
    if (this.expiry) this.expiry.coversHead = false;
    if (this.isDispatchScheduled) return;
    this.isDispatchScheduled = true;
    queueMicrotask(this.resume);
  }

  /** Runs a scheduled dispatch immediately. */
  runScheduledDispatch(): void {
    if (this.isDispatchScheduled) this.dispatch();
  }

  reconcileHead(): void {
    this.paused = Boolean(this.queue.definition.paused || this.settlement.retries?.isBlocking);
    const hasWork = this.consumers.size > 0 || this.pendingGets || this.limit || this.expiry;
    if (hasWork && this.subQueues.findFirstReady()) this.scheduleDispatch();
  }

  async withDispatchSuspended<Result>(work: () => Promise<Result>): Promise<Result> {
    this.suspendCount++;
    this.gate?.clearExemptions();
    try {
      return await work();
    } finally {
      this.suspendCount--;
      this.isDispatchScheduled = false;
      this.scheduleDispatch();
    }
  }

  reconfigure(): void {
    const { settings } = this.queue;
    const { 'message-ttl': ttl = Infinity } = settings;
    this.limit = LengthLimit.fromSettings(settings, this.gate);
    if (ttl < Infinity || this.subQueues.all.some(({ log }) => mayContainExpirations(log))) this.watchExpiry();
    if (this.expiry) this.expiry.queueTtl = ttl;
    this.reconcileHead();
  }

  stop(): void {
    this.stopped = true;
    this.resolvePendingGetsEmpty();
    this.gate?.stop();
    this.expiry?.stop();
    this.settlement.stop();
  }

  private processHead(): void {
    const { subQueues, gate } = this;
    let now = 0;
    if (this.paused) this.resolvePendingGetsEmpty();
    for (let work = 0; work < MAX_WORK_PER_ITERATION; work++) {
      const subQueue = subQueues.findFirstReady();
      if (!subQueue || this.stopped) return this.resolvePendingGetsEmpty();
      const { expiry } = this;
      const consumer = this.paused ? undefined : (this.peekPendingGet()?.consumer ?? this.consumers.peekConsumer());
      if (!consumer) gate?.clearExemptions();
      const overflows = this.limit?.dropsHead(subQueues) ?? false;
      if (!consumer && !overflows && (!expiry || expiry.coversHead)) return;
      const entry = subQueue.peek(this.resume);
      if (!entry) return;

      const isExempt = gate?.isExempt(subQueue, entry) ?? false;
      const reason = expiry?.hasExpired(entry, (now ||= Date.now())) ? 'expired' : overflows ? 'maxlen' : undefined;
      if (reason && !isExempt) {
        if (this.settlement.isCongested) return;
        if (!spendWork(DEAD_LETTER_WORK)) break;
        subQueue.acquire(entry);
        this.settlement.discard(subQueue, entry, reason);
        work += DEAD_LETTER_WORK;
      } else if (consumer) {
        if (gate && !gate.isDurable(subQueue, entry)) return;
        // The first delivery ignores the slice, for latency. So does a queue with a limit, which would overflow
        // meanwhile.
        if (!spendWork(1 + (entry.length >> 10)) && work > 0 && !this.limit) break;
        if (isExempt) gate!.removeExemption(entry);
        const pendingGet = this.pendingGets?.at(0);
        if (!pendingGet) this.consumers.advance();
        this.deliver(consumer, subQueue, entry);
        if (pendingGet) this.pendingGets?.shift()?.resolve(true);
      } else {
        return expiry!.scheduleExpiry(entry);
      }
      if (expiry) expiry.coversHead = false;
    }
    this.isYielding = true;
    deferWork(() => {
      this.isYielding = false;
      this.dispatch();
    });
  }

  private peekPendingGet(): PendingGet | undefined {
    const { pendingGets } = this;
    while (pendingGets?.length && !pendingGets[0].consumer.hasCredit()) pendingGets.shift()!.resolve(false);
    return pendingGets?.at(0);
  }

  private rejectPendingGet(pendingGet: PendingGet): void {
    this.pendingGets?.splice(this.pendingGets.indexOf(pendingGet), 1);
    const reason = `its first message is not durable after ${GET_TIMEOUT_MS} ms; too few replicas may be in sync`;
    pendingGet.reject(
      new AmqpError('PRECONDITION_FAILED', `cannot get from ${this.queue.resourceDescription}: ${reason}`),
    );
  }

  private resolvePendingGetsEmpty(): void {
    if (!this.pendingGets) return;
    for (const { resolve } of this.pendingGets) resolve(false);
    this.pendingGets = undefined;
  }

  private deliverCounted(
    consumer: Consumer,
    entry: Entry,
    delivery: Delivery | undefined,
    deliveryCount: number,
  ): void {
    const deliver = (message: Message): void =>
      consumer.deliver(message, delivery, true, deliveryCountHeader.encodeValue(deliveryCount));
    if (getHeader(entry, DELIVERY_COUNT))
      withHeaderRemoved(this.queue.vhost.broker.store.arena, entry, DELIVERY_COUNT, deliver);
    else deliver(entry);
  }
}
