import type { QueueStats } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import type { MessageCounts } from '../api-types.ts';

/** Message, byte and consumer counts summed over queues. */
export class QueueTotals {
  ready = 0;
  unacknowledged = 0;
  delayed = 0;
  deadLetters = 0;
  bytes = 0;
  consumers = 0;

  static async sumQueues(queues: Iterable<Queue>): Promise<QueueTotals> {
    const totals = new QueueTotals();
    await forEachYielding(queues, (queue) => totals.add(queue.engine.getStats()));
    return totals;
  }

  add(stats: QueueStats): this {
    this.ready += stats.ready;
    this.unacknowledged += stats.unacknowledged;
    this.delayed += stats.delayed ?? 0;
    this.deadLetters += stats.deadLetters ?? 0;
    this.bytes += stats.readyBytes + stats.unacknowledgedBytes;
    this.consumers += stats.consumers;
    return this;
  }

  get counts(): MessageCounts {
    const { ready, unacknowledged, delayed, deadLetters } = this;
    return {
      messages: ready + unacknowledged + delayed + deadLetters,
      messages_ready: ready,
      messages_unacknowledged: unacknowledged,
    };
  }
}
