import type { Slab } from '../../memory/slab.ts';
import type { FieldTable } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import type { Consumer, Delivery, DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';

/** Subscribes to an engine on behalf of another consumer, with that consumer's options. */
export abstract class DelegatingConsumer implements Consumer {
  readonly consumer: Consumer;
  readonly tag: string;
  readonly noAck: boolean;
  readonly exclusive: boolean;
  readonly arguments: FieldTable;

  constructor(consumer: Consumer, args: FieldTable) {
    this.consumer = consumer;
    this.tag = consumer.tag;
    this.noAck = consumer.noAck;
    this.exclusive = consumer.exclusive;
    this.arguments = args;
  }

  get prefetch(): number {
    return this.consumer.prefetch;
  }

  abstract hasCredit(): boolean;

  abstract deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void;

  onCancel(): void {
    this.consumer.onCancel();
  }
}

/** A delivery to a `DelegatingConsumer`, as the wrapped consumer receives it. */
export class DelegatingDelivery implements Delivery {
  readonly consumer: Consumer;
  private readonly original: Delivery;
  private readonly onSettled: (() => void) | undefined;

  constructor(consumer: Consumer, original: Delivery, onSettled?: () => void) {
    this.consumer = consumer;
    this.original = original;
    this.onSettled = onSettled;
  }

  settle(outcome: DeliveryOutcome, tracker?: ConfirmTracker): void {
    this.original.settle(outcome, tracker);
    this.onSettled?.();
  }
}
