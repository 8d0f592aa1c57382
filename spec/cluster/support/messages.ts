import type { Options } from 'amqplib';
import type { Clients } from '../../support/clients.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { publishMessages } from '../../support/messages.ts';

export const createNumberedBodies = (count: number, prefix = 'message') =>
  Array.from({ length: count }, (_, index) => `${prefix} ${index}`);

/** Declares a durable queue, and resolves once the messages are confirmed. */
export async function declareAndPublish(node: Clients, queue: string, bodies: string[], options?: Options.AssertQueue) {
  const connection = await node.connect();
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(queue, options);
  await publishMessages(channel, queue, bodies);
  await connection.close();
}

/** Consumes all messages that `queue` holds now, including duplicates. */
export async function drainQueue(node: Clients, queue: string) {
  const connection = await node.connect();
  const channel = await connection.createChannel();
  const bodies: string[] = [];
  const { messageCount } = await channel.checkQueue(queue);
  await channel.consume(queue, (message) => bodies.push(message!.content.toString().trim()), { noAck: true });
  await waitUntil(() => bodies.length >= messageCount);
  await connection.close();
  return bodies;
}

/** Consumes the first `count` distinct bodies. */
export async function consumeMessages(node: Clients, queue: string, count: number) {
  const connection = await node.connect();
  const channel = await connection.createChannel();
  const bodies = new Set<string>();
  await channel.consume(queue, (message) => bodies.add(message!.content.toString()), { noAck: true });
  await waitUntil(() => bodies.size >= count);
  await connection.close();
  return [...bodies];
}
