import type { Message } from '../../message/message.ts';
import type {
  Consumer,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueStats,
} from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { Quota } from '../../runtime/quota.ts';
import type { RecordRef } from '../../storage/record.ts';
import { createGatherList } from '../transport/frames.ts';
import type { Link, SubstreamHandler } from '../transport/link.ts';
import type { Assignment, VersionedAssignment } from '../replication/assignment.ts';
import type { PublishBatch } from '../queues/publish-batch.ts';
import type { LeaderHandle } from '../queues/leader-handle.ts';
import type { SessionOpenRequest, ForwardResponse } from './messages.ts';
import { ForwardingClient } from './forwarding-client.ts';
import { RemoteConsumer } from './remote-consumer.ts';

export interface RemoteLeaderOwner {
  /** Limits the bytes that leaders may send to this node's consumers. */
  readonly windowQuota: Quota;
  onStats(stats: QueueStats): void;
  /** The `unprocessed` batches never reached the queue. */
  onSessionEnd(unprocessed: PublishBatch[], wasRejected: boolean): void;
  onAssignment(update: VersionedAssignment): void;
}

/** A queue's leader on another node, for one epoch and one link. */
export class RemoteLeader implements LeaderHandle, SubstreamHandler<ForwardResponse> {
  hasEnded = false;
  private readonly epoch: number;
  /** Whether the session passes through a relay, and has not been asked to drain. */
  private isRelayed: boolean;
  private readonly owner: RemoteLeaderOwner;
  private readonly client: ForwardingClient;
  private readonly byConsumer = new Map<Consumer, RemoteConsumer>();
  private readonly byId = new Map<number, RemoteConsumer>();
  private lastId = 0;

  constructor(link: Link, openRequest: SessionOpenRequest, owner: RemoteLeaderOwner) {
    this.epoch = openRequest.assignment.epoch;
    this.isRelayed = openRequest.isRelayed;
    this.owner = owner;
    this.client = new ForwardingClient(link.open(openRequest, this));
  }

  /**
   * After a leadership transfer the old leader ends the substream itself, and reports the requests that it processed.
   */
  isOutdatedBy({ epoch, delivered }: Assignment): boolean {
    return epoch !== this.epoch && !(epoch === this.epoch + 1 && delivered);
  }

  /** Ends a relayed session without a nack. Call when the direct link to the leader is up again. */
  leaveRelay(): void {
    if (this.isRelayed) this.client.notify({ type: 'drain' });
    this.isRelayed = false;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    this.client.publish(message, tracker);
  }

  publishBatch(batch: PublishBatch): void {
    this.client.publishBatch(batch);
  }

  async consume(consumer: Consumer): Promise<void> {
    const remote = this.registerConsumer(consumer);
    this.byConsumer.set(consumer, remote);
    try {
      await this.client.call({
        type: 'consume',
        consumer: remote.id,
        terms: remote.options,
        room: remote.createFlowUpdate(),
      });
    } catch (error) {
      this.byConsumer.delete(consumer);
      this.byId.delete(remote.id);
      throw error;
    }
  }

  async cancel(consumer: Consumer): Promise<void> {
    const remote = this.byConsumer.get(consumer);
    if (!remote) return;
    this.byConsumer.delete(consumer);
    const cancelled = this.client.call({ type: 'cancel', consumer: remote.id });
    remote.end();
    // The request fails only if the substream closes, which cancels every consumer.
    await cancelled.catch(() => {});
    this.byId.delete(remote.id);
  }

  wake(consumer: Consumer): void {
    this.byConsumer.get(consumer)?.wake();
  }

  async isInactive(consumer: Consumer): Promise<boolean> {
    const remote = this.byConsumer.get(consumer);
    // The request fails only if the substream closes, and then no consumer is active.
    return !remote || (await this.client.call({ type: 'standing', consumer: remote.id }).catch(() => true)) === true;
  }

  async commit(record: RecordRef, isRetry: boolean): Promise<boolean> {
    return (await this.client.call({ type: 'commit', isRetry }, createGatherList([record]))) === true;
  }

  async stagePart(record: RecordRef): Promise<number> {
    return (await this.client.call({ type: 'stage' }, createGatherList([record]))) as number;
  }

  async get(consumer: Consumer): Promise<boolean> {
    const remote = this.registerConsumer(consumer);
    try {
      const stats = await this.client.call({ type: 'get', consumer: remote.id, terms: remote.options });
      this.owner.onStats(stats as QueueStats);
      const { hasBufferedDeliveries } = remote;
      remote.deliverBuffered();
      return hasBufferedDeliveries && !remote.hasBufferedDeliveries;
    } finally {
      remote.end();
      this.byId.delete(remote.id);
    }
  }

  async runOperation<Name extends OperationName>(
    name: Name,
    input: OperationInput<Name>,
  ): Promise<OperationOutput<Name>> {
    const output = await this.client.call({ type: 'operate', name, input });
    if (name === 'inspect') this.owner.onStats(output as QueueStats);
    return output as OperationOutput<Name>;
  }

  receive(message: ForwardResponse, records: Message[]): void {
    switch (message.type) {
      case 'answer':
        return this.client.handleResponse(message.request, message);
      case 'deliver':
        return this.byId.get(message.consumer)?.receive(message, records);
      case 'cancelled':
        return this.byId.get(message.consumer)?.consumer.onCancel();
      case 'offer':
        return this.byId.get(message.consumer)?.handleCreditRequest();
      case 'placed':
        return this.byId.get(message.consumer)?.consumer.onOffsetResolved?.(message.offset);
      case 'brake':
        return this.client.setBackpressure(message.isOn);
      case 'end':
        return this.end('stopped', message.taken);
      case 'refusal':
        this.end('stopped', 0);
        return message.current && this.owner.onAssignment(message.current);
    }
  }

  onClose(isUnprocessed: boolean): void {
    this.end('stopped', isUnprocessed ? 0 : undefined);
  }

  end(reason: 'deleted' | 'stopped', lastProcessedRequest?: number): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    const { inDoubt, unprocessed } = this.client.close(lastProcessedRequest);
    for (const remote of this.byConsumer.values()) remote.end();
    this.byConsumer.clear();
    this.owner.onSessionEnd(unprocessed, lastProcessedRequest === 0);
    // A resend could enqueue an undetectable duplicate, so the publisher decides whether to retry.
    for (const batch of inDoubt) batch.finish(reason === 'deleted' ? [] : 'all');
  }

  private registerConsumer(consumer: Consumer): RemoteConsumer {
    const remote = new RemoteConsumer(++this.lastId, consumer, this.client, this.owner.windowQuota);
    this.byId.set(remote.id, remote);
    return remote;
  }
}
