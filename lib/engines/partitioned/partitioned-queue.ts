import { crc32 } from 'node:zlib';
import { canonicalizeField, getStringValue } from '../../message/field-values.ts';
import { encodeLossless } from '../../message/lossless-text.ts';
import { runInSlice } from '../../runtime/work-scheduler.ts';
import { getPartitionName } from '../../broker/definitions/internal-queues.ts';
import { getHeader, type Message, getRoutingKey } from '../../message/message.ts';
import type {
  Consumer,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import { dispatchOperation } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { PartitionedConsumer, PartitionSubscription } from './partitioned-consumer.ts';
import { sumStats, createPartitionedHandlers } from './operations.ts';

/** Each consumer subscribes to every partition. This is the cost of one subscription, in the scheduler's units. */
const SUBSCRIPTION_WORK = 8;

/** `crc32` encodes a string as UTF-8, which would merge all keys that differ only in other bytes. */
const hashKey = (key: string): number => crc32(key.isWellFormed() ? key : encodeLossless(key));

function getPartitionKey(message: Message): string {
  const key = getHeader(message, 'x-partition-key');
  return !key || key.type === 'V' ? getRoutingKey(message) : (getStringValue(key) ?? canonicalizeField(key));
}

/**
 * The public queue in front of the partitions. It stores nothing and runs on every node, so that messages go directly
 * between a client's node and the leader of a partition.
 */
export class PartitionedQueue implements QueueEngine {
  private readonly queue: Queue;
  private readonly partitionCount: number;
  private readonly members = new Map<Consumer, PartitionedConsumer>();
  private cachedPartitions: Queue[] = [];
  private getRequestCount = 0;

  constructor(queue: Queue, partitionCount: number) {
    this.queue = queue;
    this.partitionCount = partitionCount;
  }

  /** Definitions load in any order, so some may be missing until the broker has started. */
  get partitionQueues(): readonly Queue[] {
    const { queue, partitionCount } = this;
    if (this.cachedPartitions.length === partitionCount) return this.cachedPartitions;
    const names = Array.from({ length: partitionCount }, (_, partition) => getPartitionName(queue.name, partition));
    return (this.cachedPartitions = names.flatMap((name) => queue.vhost.internalQueues.get(name) ?? []));
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { partitionQueues: partitions, partitionCount } = this;
    if (partitions.length === partitionCount)
      partitions[hashKey(getPartitionKey(message)) % partitionCount].publish(message, tracker);
    else if (!this.queue.isDeleted) tracker.nack();
  }

  async consume(consumer: Consumer): Promise<void> {
    const member = new PartitionedConsumer(consumer, this.partitionQueues);
    this.members.set(consumer, member);
    const results = await runInSlice(member.subscriptions.length * SUBSCRIPTION_WORK, () =>
      Promise.allSettled(
        member.subscriptions
          .filter((subscription) => !subscription.isCancelled)
          .map((subscription) => subscription.partitionQueue.engine.consume(subscription)),
      ),
    );
    // Partitions that were deleted before the time slice came did not know of the consumer.
    if (this.queue.isDeleted) return consumer.onCancel();
    const rejection = results.find((result) => result.status === 'rejected');
    if (!rejection) return;
    await this.cancel(consumer);
    throw rejection.reason;
  }

  async cancel(consumer: Consumer): Promise<void> {
    const subscriptions = this.members.get(consumer)?.subscriptions ?? [];
    this.members.delete(consumer);
    for (const subscription of subscriptions) subscription.isCancelled = true;
    await runInSlice(subscriptions.length * SUBSCRIPTION_WORK, () =>
      Promise.all(subscriptions.map((subscription) => subscription.partitionQueue.engine.cancel(subscription))),
    );
  }

  wake(consumer: Consumer): void {
    this.members.get(consumer)?.wake();
  }

  async isInactive(consumer: Consumer): Promise<boolean> {
    const subscriptions = this.members.get(consumer)?.subscriptions ?? [];
    for (const subscription of subscriptions)
      if (!(await subscription.partitionQueue.engine.isInactive?.(subscription))) return false;
    return subscriptions.length > 0;
  }

  async get(consumer: Consumer): Promise<boolean> {
    const { partitionQueues: partitions } = this;
    if (this.queue.settings.expires !== undefined)
      await partitions.at(0)?.engine.runOperation('inspect', { use: true });
    const first = this.getRequestCount++ % this.partitionCount;
    for (const partitionQueue of [...partitions.slice(first), ...partitions.slice(0, first)]) {
      if (
        await partitionQueue.engine.get(
          new PartitionSubscription(consumer, consumer.arguments, partitionQueue, new Set()),
        )
      )
        return true;
    }
    return false;
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    return dispatchOperation(
      this.queue,
      createPartitionedHandlers(this.partitionQueues.map((partitionQueue) => partitionQueue.engine)),
      name,
      input,
    );
  }

  getStats(): QueueStats {
    const statsByPartition = this.partitionQueues.map((partitionQueue) => partitionQueue.engine.getStats());
    const failedIndex = statsByPartition.findIndex(({ failure }) => failure !== undefined);
    const stats = sumStats(statsByPartition);
    if (failedIndex >= 0) stats.failure = `partition ${failedIndex}: ${statsByPartition[failedIndex].failure}`;
    return stats;
  }

  /** Each partition applies the policies, and cancels its consumers on deletion, by itself. */
  reconfigure(): void {}

  stop(): void {}
}
