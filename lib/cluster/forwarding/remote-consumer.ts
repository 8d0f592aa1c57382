import type { Message } from '../../message/message.ts';
import type { Consumer, Delivery, DeliveryOutcome, SharedCredit } from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { Quota } from '../../runtime/quota.ts';
import { Slab } from '../../memory/slab.ts';
import {
  type DeliveryBatch,
  INITIAL_WINDOW_BYTES,
  type LeaderNotification,
  type LeaderRequest,
  type FlowUpdate,
  type RemoteConsumerOptions,
} from './messages.ts';

const MAX_WINDOW_BYTES = 1 << 20;

/** The channel from a consumer's node to the leader. */
export interface LeaderChannel {
  settle(consumer: number, delivery: number, outcome: DeliveryOutcome, tracker: ConfirmTracker | undefined): void;
  notify(notification: LeaderNotification): void;
  call(request: LeaderRequest): Promise<unknown>;
}

class RemoteDelivery implements Delivery {
  readonly consumer: Consumer;
  private readonly source: RemoteConsumer;
  private readonly deliveryNumber: number;

  constructor(source: RemoteConsumer, deliveryNumber: number) {
    this.consumer = source.consumer;
    this.source = source;
    this.deliveryNumber = deliveryNumber;
  }

  settle(outcome: DeliveryOutcome, tracker?: ConfirmTracker): void {
    this.source.leaderChannel.settle(this.source.id, this.deliveryNumber, outcome, tracker);
  }
}

/** Records that share one slab. `next` is the index of the first undelivered one. */
type ReceivedBatch = { messages: Message[]; redelivered: Set<number>; headers: DeliveryBatch['headers']; next: number };

/** Buffers the deliveries of a remote leader, and delivers them to a local consumer as its credit allows. */
export class RemoteConsumer {
  readonly id: number;
  readonly consumer: Consumer;
  readonly leaderChannel: LeaderChannel;
  private readonly receivedBatches: ReceivedBatch[] = [];
  private state: 'waiting' | 'awake' | 'ended' = 'waiting';
  private deliveryCount = 0;
  private windowIncrementBytes = 0;
  private windowBytes = INITIAL_WINDOW_BYTES;
  /** Counts what `windowBytes` exceeds `INITIAL_WINDOW_BYTES` by, since the leader may send that much at any time. */
  private readonly windowQuota: Quota;
  private lastFlowUpdate: FlowUpdate | undefined = undefined;
  private isCreditRequested = false;
  private isCreditGrantPending = false;

  constructor(id: number, consumer: Consumer, leaderChannel: LeaderChannel, windowQuota: Quota) {
    this.windowQuota = windowQuota;
    this.id = id;
    this.consumer = consumer;
    this.leaderChannel = leaderChannel;
  }

  get options(): RemoteConsumerOptions {
    const { tag, exclusive, arguments: args } = this.consumer;
    return { tag, exclusive, arguments: args };
  }

  get hasBufferedDeliveries(): boolean {
    return this.receivedBatches.length > 0;
  }

  createFlowUpdate(): FlowUpdate {
    const { consumer, windowIncrementBytes } = this;
    this.windowIncrementBytes = 0;
    return (this.lastFlowUpdate = {
      prefetch: consumer.prefetch,
      isRationed: consumer.sharedCredit !== undefined,
      passedBytes: windowIncrementBytes,
    });
  }

  receive({ redelivered, headers }: DeliveryBatch, messages: Message[]): void {
    messages[0].slab.retain();
    this.receivedBatches.push({ messages, redelivered: new Set(redelivered), headers, next: 0 });
    if (this.state === 'awake') this.wake();
    else if (this.state === 'ended') this.end();
  }

  handleCreditRequest(): void {
    this.isCreditRequested = true;
    if (this.state === 'awake') this.wake();
  }

  wake(): void {
    this.state = 'awake';
    this.deliverBuffered();
    const { id, consumer, lastFlowUpdate } = this;
    const { prefetch, sharedCredit } = consumer;
    const hasChanged =
      prefetch !== lastFlowUpdate?.prefetch || (sharedCredit !== undefined) !== lastFlowUpdate.isRationed;
    const isWindowUpdateDue = this.windowIncrementBytes >= this.windowBytes / 4;
    if (isWindowUpdateDue && !this.hasBufferedDeliveries) this.growWindow();
    if (hasChanged || isWindowUpdateDue)
      this.leaderChannel.notify({ type: 'room', consumer: id, ...this.createFlowUpdate() });
    if (sharedCredit && this.isCreditRequested && !this.isCreditGrantPending && consumer.hasCredit())
      void this.grantCredit(sharedCredit);
  }

  deliverBuffered(): void {
    const { receivedBatches, consumer } = this;
    for (; receivedBatches.length > 0; receivedBatches.shift()!.messages[0].slab.release()) {
      for (const batch = receivedBatches[0]; batch.next < batch.messages.length; batch.next++) {
        if (!consumer.hasCredit()) return;
        this.deliverNext(batch);
      }
    }
  }

  /** Requeues the buffered deliveries, and any that arrive later. */
  end(): void {
    this.state = 'ended';
    this.windowQuota.used -= this.windowBytes - INITIAL_WINDOW_BYTES;
    this.windowBytes = INITIAL_WINDOW_BYTES;
    for (const { messages, next } of this.receivedBatches.splice(0)) {
      for (let index = next; index < messages.length; index++) {
        this.leaderChannel.settle(this.id, this.deliveryCount++, 'unseen', undefined);
      }
      messages[0].slab.release();
    }
  }

  /** Doubles the window of a consumer that keeps up, if the node's quota allows that. */
  private growWindow(): void {
    const { windowBytes, windowQuota } = this;
    if (windowBytes >= MAX_WINDOW_BYTES || !windowQuota.allows(windowBytes, windowBytes)) return;
    windowQuota.used += windowBytes;
    this.windowIncrementBytes += windowBytes;
    this.windowBytes *= 2;
  }

  private async grantCredit(sharedCredit: SharedCredit): Promise<void> {
    const count = sharedCredit.reserve();
    this.isCreditRequested = false;
    this.isCreditGrantPending = true;
    await this.leaderChannel.call({ type: 'ration', consumer: this.id, count }).catch(() => {});
    sharedCredit.release(count, () => this.deliverBuffered());
    this.isCreditGrantPending = false;
    if (this.state === 'awake') this.wake();
  }

  private deliverNext({ messages, redelivered, headers, next }: ReceivedBatch): void {
    const { consumer } = this;
    const deliveryNumber = this.deliveryCount++;
    const delivery = consumer.noAck ? undefined : new RemoteDelivery(this, deliveryNumber);
    const addedHeaders = next < headers.length ? headers[next] : null;
    const isRedelivered = redelivered.size > 0 && redelivered.has(next);
    this.windowIncrementBytes += messages[next].length;
    consumer.deliver(
      messages[next],
      delivery,
      isRedelivered,
      addedHeaders === null ? undefined : Slab.wrap(Buffer.from(addedHeaders, 'base64')),
    );
    if (!delivery) this.leaderChannel.settle(this.id, deliveryNumber, 'ack', undefined);
  }
}
