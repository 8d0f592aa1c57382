import { createRandomToken } from '../../broker/definitions/names.ts';
import { REPLY_QUEUE } from '../../broker/direct-replies.ts';
import type { QueueEngine } from '../../broker/queue-engine.ts';
import { getAckTimeoutMs } from '../../broker/policies/ack-timeout.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { encodeFields } from '../../message/field-table.ts';
import type { Method } from './methods.ts';
import { AckTimeoutMonitor } from './ack-timeout.ts';
import type { Channel } from './channel.ts';
import { hasCapability } from './handshake.ts';
import { ReplyBuffer } from './reply-buffer.ts';
import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import { GetSubscription, type DeliveryContext, Subscription, type ConsumerOptions } from './subscription.ts';
import { SETTLEMENT_BATCH_SIZE } from './unacked-deliveries.ts';

/** The number of consumers that are updated or cancelled without yielding. */
const CONSUMER_BATCH_SIZE = 64;
/** Work units for such a batch: enough for the scheduler to read the clock. */
const CONSUMER_BATCH_UNITS = 256;
/**
 * The estimated heap of a consumer: a fixed part, and parts for each partition and each encoded byte of its arguments.
 */
const CONSUMER_BYTES = 768;
const PARTITION_BYTES = 512;
const ARGUMENT_EXPANSION_FACTOR = 16;

/** A channel's consumers: subscription, prefetch limits and cancellation. */
export class ChannelConsumers {
  readonly subscriptions = new Map<string, Subscription>();
  prefetch = 0;
  private readonly channel: Channel;
  private readonly deliveryContext: DeliveryContext;
  private isStopped = false;
  private getSubscription: GetSubscription | undefined = undefined;
  private isQuotaLogged = false;

  constructor(channel: Channel) {
    const { connection, session, writer, unacked, messageCounters } = channel;
    this.channel = channel;
    this.deliveryContext = {
      output: connection.output,
      writer,
      unacked,
      ackTimeouts: new AckTimeoutMonitor(unacked, (tag, timeoutMs) => this.onAckTimeout(tag, timeoutMs)),
      channelCounters: messageCounters,
      nodeCounters: session.broker.messageCounters,
      onCancelled: (subscription) => this.cancelFromServer(subscription),
      onQuotaExceeded: () => this.logQuotaOnce(),
    };
  }

  /** Unlike in RabbitMQ, a new limit also applies to existing consumers: Celery raises it and waits. */
  setPrefetch({ prefetchSize, prefetchCount, global }: Method<'basic.qos'>): Promise<void> | undefined {
    if (prefetchSize !== 0) throw new AmqpError('NOT_IMPLEMENTED', `prefetch_size!=0 (${prefetchSize})`);
    this.deliveryContext.unacked.sharedPrefetch = global ? prefetchCount : 0;
    this.channel.sendMethod({ name: 'basic.qos-ok' });
    if (!global) this.prefetch = prefetchCount;
    const updatePrefetch = (subscription: Subscription): void => {
      if (subscription.noAck) return;
      if (!global) subscription.prefetch = prefetchCount;
      subscription.wake();
    };
    return runInSlices(this.visitSubscriptions(updatePrefetch));
  }

  async consume(method: Method<'basic.consume'>, queueName: string): Promise<void> {
    const { channel, subscriptions } = this;
    const { noAck, exclusive, arguments: args } = method;
    const tag = method.consumerTag || `amq.ctag-${createRandomToken()}`;
    if (subscriptions.has(tag)) throw new AmqpError('NOT_ALLOWED', `attempt to reuse consumer tag '${tag}'`);
    const prefetch = noAck ? 0 : this.prefetch;
    const queue = queueName === REPLY_QUEUE ? undefined : channel.session.getQueue(queueName, 'read');
    const options: ConsumerOptions = { tag, queueName, noAck, exclusive, arguments: args, prefetch, queue };
    const subscription = queue ? await this.subscribe(options, queue.engine) : this.subscribeToReplies(options);
    if (this.isStopped) return;
    if (!method.noWait) channel.sendMethod({ name: 'basic.consume-ok', consumerTag: tag });
    if (subscriptions.get(tag) !== subscription) return this.sendCancelNotice(tag);
    subscription.isActive = true;
    subscription.wake();
  }

  async cancel(tag: string): Promise<void> {
    const subscription = this.subscriptions.get(tag);
    if (!subscription) return;
    this.subscriptions.delete(tag);
    this.channel.connection.addConsumerBytes(-subscription.reservedBytes);
    await subscription.end();
  }

  async get(queueName: string, noAck: boolean): Promise<void> {
    const { channel, deliveryContext } = this;
    if (!deliveryContext.output.hasCapacity)
      await new Promise<void>((wake) => deliveryContext.output.waitForCapacity({ wake }));
    if (this.isStopped) return;
    const queue = channel.session.getQueue(queueName, 'read');
    if (!noAck && !deliveryContext.unacked.isWithinQuota)
      throw new AmqpError('PRECONDITION_FAILED', this.describeQuota());
    const options: ConsumerOptions = { tag: '', queueName, noAck, exclusive: false, arguments: {}, prefetch: 0, queue };
    this.getSubscription = new GetSubscription(deliveryContext, queue.engine, options);
    this.updateAckTimeout(this.getSubscription);
    if (await queue.engine.get(this.getSubscription)) return;
    deliveryContext.channelCounters.gotNothing++;
    deliveryContext.nodeCounters.gotNothing++;
    channel.sendMethod({ name: 'basic.get-empty', clusterId: '' });
  }

  /** Cancels the subscriptions to queues for which the user no longer has read permission. */
  enforcePermissions(): void {
    for (const subscription of this.subscriptions.values()) {
      const { queueName } = subscription;
      if (queueName !== REPLY_QUEUE && !this.channel.session.hasPermission('read', queueName))
        this.cancelFromServer(subscription);
    }
  }

  /**
   * Applies changed policies to the consumers, and to the outstanding deliveries of cancelled ones and of basic.get.
   */
  *refreshAckTimeouts(): SlicedJob {
    if (this.getSubscription) this.updateAckTimeout(this.getSubscription);
    yield* this.visitSubscriptions((subscription) => this.updateAckTimeout(subscription));
    const { unacked } = this.deliveryContext;
    let previousSubscription: Subscription | undefined;
    yield* unacked.visitRange(1, unacked.lastTag, (_tag, subscription) => {
      if (subscription === previousSubscription) return;
      previousSubscription = subscription;
      this.updateAckTimeout(subscription);
      subscription.watchAckTimeout();
    });
  }

  /**
   * Cancels the consumers and requeues their deliveries. No delivery follows the call. Resolves once the auto-delete
   * queues that it leaves unused are deleted.
   */
  async stop(): Promise<void> {
    this.isStopped = true;
    if (this.getSubscription) this.getSubscription.isActive = false;
    for (const subscription of this.subscriptions.values()) subscription.isActive = false;
    this.deliveryContext.ackTimeouts.stop();
    const cancellations: Promise<unknown>[] = [];
    await runInSlices(this.cancelAndRequeue(cancellations));
    await Promise.all(cancellations);
  }

  /**
   * A single active consumer's deliveries must be requeued before its successor starts, so no yield follows its cancel.
   */
  private *cancelAndRequeue(cancellations: Promise<unknown>[]): SlicedJob {
    const { subscriptions } = this;
    const { unacked } = this.deliveryContext;
    const maxRemainingCount = subscriptions.size > CONSUMER_BATCH_SIZE ? 0 : SETTLEMENT_BATCH_SIZE;
    if (unacked.size + subscriptions.size > CONSUMER_BATCH_SIZE) yield unacked.size + subscriptions.size;
    while (unacked.size > maxRemainingCount) {
      unacked.acknowledgeBatch(Infinity, 'fail');
      yield SETTLEMENT_BATCH_SIZE;
    }
    const batch: Promise<void>[] = [];
    for (const tag of subscriptions.keys()) {
      if (batch.length === CONSUMER_BATCH_SIZE) {
        cancellations.push(Promise.allSettled(batch.splice(0)));
        yield CONSUMER_BATCH_UNITS;
      }
      batch.push(this.cancel(tag));
    }
    cancellations.push(Promise.allSettled(batch));
    unacked.acknowledgeBatch(Infinity, 'fail');
  }

  private *visitSubscriptions(visit: (subscription: Subscription) => void): SlicedJob {
    let visitedCount = 0;
    for (const subscription of this.subscriptions.values()) {
      visit(subscription);
      if (++visitedCount % CONSUMER_BATCH_SIZE === 0) yield CONSUMER_BATCH_UNITS;
    }
  }

  private addSubscription(subscription: Subscription): void {
    const partitionBytes = PARTITION_BYTES * (subscription.queue?.partitions.length ?? 0);
    const bytes =
      CONSUMER_BYTES + partitionBytes + ARGUMENT_EXPANSION_FACTOR * encodeFields(subscription.arguments).length;
    this.channel.connection.reserveConsumerBytes(bytes, 'PRECONDITION_FAILED');
    subscription.reservedBytes = bytes;
    this.subscriptions.set(subscription.tag, subscription);
  }

  private async subscribe(options: ConsumerOptions, engine: QueueEngine): Promise<Subscription> {
    const subscription = new Subscription(this.deliveryContext, engine, options);
    this.updateAckTimeout(subscription);
    this.addSubscription(subscription);
    await engine.consume(subscription);
    return subscription;
  }

  private subscribeToReplies(options: ConsumerOptions): Subscription {
    const { session, channelPublisher, connection } = this.channel;
    const { publisher } = channelPublisher;
    const { replies } = session.broker;
    if (!options.noAck) throw new AmqpError('PRECONDITION_FAILED', 'reply consumer cannot acknowledge');
    if (publisher.replyAddress !== undefined) throw new AmqpError('PRECONDITION_FAILED', 'reply consumer already set');
    const buffer = new ReplyBuffer(session.broker.memory.output, (message) => {
      if (!this.isStopped) subscription.deliver(message, undefined, false);
    });
    const cancel = async (): Promise<void> => {
      replies.unregisterRequester(address);
      publisher.replyAddress = undefined;
      buffer.onConfirm(Infinity);
    };
    const subscription = new Subscription(this.deliveryContext, { wake: () => {}, cancel }, options);
    this.addSubscription(subscription);
    const address = replies.registerRequester(session.vhost.name, {
      publish: (message, tracker) => {
        // Replies are not queued, so they are rejected while the requester does not read its socket.
        if (connection.output.isBackedUp || !buffer.add(message, channelPublisher.confirms)) tracker.nack();
      },
    });
    publisher.replyAddress = address;
    return subscription;
  }

  private updateAckTimeout(subscription: Subscription): void {
    const { queue, noAck } = subscription;
    const timeoutMs =
      queue && getAckTimeoutMs(subscription.arguments, queue, this.channel.connection.config.consumerTimeout);
    subscription.ackTimeoutMs = noAck ? 0 : (timeoutMs ?? 0);
  }

  private onAckTimeout(tag: number, timeoutMs: number): void {
    const { channel } = this;
    if (this.isStopped || channel.transaction?.hasAcknowledged(tag)) return;
    const detail = `delivery acknowledgement on channel ${channel.number} timed out. Timeout value used: ${timeoutMs} ms.`;
    channel.fail(new AmqpError('PRECONDITION_FAILED', detail), 0);
  }

  private describeQuota(): string {
    const { capacity, used } = this.channel.session.broker.memory.deliveries;
    return (
      `the channel has ${this.deliveryContext.unacked.size} unacknowledged deliveries and the node has ${used} ` +
      `of at most ${capacity}, so it gets no more until some are acknowledged; set a prefetch`
    );
  }

  private logQuotaOnce(): void {
    if (this.isQuotaLogged) return;
    this.isQuotaLogged = true;
    const { session, connection, number } = this.channel;
    session.broker.log.warn({ connection: connection.name, channel: number }, this.describeQuota());
  }

  private cancelFromServer(subscription: Subscription): void {
    const { tag, isActive } = subscription;
    if (this.subscriptions.get(tag) !== subscription) return;
    this.cancel(tag).catch((error: unknown) => this.channel.fail(error, 0));
    if (isActive) this.sendCancelNotice(tag);
  }

  private sendCancelNotice(consumerTag: string): void {
    const { channel } = this;
    if (hasCapability(channel.connection.login, 'consumer_cancel_notify')) {
      channel.sendAfterReply({ name: 'basic.cancel', consumerTag, noWait: true });
    }
  }
}
