import { Slab } from '../../memory/slab.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { createStringField } from '../../message/field-values.ts';
import { BODY_FRAME, FRAME_HEADER_BYTES, HEADER_FRAME, METHOD_FRAME } from '../../protocols/amqp091/frames.ts';
import { encodeMethod, getMethodId } from '../../protocols/amqp091/methods.ts';
import { consume } from './methods.ts';
import type { RunStats } from './run-stats.ts';
import { CHANNEL, ClientConnection } from './client-connection.ts';
import { TIMESTAMP_BYTES, type Workload } from './workload.ts';

const DELIVER = getMethodId('basic.deliver');
/** The same in an ack and in a reject. */
const TAG_OFFSET = FRAME_HEADER_BYTES + 4;

/** Counts deliveries, samples their latency, and sends the acks of one read in one write. */
export class LoadConsumer extends ClientConnection {
  protected workload!: Workload;
  private stats!: RunStats;
  protected ackFrame!: Slab;
  /** Delivery tags count up from 1 on a channel, so this is also the latest tag. */
  protected received = 0;
  private acknowledged = 0;
  private bodyBytesLeft = 0;
  private deliveriesUntilSample = 0;

  async prepare(workload: Workload, stats: RunStats): Promise<void> {
    this.workload = workload;
    this.stats = stats;
    const { prefetch: prefetchCount, ackEvery } = workload;
    const multiple = ackEvery > 1;
    this.ackFrame = Slab.wrap(encodeMethod(CHANNEL, { name: 'basic.ack', deliveryTag: 0, multiple }));
    await this.open();
    await this.call({ name: 'basic.qos', prefetchSize: 0, prefetchCount, global: false });
  }

  async consume(queues: string[]): Promise<void> {
    const { prefetch, queueType } = this.workload;
    const consumerArguments: FieldTable =
      queueType === 'stream' ? { 'x-stream-offset': createStringField('first') } : {};
    await Promise.all(queues.map((queue) => this.call(consume(queue, prefetch === 0, consumerArguments))));
  }

  /** Called after the measurement, so that a slow consumer drains the backlog without pausing. */
  disablePause(): void {}

  override onFrame(type: number, channel: number, input: Slab, start: number, end: number): void {
    if (type === BODY_FRAME) this.onBody(input, start, end);
    else if (type === HEADER_FRAME) this.bodyBytesLeft = input.view.getUint32(start + 8);
    else if (type !== METHOD_FRAME) return;
    else if (input.view.getUint32(start) === DELIVER) this.onDeliver(input, start);
    else super.onFrame(type, channel, input, start, end);
  }

  protected override afterRead(): void {
    if (this.workload.prefetch > 0) this.settle();
    this.stats.wakePublishers();
  }

  /** Sees the payload of each basic.deliver, before its content. */
  protected onDeliver(_input: Slab, _start: number): void {}

  protected settle(): void {
    this.acknowledgeUpTo(this.received);
  }

  protected acknowledgeUpTo(tag: number): void {
    const { ackEvery } = this.workload;
    const count = Math.floor((tag - this.acknowledged) / ackEvery);
    this.sendSettlements(this.ackFrame, count, () => (this.acknowledged += ackEvery));
  }

  /** Writes `count` copies of an ack or a reject, each for the next tag. */
  protected sendSettlements(frame: Slab, count: number, nextTag: () => number): void {
    if (count <= 0) return;
    const frameBytes = frame.bytes.length;
    const length = count * frameBytes;
    const frames = Slab.acquire(length);
    for (let offset = 0; offset < length; offset += frameBytes) {
      const tag = nextTag();
      frames.copyFrom(frame, 0, frameBytes, offset);
      frames.view.setUint32(offset + TAG_OFFSET, tag / 2 ** 32);
      frames.view.setUint32(offset + TAG_OFFSET + 4, tag);
    }
    this.socket.write(frames.getRange(0, length), () => frames.release());
  }

  private onBody(input: Slab, start: number, end: number): void {
    const { stats } = this;
    const hasTimestamp = this.bodyBytesLeft === this.workload.size && end - start >= TIMESTAMP_BYTES;
    if (hasTimestamp && --this.deliveriesUntilSample <= 0) {
      this.deliveriesUntilSample = stats.sampleStride;
      const latencyMs = performance.now() - input.view.getFloat64(start);
      stats.recentLatency.record(latencyMs);
      stats.overallLatency.record(latencyMs);
    }
    this.bodyBytesLeft -= end - start;
    if (this.bodyBytesLeft > 0) return;
    this.received++;
    stats.delivered++;
  }
}
