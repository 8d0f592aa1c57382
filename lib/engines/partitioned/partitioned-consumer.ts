import { Slab } from '../../memory/slab.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { createStringField } from '../../message/field-values.ts';
import { CounterHeader } from '../../message/properties.ts';
import { createRandomToken } from '../../broker/definitions/names.ts';
import type { Message } from '../../message/message.ts';
import type { Consumer, Delivery } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { DelegatingDelivery, DelegatingConsumer } from './delegating-consumer.ts';

/** The consumer argument that identifies one consumer to all partitions, whichever nodes lead them. */
export const MEMBER_ARGUMENT = 'x-partition-member';

export const PARTITION_HEADER = 'x-partition';

const partitionHeader = new CounterHeader(PARTITION_HEADER);
let joinedHeaders = Slab.EMPTY;
let lastJoinTime = 0;

/** Valid until the next call. */
function addPartitionHeader(headers: Slab | undefined, partition: number): Slab {
  const added = partitionHeader.encodeValue(partition);
  if (!headers) return added;
  const ownBytes = headers.bytes.length;
  const length = ownBytes + added.bytes.length;
  if (joinedHeaders.bytes.length !== length) joinedHeaders = Slab.wrap(Buffer.alloc(length));
  joinedHeaders.copyFrom(headers, 0, ownBytes, 0);
  joinedHeaders.copyFrom(added, 0, added.bytes.length, ownBytes);
  return joinedHeaders;
}

/** Later members sort last, so that a surplus consumer takes no partition from the others. */
function createMemberId(): string {
  lastJoinTime = Math.max(lastJoinTime + 1, Date.now() * 1000);
  return `${lastJoinTime}-${createRandomToken()}`;
}

/** A member's subscription to one partition. */
export class PartitionSubscription extends DelegatingConsumer {
  readonly partitionQueue: Queue;
  /** Set immediately, since the partition may process the cancellation only in a later time slice. */
  isCancelled = false;
  private readonly partition: number;
  private readonly waiting: Set<PartitionSubscription>;

  constructor(consumer: Consumer, args: FieldTable, partitionQueue: Queue, waiting: Set<PartitionSubscription>) {
    super(consumer, args);
    this.partitionQueue = partitionQueue;
    this.partition = partitionQueue.definition.hidden!.partition!;
    this.waiting = waiting;
  }

  hasCredit(): boolean {
    if (this.isCancelled) return false;
    if (this.consumer.hasCredit()) return true;
    this.waiting.add(this);
    return false;
  }

  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { consumer } = this;
    const delegatingDelivery = delivery && new DelegatingDelivery(consumer, delivery);
    consumer.deliver(message, delegatingDelivery, redelivered, addPartitionHeader(headers, this.partition));
  }
}

/**
 * A consumer of a partitioned queue. It subscribes to every partition, and each partition decides whether to serve it.
 */
export class PartitionedConsumer {
  readonly subscriptions: PartitionSubscription[];
  /** The subscriptions that had no credit, in FIFO order. */
  private readonly waiting = new Set<PartitionSubscription>();
  private readonly consumer: Consumer;
  private announcedPrefetch = -1;

  constructor(consumer: Consumer, partitions: readonly Queue[]) {
    const args = { ...consumer.arguments, [MEMBER_ARGUMENT]: createStringField(createMemberId()) };
    this.consumer = consumer;
    this.subscriptions = partitions.map(
      (partitionQueue) => new PartitionSubscription(consumer, args, partitionQueue, this.waiting),
    );
  }

  /** Partitions get the consumer's credit round-robin, so that a long backlog in one does not starve the others. */
  wake(): void {
    const { consumer, waiting } = this;
    if (consumer.prefetch !== this.announcedPrefetch)
      for (const subscription of this.subscriptions) waiting.add(subscription);
    this.announcedPrefetch = consumer.prefetch;
    let remainingCount = waiting.size;
    for (const subscription of waiting) {
      if (remainingCount-- === 0 || !consumer.hasCredit()) return;
      waiting.delete(subscription);
      subscription.partitionQueue.engine.wake(subscription);
    }
  }
}
