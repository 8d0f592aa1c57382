import type { Slab } from '../../memory/slab.ts';
import { getStringValue } from '../../message/field-values.ts';
import { getHeader, type Message, withHeaderRemoved } from '../../message/message.ts';
import type {
  Consumer,
  Delivery,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { MEMBER_ARGUMENT, PARTITION_HEADER } from './partitioned-consumer.ts';
import { DelegatingDelivery, DelegatingConsumer } from './delegating-consumer.ts';

/** A consumer that has credit only while the partition is assigned to it. */
class PartitionConsumer extends DelegatingConsumer {
  readonly id: string;
  readonly assignment: PartitionAssignment;

  constructor(consumer: Consumer, assignment: PartitionAssignment) {
    super(consumer, consumer.arguments);
    this.id = getStringValue(consumer.arguments[MEMBER_ARGUMENT]) ?? '';
    this.assignment = assignment;
  }

  hasCredit(): boolean {
    return this.assignment.activeConsumer === this && this.consumer.hasCredit();
  }

  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { consumer, assignment } = this;
    if (delivery) assignment.unsettledCount++;
    consumer.deliver(
      message,
      delivery && new DelegatingDelivery(consumer, delivery, assignment.onSettled),
      redelivered,
      headers,
    );
  }
}

/**
 * Assigns the partition to one consumer of a group. All partitions have the same sorted candidates, and each picks the
 * index of its own number modulo their count, so they are distributed evenly without coordination.
 */
class PartitionAssignment {
  /** Sorted by id. */
  private readonly candidates: PartitionConsumer[] = [];
  /** Undefined while the previous owner has unsettled deliveries. */
  activeConsumer: PartitionConsumer | undefined = undefined;
  unsettledCount = 0;
  private owner: PartitionConsumer | undefined = undefined;
  private readonly partition: number;
  private readonly engine: QueueEngine;
  private readonly onUnused: () => void;

  constructor(partition: number, engine: QueueEngine, onUnused: () => void) {
    this.partition = partition;
    this.engine = engine;
    this.onUnused = onUnused;
  }

  add(candidate: PartitionConsumer): void {
    this.candidates.splice(this.findIndex(candidate.id), 0, candidate);
    this.reconcileOwner();
  }

  remove(candidate: PartitionConsumer): void {
    const { candidates } = this;
    candidates.splice(candidates.indexOf(candidate, this.findIndex(candidate.id)), 1);
    this.reconcileOwner();
  }

  readonly onSettled = (): void => {
    if (--this.unsettledCount === 0 && !this.activeConsumer) this.reconcileOwner();
  };

  /** The index of the first candidate whose id is not below `id`. */
  private findIndex(id: string): number {
    const { candidates } = this;
    let low = 0;
    for (let high = candidates.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (candidates[middle].id < id) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  private reconcileOwner(): void {
    const { candidates, activeConsumer } = this;
    const desiredOwner = candidates.length > 0 ? candidates[this.partition % candidates.length] : undefined;
    if (this.unsettledCount === 0) this.owner = desiredOwner;
    this.activeConsumer = desiredOwner === this.owner ? desiredOwner : undefined;
    if (this.activeConsumer && this.activeConsumer !== activeConsumer) this.engine.wake(this.activeConsumer);
    if (!this.owner) this.onUnused();
  }
}

/** One partition: an ordinary engine that serves one consumer of each group at a time. */
export class PartitionEngine implements QueueEngine {
  private readonly queue: Queue;
  private readonly engine: QueueEngine;
  private readonly candidates = new Map<Consumer, PartitionConsumer>();
  private readonly assignments = new Map<string, PartitionAssignment>();

  constructor(queue: Queue, engine: QueueEngine) {
    this.queue = queue;
    this.engine = engine;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { engine, queue } = this;
    if (!getHeader(message, PARTITION_HEADER)) return engine.publish(message, tracker);
    withHeaderRemoved(queue.vhost.broker.store.arena, message, PARTITION_HEADER, (copy) =>
      engine.publish(copy, tracker),
    );
  }

  async consume(consumer: Consumer): Promise<void> {
    const group = this.queue.definition.type === 'stream' ? getStringValue(consumer.arguments['x-group']) : '';
    // Outside a group, a stream's consumer reads every partition.
    if (group === undefined) return this.engine.consume(consumer);
    const candidate = new PartitionConsumer(consumer, this.getOrCreateAssignment(group));
    this.candidates.set(consumer, candidate);
    candidate.assignment.add(candidate);
    try {
      await this.engine.consume(candidate);
    } catch (error) {
      await this.cancel(consumer);
      throw error;
    }
  }

  cancel(consumer: Consumer): Promise<void> {
    const candidate = this.candidates.get(consumer);
    const cancelled = this.engine.cancel(candidate ?? consumer);
    this.candidates.delete(consumer);
    candidate?.assignment.remove(candidate);
    return cancelled;
  }

  wake(consumer: Consumer): void {
    this.engine.wake(this.candidates.get(consumer) ?? consumer);
  }

  isInactive(consumer: Consumer): boolean {
    const candidate = this.candidates.get(consumer);
    return candidate !== undefined && candidate.assignment.activeConsumer !== candidate;
  }

  get(consumer: Consumer): Promise<boolean> {
    return this.engine.get(consumer);
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    return this.engine.runOperation(name, input);
  }

  getStats(): QueueStats {
    return this.engine.getStats();
  }

  reconfigure(): void {
    this.engine.reconfigure();
  }

  stop(reason: 'deleted' | 'stopped'): void {
    this.engine.stop(reason);
  }

  private getOrCreateAssignment(group: string): PartitionAssignment {
    const { assignments, queue, engine } = this;
    if (!assignments.has(group)) {
      assignments.set(
        group,
        new PartitionAssignment(queue.definition.hidden!.partition!, engine, () => assignments.delete(group)),
      );
    }
    return assignments.get(group)!;
  }
}
