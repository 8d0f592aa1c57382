import { Heap } from '../../memory/heap.ts';
import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { createInvalidArgumentError } from '../../broker/arguments.ts';
import { ConsumerRing } from '../common/consumer-ring.ts';
import type { Consumer, Delivery, GroupState, DeliveryOutcome } from '../../broker/queue-engine.ts';
import { reportFault } from '../common/fault-boundary.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { Cursor, offsetHeader, type StreamState } from './cursor.ts';
import type { StreamFilter } from './stream-filter.ts';
import { getFirstOffset } from './offset-spec.ts';

/** A group's log has no records, only this attribute. */
const COMMITTED_OFFSET = -1;

class GroupDelivery implements Delivery {
  readonly consumer: Consumer;
  readonly offset: number;
  private readonly group: ConsumerGroup;
  /** The set that contains `offset`. A rewind replaces the group's set. */
  readonly unsettled: SequenceMap<true>;

  constructor(group: ConsumerGroup, consumer: Consumer, offset: number, unsettled: SequenceMap<true>) {
    this.group = group;
    this.consumer = consumer;
    this.offset = offset;
    this.unsettled = unsettled;
  }

  settle(outcome: DeliveryOutcome, tracker?: ConfirmTracker): void {
    try {
      this.group.settle(this, outcome, tracker);
    } catch (error) {
      reportFault(this.group.offsetLog.queue, error);
    }
  }
}

/**
 * Consumers that share a stream's messages. The committed offset is the oldest offset that the group has not settled.
 */
export class ConsumerGroup {
  readonly name: string;
  readonly members = new ConsumerRing(false);
  readonly offsetLog: Log;
  private readonly stream: StreamState;
  private readonly cursor: Cursor;
  /** The offsets before the cursor that are unacknowledged, or in `requeued`. */
  private unsettled = new SequenceMap<true>();
  private requeued = new Heap<number>(Number);
  /** An earlier engine may have delivered the offsets below this to the group. */
  private redeliveryWatermark: number;
  private isDispatchScheduled = false;
  private isStopped = false;

  /** Resumes at the committed offset in `offsetLog`. A new group needs a `seek`. */
  constructor(name: string, stream: StreamState, offsetLog: Log) {
    this.name = name;
    this.stream = stream;
    this.offsetLog = offsetLog;
    this.cursor = new Cursor(stream, offsetLog.attributes?.get(COMMITTED_OFFSET) ?? 0, this.dispatch);
    this.redeliveryWatermark = stream.log.deliveredWatermark;
    // A failover may have truncated messages that the group had skipped, and new messages will reuse their offsets.
    if (this.committedOffset > stream.log.nextSequence) this.seek(stream.log.nextSequence);
  }

  /** Whether `offsetLog` has a committed offset. */
  static hasCommittedOffset(offsetLog: Log): boolean {
    return offsetLog.attributes?.has(COMMITTED_OFFSET) ?? false;
  }

  private get committedOffset(): number {
    return Math.min(this.unsettled.firstKey, this.cursor.offset);
  }

  join(consumer: Consumer, filter: StreamFilter | undefined, resourceDescription: string): void {
    // The members share one offset, so a message that one member's filter skipped would be lost to the others.
    if (this.members.size > 0 && filter?.signature !== this.cursor.filter?.signature) {
      throw createInvalidArgumentError(
        'x-stream-filter',
        resourceDescription,
        `expected the same filter as the rest of group '${this.name}'`,
      );
    }
    this.members.add(consumer, resourceDescription);
    this.cursor.filter = filter;
  }

  wake(consumer: Consumer): void {
    this.members.wake(consumer);
    this.dispatch();
  }

  leave(consumer: Consumer): void {
    this.members.remove(consumer);
  }

  /** Acknowledgements of earlier deliveries are ignored afterwards. */
  seek(offset: number): void {
    this.cursor.offset = offset;
    this.unsettled = new SequenceMap();
    this.requeued = new Heap<number>(Number);
    this.redeliveryWatermark = 0;
    this.commitOffset();
    this.scheduleDispatch();
  }

  settle({ offset, unsettled }: GroupDelivery, outcome: DeliveryOutcome, tracker: ConfirmTracker | undefined): void {
    if (outcome === 'ack') this.stream.acknowledged++;
    if (unsettled !== this.unsettled) return;
    if (outcome === 'ack' || outcome === 'reject') unsettled.remove(offset);
    else this.requeued.push(offset);
    this.scheduleDispatch();
    if (!tracker) return;
    this.commitOffset();
    tracker.waitFor(this.offsetLog.queue.durability);
  }

  getState(): GroupState {
    const { log } = this.stream;
    const first = getFirstOffset(log);
    const offset = Math.max(first, this.committedOffset);
    return {
      name: this.name,
      offset,
      firstOffset: first,
      nextOffset: log.nextSequence,
      unacknowledged: this.unsettled.size - this.requeued.size,
      consumers: this.members.size,
    };
  }

  /** From here on it delivers and writes nothing. */
  stop(): void {
    this.isStopped = true;
    this.members.clear();
  }

  readonly dispatch = (): void => {
    this.isDispatchScheduled = false;
    try {
      this.deliverAvailable();
      this.commitOffset();
    } catch (error) {
      reportFault(this.offsetLog.queue, error);
    }
  };

  private deliverAvailable(): void {
    const { stream, members } = this;
    for (let consumer; stream.isOpen && (consumer = members.peekConsumer());) {
      const isRequeued = this.hasRequeued();
      if (isRequeued && !spendWork(1)) return deferWork(this.dispatch);
      const entry = isRequeued ? stream.log.read(this.requeued.peek()!, this.dispatch) : this.cursor.readNext();
      if (!entry) break;
      members.advance();
      this.deliver(consumer, entry, isRequeued);
    }
  }

  /** Dispatches once for a whole batch of acknowledgements. */
  private scheduleDispatch(): void {
    if (this.isDispatchScheduled) return;
    this.isDispatchScheduled = true;
    queueMicrotask(this.dispatch);
  }

  /** Also drops the requeued offsets that retention has removed. */
  private hasRequeued(): boolean {
    const { requeued } = this;
    while (requeued.size > 0 && !this.stream.log.has(requeued.peek()!)) this.unsettled.remove(requeued.pop()!);
    return requeued.size > 0;
  }

  private deliver(consumer: Consumer, entry: Entry, isRequeued: boolean): void {
    const { stream, unsettled } = this;
    const offset = entry.sequence;
    const redelivered = isRequeued || offset < this.redeliveryWatermark;
    if (isRequeued) this.requeued.pop();
    else unsettled.push(offset, true);
    if (consumer.noAck) unsettled.remove(offset);
    if (offset >= stream.log.deliveredWatermark) stream.log.deliveredWatermark = offset + 1;
    stream.delivered++;
    if (redelivered) stream.redelivered++;
    const delivery = consumer.noAck ? undefined : new GroupDelivery(this, consumer, offset, unsettled);
    consumer.deliver(entry, delivery, redelivered, offsetHeader.encodeValue(offset));
  }

  private commitOffset(): void {
    const { offsetLog, committedOffset } = this;
    if (!this.isStopped && offsetLog.attributes?.get(COMMITTED_OFFSET) !== committedOffset)
      offsetLog.setAttribute(COMMITTED_OFFSET, committedOffset, true);
  }
}
