import type { Message } from '../../message/message.ts';
import { DelegatingDelivery, DelegatingConsumer } from '../../engines/partitioned/delegating-consumer.ts';
import type { Consumer, Delivery } from '../../broker/queue-engine.ts';
import type { Slab } from '../../memory/slab.ts';
import { CounterHeader } from '../../message/properties.ts';

/** Tracks the offset of a stream consumer without a group, so that it resumes there under the next leader. */
export class OffsetTrackingConsumer extends DelegatingConsumer {
  private readonly nextOffset: { type: 'l'; value: number } = { type: 'l', value: 0 };

  constructor(consumer: Consumer) {
    super(consumer, { ...consumer.arguments });
  }

  onOffsetResolved(offset: number): void {
    this.nextOffset.value = offset;
    this.arguments['x-stream-offset'] = this.nextOffset;
  }

  hasCredit(): boolean {
    return this.consumer.hasCredit();
  }

  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void {
    const { consumer } = this;
    this.nextOffset.value = CounterHeader.readValue(headers!) + 1;
    consumer.deliver(message, delivery && new DelegatingDelivery(consumer, delivery), redelivered, headers);
  }
}
