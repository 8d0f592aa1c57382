import assert from 'node:assert/strict';
import type { ConfirmChannel, Message, Options } from 'amqplib';
import { AsyncQueue } from './async.ts';

export const getBodyString = (message: Message): string => message.content.toString();

/** Waits until the broker has handled everything sent on the channel so far. */
export async function waitForRoundTrip(channel: ConfirmChannel): Promise<void> {
  await channel.checkExchange('amq.direct');
}

/** Resolves to false if the broker nacks. */
export function publishWithConfirm(
  channel: ConfirmChannel,
  exchange: string,
  key: string,
  body: string | Buffer,
  options: Options.Publish = {},
): Promise<boolean> {
  return new Promise((resolve, reject) => {
    channel.publish(exchange, key, Buffer.from(body), options, (error: Error | null) => {
      if (error && error.message !== 'message nacked') reject(error);
      else resolve(!error);
    });
  });
}

export class TestConsumer {
  readonly channel: ConfirmChannel;
  tag = '';
  private readonly deliveries = new AsyncQueue<Message | null>('delivery');

  private constructor(channel: ConfirmChannel) {
    this.channel = channel;
  }

  static async start(channel: ConfirmChannel, queue: string, options: Options.Consume = {}): Promise<TestConsumer> {
    const consumer = new TestConsumer(channel);
    consumer.tag = (await channel.consume(queue, (message) => consumer.deliveries.put(message), options)).consumerTag;
    return consumer;
  }

  /** How many deliveries have arrived and not been taken. */
  get bufferedCount(): number {
    return this.deliveries.items.length;
  }

  async nextMessage(): Promise<Message> {
    const message = await this.deliveries.take();
    assert.ok(message, 'the broker cancelled the consumer');
    return message;
  }

  takeMessages(count: number): Promise<Message[]> {
    return Array.fromAsync({ length: count }, () => this.nextMessage());
  }

  /** Takes the next deliveries, which must have these bodies. */
  async expectBodies(...bodies: string[]): Promise<Message[]> {
    const messages = await this.takeMessages(bodies.length);
    assert.deepEqual(messages.map(getBodyString), bodies);
    return messages;
  }

  async cancel(): Promise<void> {
    await this.channel.cancel(this.tag);
  }
}
