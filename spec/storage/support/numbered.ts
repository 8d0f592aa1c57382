import type { Channel, ConfirmChannel, Message } from 'amqplib';
import * as assert from 'uvu/assert';
import type { Clients } from '../../support/clients.ts';
import { waitUntil } from '../../support/wait-until.ts';

/** Every byte of a message follows from its number, so any change shows. */
export const createNumberedBody = (number: number, bytes: number) => Buffer.alloc(bytes + (number % 97), `<${number}>`);

export function sendNumbered(
  channel: Channel | ConfirmChannel,
  queue: string,
  number: number,
  bytes: number,
  onConfirm?: (error: unknown) => void,
) {
  const options = { persistent: true, messageId: `${number}`, headers: { bytes } };
  channel.sendToQueue(queue, createNumberedBody(number, bytes), options, onConfirm);
}

/** Also checks that the message is as it was sent. */
export function parseMessageNumber({ content, properties }: Message) {
  const number = Number(properties.messageId);
  assert.ok(content.equals(createNumberedBody(number, properties.headers!.bytes)), `message ${number} was altered`);
  return number;
}

export const createRange = (count: number) => Array.from({ length: count }, (_, number) => number);

/** Declares a durable queue and has `count` messages confirmed in it. */
export async function publishNumbered(broker: Clients, queue: string, count: number, bytes: number) {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue(queue);
  for (const number of createRange(count)) sendNumbered(channel, queue, number, bytes);
  await channel.waitForConfirms();
}

/** Takes all that a queue holds. */
export async function drainNumbered(broker: Clients, queue: string, visit: (message: Message) => void = () => {}) {
  const channel = await broker.openChannel();
  const messages: Message[] = [];
  const { consumerTag } = await channel.consume(queue, (message) => messages.push(message!), { noAck: true });
  await waitUntil(async () => (await channel.checkQueue(queue)).messageCount === 0);
  await channel.cancel(consumerTag);
  messages.forEach(visit);
  return messages.map(parseMessageNumber);
}
