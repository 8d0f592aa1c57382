import { randomInt } from 'node:crypto';
import type { Channel, ConsumeMessage, Options } from 'amqplib';
import { waitUntil } from '../../spec/support/wait-until.ts';

const PREFETCH = 200;
const BODIES = [20, 200, 200, 1000, 5000].map((bytes) => Buffer.alloc(bytes));

/** Assigns an id to each message that must be delivered, and tracks it until it is acknowledged. */
export class DeliveryTracker {
  sent = 0;
  private readonly pendingIds = new Set<string>();

  /** The sender waits for the confirm or the commit, so a message that the broker nacks fails the run too. */
  register(messageId = `${this.sent}`): string {
    this.sent++;
    this.pendingIds.add(messageId);
    return messageId;
  }

  send(channel: Channel, exchange: string, key: string, options: Options.Publish = {}): void {
    const messageId = this.register(options.messageId);
    channel.publish(exchange, key, BODIES[randomInt(BODIES.length)], { persistent: true, ...options, messageId });
  }

  /** Requeues one delivery in ten. */
  async receive(channel: Channel, queue: string, consumerArguments: object = {}): Promise<string> {
    const handle = (message: ConsumeMessage | null): void => {
      if (!message) return;
      if (randomInt(10) === 0) return channel.nack(message);
      this.pendingIds.delete(message.properties.messageId);
      channel.ack(message);
    };
    await channel.prefetch(PREFETCH);
    return (await channel.consume(queue, handle, { arguments: consumerArguments })).consumerTag;
  }

  async waitUntilAllDelivered(): Promise<void> {
    await waitUntil(() => {
      if (this.pendingIds.size > 0)
        throw new Error(`${this.pendingIds.size} of ${this.sent} confirmed messages did not arrive`);
      return true;
    });
  }
}
