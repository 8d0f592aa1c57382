import type { Consumer, Delivery, DeliveryOutcome } from '../../broker/queue-engine.ts';
import { guardCallback } from '../common/fault-boundary.ts';
import { Cursor, offsetHeader, type StreamState } from './cursor.ts';
import type { StreamFilter } from './stream-filter.ts';

/**
 * A stream consumer without a group. Its acknowledgements only restore credit, so this one object serves as all of its
 * deliveries.
 */
export class StreamConsumer implements Delivery {
  readonly consumer: Consumer;
  private readonly stream: StreamState;
  private readonly cursor: Cursor;
  private hasCredit = false;

  constructor(stream: StreamState, consumer: Consumer, offset: number, filter: StreamFilter | undefined) {
    this.stream = stream;
    this.consumer = consumer;
    this.cursor = new Cursor(
      stream,
      offset,
      guardCallback(stream.log.queue, () => this.dispatch()),
    );
    this.cursor.filter = filter;
  }

  wake(): void {
    this.hasCredit = true;
    this.dispatch();
  }

  leave(): void {
    this.hasCredit = false;
  }

  dispatch(): void {
    const { stream, consumer, cursor } = this;
    if (!this.hasCredit || !stream.isOpen) return;
    const delivery = consumer.noAck ? undefined : this;
    let delivered = 0;
    for (let entry; (this.hasCredit = consumer.hasCredit()) && (entry = cursor.readNext()); delivered++) {
      consumer.deliver(entry, delivery, false, offsetHeader.encodeValue(entry.sequence));
    }
    stream.delivered += delivered;
  }

  settle(outcome: DeliveryOutcome): void {
    if (outcome === 'ack') this.stream.acknowledged++;
  }
}
