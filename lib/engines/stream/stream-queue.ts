import { AmqpError } from '../../message/amqp-error.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { hasAnnotations } from '../../message/annotations.ts';
import { parseIntervalMs, readArgument } from '../../broker/arguments.ts';
import { getHeader, type Message, withHeaderRemoved } from '../../message/message.ts';
import { Deduplication } from '../common/deduplication.ts';
import type {
  Consumer,
  OperationHandlers,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import { createFilteredBrowsable, browseMessages, formatMessageId, clearRedelivered } from '../common/message-admin.ts';
import { dispatchOperation, waitUntilStored } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { TransferInbox } from '../transfers/transfer-inbox.ts';
import { OFFSET_HEADER, StreamState } from './cursor.ts';
import { StreamFilter } from './stream-filter.ts';
import type { ConsumerGroup } from './consumer-group.ts';
import { groupName, ConsumerGroups } from './consumer-groups.ts';
import { StreamConsumer } from './stream-consumer.ts';
import { Retention } from './retention.ts';
import { resolveOffset, readOffsetSpec } from './offset-spec.ts';

/** A queue whose messages stay until retention removes them: the type `stream`. An offset is a sequence number. */
export class StreamQueue implements QueueEngine {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  private readonly state: StreamState;
  private readonly groups: ConsumerGroups;
  private readonly retention: Retention;
  /** The value is undefined while the consumer's start offset is being resolved. */
  private readonly subscriptions = new Map<Consumer, StreamConsumer | ConsumerGroup | undefined>();
  private readonly streamConsumers = new Set<StreamConsumer>();
  private deduplication: Deduplication | undefined = undefined;
  private inbox: TransferInbox | undefined = undefined;
  private stopped = false;
  private published = 0;

  constructor(queue: Queue, store: QueueStore) {
    this.queue = queue;
    this.store = store;
    this.state = new StreamState(store.getOrCreateLog('messages'), () => this.dispatchDurable());
    this.groups = new ConsumerGroups(store, this.state, queue.resourceDescription);
    this.retention = new Retention(this.state);
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    if (this.stopped) return this.queue.isDeleted ? undefined : tracker.nack();
    if (getHeader(message, OFFSET_HEADER)) this.publishWithoutOffset(message, tracker);
    else if (this.deduplication) this.deduplication.publish(message, tracker);
    else this.accept(message, tracker);
  }

  accept(message: Message, tracker: ConfirmTracker): boolean {
    if (!hasAnnotations(message)) return this.append(message, tracker);
    return (this.inbox ??= new TransferInbox(this.store, this)).accept(message, tracker);
  }

  append(message: Message, tracker: ConfirmTracker): boolean {
    this.published++;
    this.state.log.append(message, true);
    tracker.waitFor(this.store.durability);
    this.state.highWatermark.requestUpdate();
    return true;
  }

  wouldDiscard(message: Message): boolean {
    const { 'max-age': maxAge, 'max-length-bytes': maxBytes = Infinity } = this.queue.settings;
    return (
      this.state.log.bodyBytes + message.bodyBytes > maxBytes || (maxAge !== undefined && parseIntervalMs(maxAge) === 0)
    );
  }

  shouldPersist(): boolean {
    return true;
  }

  async consume(consumer: Consumer): Promise<void> {
    const { resourceDescription } = this.queue;
    const name = readArgument(consumer.arguments, 'x-group', groupName, resourceDescription);
    const start = readOffsetSpec(consumer.arguments, resourceDescription);
    const filter = StreamFilter.fromArguments(consumer.arguments, resourceDescription);
    const groupExists = name !== undefined && this.groups.byName.has(name);
    this.subscriptions.set(consumer, undefined);
    const offset = groupExists ? 0 : await resolveOffset(this.state.log, start);
    if (!this.subscriptions.delete(consumer)) return;
    if (name === undefined) {
      const streamConsumer = new StreamConsumer(this.state, consumer, offset, filter);
      this.subscriptions.set(consumer, streamConsumer);
      this.streamConsumers.add(streamConsumer);
      consumer.onOffsetResolved?.(offset);
      return;
    }
    const group = this.groups.byName.get(name) ?? this.groups.create(name, offset);
    group.join(consumer, filter, resourceDescription);
    this.subscriptions.set(consumer, group);
    if (!groupExists) await waitUntilStored(this.queue, this.store);
  }

  async cancel(consumer: Consumer): Promise<void> {
    const subscription = this.subscriptions.get(consumer);
    this.subscriptions.delete(consumer);
    subscription?.leave(consumer);
    if (subscription instanceof StreamConsumer) this.streamConsumers.delete(subscription);
  }

  wake(consumer: Consumer): void {
    this.subscriptions.get(consumer)?.wake(consumer);
  }

  async get(): Promise<boolean> {
    throw new AmqpError(
      'NOT_IMPLEMENTED',
      `basic.get not supported by stream queues ${this.queue.resourceDescription}`,
    );
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    const { queue, store, state, groups } = this;
    const { log } = state;
    const handlers: OperationHandlers = {
      inspect: () => this.getStats(),
      browse: async ({ from, ...request }) => {
        const start = from &&
          request.after === undefined && {
            after: formatMessageId(log, { sequence: await resolveOffset(log, from) }),
            inclusive: true,
          };
        const page = await browseMessages(
          [createFilteredBrowsable(log, (entry) => entry.sequence < state.highWatermarkOffset)],
          {
            ...request,
            ...start,
          },
        );
        return clearRedelivered(page);
      },
      groups: () => Array.from(groups.byName.values(), (group) => group.getState()),
      rewindGroup: async ({ group: requestedName, to }) => {
        const offset = await resolveOffset(log, to);
        const group = groups.byName.get(requestedName);
        group?.seek(offset);
        await waitUntilStored(queue, store);
        return group !== undefined;
      },
      deleteGroup: async ({ group }) => {
        const existed = groups.delete(group);
        await waitUntilStored(queue, store);
        return existed;
      },
    };
    return dispatchOperation(queue, handlers, name, input);
  }

  getStats(): QueueStats {
    const { log, delivered, redelivered, acknowledged } = this.state;
    return {
      ready: log.count,
      // Unacknowledged messages are still in the stream, and are counted in `ready`.
      unacknowledged: 0,
      readyBytes: log.bodyBytes,
      unacknowledgedBytes: 0,
      consumers: this.subscriptions.size,
      published: this.published,
      delivered,
      redelivered,
      acknowledged,
    };
  }

  reconfigure(): void {
    if (this.stopped) return;
    this.state.isOpen = !this.queue.definition.paused;
    this.deduplication = Deduplication.reconcile(this.deduplication, this.queue, this.store, this);
    this.retention.configure(this.queue.settings);
    this.state.highWatermark.requestUpdate();
    this.dispatchDurable();
  }

  stop(reason: 'deleted' | 'stopped'): void {
    this.stopped = true;
    this.state.isOpen = false;
    this.state.highWatermark.stop();
    this.retention.stop();
    this.deduplication?.stop();
    for (const group of this.groups.byName.values()) group.stop();
    const consumers = [...this.subscriptions.keys()];
    this.subscriptions.clear();
    if (reason === 'deleted') for (const consumer of consumers) consumer.onCancel();
  }

  private publishWithoutOffset(message: Message, tracker: ConfirmTracker): void {
    withHeaderRemoved(this.queue.vhost.broker.store.arena, message, OFFSET_HEADER, (copy) =>
      this.publish(copy, tracker),
    );
  }

  private dispatchDurable(): void {
    for (const streamConsumer of this.streamConsumers) streamConsumer.dispatch();
    for (const group of this.groups.byName.values()) if (group.members.size > 0) group.dispatch();
    this.retention.enforce();
  }
}
