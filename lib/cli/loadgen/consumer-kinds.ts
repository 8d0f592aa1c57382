import { Slab } from '../../memory/slab.ts';
import { METHOD_FRAME } from '../../protocols/amqp091/frames.ts';
import { encodeMethod, getMethodId } from '../../protocols/amqp091/methods.ts';
import { LoadConsumer } from './consumer.ts';
import { CHANNEL, type ClientConnectionClass } from './client-connection.ts';
import type { Workload } from './workload.ts';

const GET_OK = getMethodId('basic.get-ok');
const GET_EMPTY = getMethodId('basic.get-empty');

class SlowConsumer extends LoadConsumer {
  private isPauseDisabled = false;

  override disablePause(): void {
    this.isPauseDisabled = true;
  }

  protected override settle(): void {
    if (this.isPauseDisabled) return super.settle();
    const { received } = this;
    setTimeout(() => this.acknowledgeUpTo(received), this.workload.pause).unref();
  }
}

/** Polls its queues round-robin with basic.get, one request at a time. */
class PollingConsumer extends LoadConsumer {
  private requests: Buffer[] = [];
  private requestCount = 0;
  private emptyResponseCount = 0;

  override async consume(queues: string[]): Promise<void> {
    const noAck = this.workload.prefetch === 0;
    this.requests = queues.map((queue) => encodeMethod(CHANNEL, { name: 'basic.get', ticket: 0, queue, noAck }));
    this.sendGet();
  }

  override close(): Promise<void> {
    this.requests = [];
    return super.close();
  }

  override onFrame(type: number, channel: number, input: Slab, start: number, end: number): void {
    const id = type === METHOD_FRAME ? input.view.getUint32(start) : 0;
    if (id === GET_EMPTY) this.emptyResponseCount++;
    else if (id !== GET_OK) super.onFrame(type, channel, input, start, end);
  }

  protected override afterRead(): void {
    this.socket.cork();
    super.afterRead();
    if (this.received + this.emptyResponseCount === this.requestCount) this.sendGet();
    this.socket.uncork();
  }

  private sendGet(): void {
    if (this.requests.length > 0) this.socket.write(this.requests[this.requestCount++ % this.requests.length]);
  }
}

/** Keeps half of its prefetch unacknowledged, and acks a random one of those for each new delivery. */
class ShufflingConsumer extends LoadConsumer {
  private readonly unackedTags: number[] = [];
  private lastBufferedTag = 0;

  protected override settle(): void {
    const { unackedTags } = this;
    while (this.lastBufferedTag < this.received) unackedTags.push(++this.lastBufferedTag);
    this.sendSettlements(this.ackFrame, unackedTags.length - (this.workload.prefetch >> 1), () => {
      const index = Math.floor(Math.random() * unackedTags.length);
      const tag = unackedTags[index];
      unackedTags[index] = unackedTags.at(-1)!;
      unackedTags.pop();
      return tag;
    });
  }
}

/** Rejects each message once, and acks its redelivery: requeued, or as a dead letter by the default exchange. */
class RejectingConsumer extends LoadConsumer {
  private readonly firstDeliveryTags: number[] = [];
  private readonly redeliveryTags: number[] = [];

  protected override onDeliver({ bytes }: Slab, start: number): void {
    const consumerTagOffset = start + 4;
    const redeliveredOffset = consumerTagOffset + 1 + bytes[consumerTagOffset] + 8;
    const isRedelivery = bytes[redeliveredOffset] === 1 || bytes[redeliveredOffset + 1] === 0;
    (isRedelivery ? this.redeliveryTags : this.firstDeliveryTags).push(this.received + 1);
  }

  protected override settle(): void {
    const requeue = this.workload.consume === 'requeue';
    this.socket.cork();
    this.sendAll(
      Slab.wrap(encodeMethod(CHANNEL, { name: 'basic.reject', deliveryTag: 0, requeue })),
      this.firstDeliveryTags,
    );
    this.sendAll(this.ackFrame, this.redeliveryTags);
    this.socket.uncork();
  }

  private sendAll(frame: Slab, tags: number[]): void {
    let index = 0;
    this.sendSettlements(frame, tags.length, () => tags[index++]);
    tags.length = 0;
  }
}

const CLASSES: Record<Workload['consume'], ClientConnectionClass<LoadConsumer>> = {
  ack: LoadConsumer,
  get: PollingConsumer,
  shuffle: ShufflingConsumer,
  requeue: RejectingConsumer,
  reject: RejectingConsumer,
};

export function getConsumerClass(
  { consume, slowConsumers }: Workload,
  consumer: number,
): ClientConnectionClass<LoadConsumer> {
  return consumer < slowConsumers ? SlowConsumer : CLASSES[consume];
}
