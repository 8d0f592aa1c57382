import type { Route } from '../../broker/routing/route.ts';
import type { Message } from '../../message/message.ts';
import type { DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { Vhost } from '../../broker/vhost.ts';
import type { InboundAccount } from '../../runtime/inbound-budget.ts';
import { Slab } from '../../memory/slab.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { readRecord, setRecordTime, SHARED_RECORD_BYTES, SHARED_SLAB_BYTES } from '../../storage/record.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { MIN_DISK_RESERVATION_BYTES } from './publish-admission.ts';
import { BOOKKEEPING_BYTES, type ChannelPublisher } from './channel-publisher.ts';
import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import { SETTLEMENT_BATCH_SIZE, type UnackedDeliveries } from './unacked-deliveries.ts';
import { type AcknowledgedDelivery, UncommittedAcks } from './uncommitted-acks.ts';

/** A transaction is buffered in memory. One message may always be as large as the broker allows. */
const MAX_BYTES = 256 << 20;
/** A commit is one batch of the journal, so it is routed in one iteration. One message may always reach any number. */
const MAX_ROUTED_COPIES = 200_000;
/** More acknowledgements than this are settled in slices, after the commit's publishes are durable. */
const MAX_ATOMIC_ACKS = 100_000;
/** A commit of fewer copies does not wait for a time slice. */
const MIN_DEFERRED_COPIES = 1000;

/** A large message keeps its own slab; a small one is copied, so that it does not hold a shared one. */
type BufferedPublish = { route: Route; hasRouteHeaders: boolean; mandatory: boolean; message: Message };

async function requireDurable(tracker: ConfirmTracker): Promise<void> {
  if (!(await tracker.waitUntilDurable())) throw new AmqpError('PRECONDITION_FAILED', 'partial tx completion');
}

/** The publishes and acknowledgements of a channel that wait for tx.commit. */
export class Transaction {
  private publishes: BufferedPublish[] = [];
  private acks: UncommittedAcks | undefined = undefined;
  private bytes = 0;
  private copyCount = 0;
  /** The slab that small messages are being copied to. Each of them retains it. */
  private chunk = Slab.EMPTY;
  private chunkUsedBytes = 0;
  private isClosed = false;
  private readonly vhost: Vhost;
  private readonly channelPublisher: ChannelPublisher;
  private readonly unacked: UnackedDeliveries;
  private readonly account: InboundAccount;
  private readonly synchronizedQueues: WeakSet<Queue> | undefined;

  constructor(vhost: Vhost, channelPublisher: ChannelPublisher, unacked: UnackedDeliveries, account: InboundAccount) {
    this.vhost = vhost;
    this.channelPublisher = channelPublisher;
    this.unacked = unacked;
    this.account = account;
    this.synchronizedQueues = channelPublisher.hasPublished ? new WeakSet() : undefined;
  }

  get size(): number {
    return this.publishes.length;
  }

  publish(message: Message, hasRouteHeaders: boolean, mandatory: boolean): void {
    const route = this.channelPublisher.publisher.route(message, hasRouteHeaders);
    const bytes = message.length + BOOKKEEPING_BYTES;
    const copyCount = Math.max(1, route.targets.length);
    if (this.size > 0) this.checkLimits(this.bytes + bytes, this.copyCount + copyCount);
    this.bytes += bytes;
    this.copyCount += copyCount;
    this.account.reserve(bytes + copyCount * BOOKKEEPING_BYTES);
    const buffered = message.length > SHARED_RECORD_BYTES ? message : this.copyToChunk(message);
    buffered.slab.retain();
    this.publishes.push({ route, hasRouteHeaders, mandatory, message: buffered });
  }

  acknowledge(tag: number, multiple: boolean, outcome: DeliveryOutcome): void {
    (this.acks ??= new UncommittedAcks(this.unacked)).add(tag, multiple, outcome);
  }

  hasAcknowledged(tag: number): boolean {
    return this.acks?.includes(tag) ?? false;
  }

  /** On a single node all of it is written in one iteration, and so in one atomic batch of the journal. */
  async commit(): Promise<void> {
    const { store, coordinator } = this.vhost.broker;
    const acknowledged: AcknowledgedDelivery[] = [];
    for (let backpressure; (backpressure = this.getBackpressure());) await backpressure;
    const removal = this.acks && runInSlices(this.acks.removeDeliveries(acknowledged));
    for (let pending = removal; pending; pending = this.getBackpressure()) await pending;
    if (this.isClosed) return runInSlices(this.settle(acknowledged, undefined));

    const tracker = coordinator?.beginCommit(this.vhost, this.synchronizedQueues) ?? new ConfirmTracker(true);
    const isSettledAtomically = !coordinator && acknowledged.length <= MAX_ATOMIC_ACKS;
    try {
      this.routePublishes(tracker);
      if (!(isSettledAtomically && tracker.isAtomicWith(store))) {
        // Acks apply only once the transaction's publishes are durable, even if the client disconnects meanwhile.
        await requireDurable(tracker);
        return this.settleDurably(acknowledged);
      }
    } catch (error) {
      await runInSlices(this.settle(acknowledged, undefined));
      throw error;
    }
    for (const { delivery, outcome } of acknowledged) this.unacked.settle(delivery, outcome, tracker);
    this.unacked.wakeConsumers();
    return requireDurable(tracker);
  }

  rollback(): void {
    for (const { message } of this.publishes) message.slab.release();
    this.account.release(this.bytes + this.copyCount * BOOKKEEPING_BYTES);
    this.chunk.release();
    this.chunk = Slab.EMPTY;
    this.publishes = [];
    this.acks = undefined;
    this.bytes = this.copyCount = this.chunkUsedBytes = 0;
  }

  close(): void {
    this.isClosed = true;
    this.rollback();
  }

  private checkLimits(bytes: number, copyCount: number): void {
    if (bytes > MAX_BYTES) {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `the transaction holds ${bytes} bytes, and the limit is ${MAX_BYTES}; commit more often`,
      );
    }
    if (copyCount <= MAX_ROUTED_COPIES) return;
    throw new AmqpError(
      'PRECONDITION_FAILED',
      `the transaction routes ${copyCount} copies (messages times queues), and the limit is ${MAX_ROUTED_COPIES}; commit more often`,
    );
  }

  private copyToChunk({ slab, offset, length }: Message): Message {
    if (this.chunkUsedBytes + length > this.chunk.bytes.length) {
      this.chunk.release();
      this.chunk = Slab.acquire(Math.min(this.bytes, SHARED_SLAB_BYTES));
      this.chunkUsedBytes = 0;
    }
    this.chunk.copyFrom(slab, offset, length, this.chunkUsedBytes);
    this.chunkUsedBytes += length;
    return readRecord(this.chunk, this.chunkUsedBytes - length);
  }

  /** Returns a promise to await before calling again, or undefined if the publishes may be routed now. */
  private getBackpressure(): Promise<void> | undefined {
    const { store } = this.vhost.broker;
    const { bytes, copyCount } = this;
    if (this.size === 0) return undefined;
    if (store.isCongested) return store.waitUntilUncongested();
    if (bytes >= MIN_DISK_RESERVATION_BYTES) {
      if (!store.diskBudget.tryReserve(bytes)) return new Promise((resolve) => store.diskBudget.onNextChange(resolve));
      store.diskBudget.release(bytes);
    }
    return copyCount < MIN_DEFERRED_COPIES || spendWork(copyCount)
      ? undefined
      : new Promise((resolve) => deferWork(resolve));
  }

  /** Ends the transaction. Messages in a small chunk are copied to the arena; all others are stored in place. */
  private routePublishes(tracker: ConfirmTracker): void {
    const { arena } = this.vhost.broker.store;
    const now = Date.now();
    for (const { route, hasRouteHeaders, mandatory, message: buffered } of this.publishes.splice(0)) {
      const message =
        buffered.length > SHARED_RECORD_BYTES || buffered.slab.bytes.length >= SHARED_SLAB_BYTES
          ? buffered
          : arena.copy(buffered);
      if (message !== buffered) buffered.slab.release();
      setRecordTime(message, now);
      tracker.tag++;
      this.channelPublisher.sendToTargets(route, message, hasRouteHeaders, mandatory, tracker);
      message.slab.release();
    }
    this.channelPublisher.applyBackpressure(tracker);
    this.rollback();
  }

  /**
   * The commit has already succeeded. If a leader fails before it stores an acknowledgement, that message is
   * redelivered.
   */
  private async settleDurably(acknowledged: AcknowledgedDelivery[]): Promise<void> {
    const tracker = new ConfirmTracker(true);
    const settlement = runInSlices(this.settle(acknowledged, tracker));
    if (settlement) await settlement;
    await tracker.waitUntilDurable();
  }

  /** Without `tracker` the commit has failed, and the deliveries are requeued. */
  private *settle(acknowledged: AcknowledgedDelivery[], tracker: ConfirmTracker | undefined): SlicedJob {
    let settledCount = 0;
    for (const { delivery, outcome } of acknowledged) {
      this.unacked.settle(delivery, tracker ? outcome : 'fail', tracker);
      if (++settledCount % SETTLEMENT_BATCH_SIZE === 0) yield SETTLEMENT_BATCH_SIZE;
    }
    this.unacked.wakeConsumers();
  }
}
