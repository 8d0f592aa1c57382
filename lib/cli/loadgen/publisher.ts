import { Slab } from '../../memory/slab.ts';
import { METHOD_FRAME } from '../../protocols/amqp091/frames.ts';
import { encodeMethod, getMethodId } from '../../protocols/amqp091/methods.ts';
import { type EncodedContent, encodeContents } from './content.ts';
import type { RunStats } from './run-stats.ts';
import { CHANNEL, ClientConnection } from './client-connection.ts';
import type { Workload } from './workload.ts';

export type PublisherOptions = {
  workload: Workload;
  stats: RunStats;
  publishFrames: Slab[];
  /** Publishers start at different keys, so that they do not all hit one queue. */
  firstKey: number;
  total: number;
};

const BATCH_BYTES = 256 * 1024;
const MAX_PUBLISH_FRAME_BYTES = 128;
const ACK = getMethodId('basic.ack');
const NACK = getMethodId('basic.nack');
const COMMIT_OK = getMethodId('tx.commit-ok');
const COMMIT_FRAME = encodeMethod(CHANNEL, { name: 'tx.commit' });

/** Copies frames that were encoded once into one write, as many as its windows allow. */
export class LoadPublisher extends ClientConnection {
  private options!: PublisherOptions;
  private contents: EncodedContent[] = [];
  private sent = 0;
  private isRunning = false;
  private isWriting = false;
  private startedAt = 0;
  private rateTimer: NodeJS.Timeout | undefined;
  private settledUpTo = 0;
  private readonly settledOutOfOrder = new Set<number>();

  async prepare(options: PublisherOptions): Promise<void> {
    this.options = options;
    await this.open();
    this.contents = encodeContents(options.workload, this.frameMax);
    if (options.workload.confirm > 0) await this.call({ name: 'confirm.select', noWait: false });
    if (options.workload.transaction > 0) await this.call({ name: 'tx.select' });
  }

  start(): void {
    this.isRunning = true;
    this.startedAt = performance.now();
    if (this.options.workload.rate > 0) this.rateTimer = setInterval(this.publish, 1);
    this.publish();
  }

  stop(): void {
    this.isRunning = false;
    clearInterval(this.rateTimer);
  }

  override destroy(): void {
    this.stop();
    super.destroy();
  }

  override onFrame(type: number, channel: number, input: Slab, start: number, end: number): void {
    const { view } = input;
    const id = type === METHOD_FRAME ? view.getUint32(start) : 0;
    if (id === ACK || id === NACK) {
      const tag = view.getUint32(start + 4) * 2 ** 32 + view.getUint32(start + 8);
      const settledCount = this.settleConfirm(tag, (view.getUint8(start + 12) & 1) === 1);
      this.options.stats[id === ACK ? 'confirmed' : 'refused'] += settledCount;
    } else if (id === COMMIT_OK) this.options.stats.confirmed += this.settleConfirm(this.sent, true);
    else super.onFrame(type, channel, input, start, end);
  }

  protected override afterRead(): void {
    this.publish();
  }

  /** Confirms may come out of order. Returns how many messages this one is the first to cover. */
  private settleConfirm(tag: number, multiple: boolean): number {
    const before = this.settledUpTo + this.settledOutOfOrder.size;
    if (multiple || tag === this.settledUpTo + 1) {
      while (this.settledUpTo < tag) this.settledOutOfOrder.delete(++this.settledUpTo);
      while (this.settledOutOfOrder.delete(this.settledUpTo + 1)) this.settledUpTo++;
    } else this.settledOutOfOrder.add(tag);
    return this.settledUpTo + this.settledOutOfOrder.size - before;
  }

  /** A transaction is always sent in one write, regardless of `preferred`. */
  private computeBatchSize(now: number, preferred: number): number {
    const { confirm, transaction, rate } = this.options.workload;
    const window = confirm || transaction || Infinity;
    const byWindow = Math.min(this.settledUpTo + this.settledOutOfOrder.size + window, this.options.total) - this.sent;
    const byRate = rate > 0 ? Math.floor(((now - this.startedAt) * rate) / 1000) - this.sent : Infinity;
    if (transaction > 0) return byRate >= byWindow ? byWindow : 0;
    return Math.min(byWindow, byRate, preferred);
  }

  private readonly publish = (): void => {
    if (!this.isRunning || this.isWriting) return;
    const { stats } = this.options;
    if (stats.capacity <= 0) return stats.waitForCapacity(this.publish);
    const now = performance.now();
    const messageBytes = this.contents[0].frames.bytes.length + MAX_PUBLISH_FRAME_BYTES;
    const count = this.computeBatchSize(now, Math.min(stats.capacity, Math.ceil(BATCH_BYTES / messageBytes)));
    if (count <= 0) return;
    const batch = Slab.acquire(count * messageBytes + COMMIT_FRAME.length);
    const length = this.fillBatch(batch, count, now);
    stats.published += count;
    this.isWriting = true;
    this.socket.write(batch.getRange(0, length), () => {
      batch.release();
      this.isWriting = false;
      // Not at once, or a socket that never fills would keep the consumers from reading.
      setImmediate(this.publish);
    });
  };

  private fillBatch(batch: Slab, count: number, now: number): number {
    const { publishFrames, firstKey, workload } = this.options;
    let offset = 0;
    for (const last = this.sent + count; this.sent < last; this.sent++) {
      const method = publishFrames[(firstKey + this.sent) % publishFrames.length];
      const { frames, bodyOffset, routeOffset } = this.contents[this.sent % this.contents.length];
      batch.copyFrom(method, 0, method.bytes.length, offset);
      offset += method.bytes.length;
      batch.copyFrom(frames, 0, frames.bytes.length, offset);
      batch.view.setFloat64(offset + bodyOffset, now);
      if (routeOffset) batch.view.setUint32(offset + routeOffset, (firstKey + this.sent) % workload.queues);
      offset += frames.bytes.length;
    }
    return workload.transaction > 0 ? offset + COMMIT_FRAME.copy(batch.bytes, offset) : offset;
  }
}
