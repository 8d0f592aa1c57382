import type { Channel, ConfirmChannel, Message, Options } from 'amqplib';
import type { Clients } from './clients.ts';
import { waitUntil } from './wait-until.ts';

export const getBodies = (messages: Message[]) => messages.map(({ content }) => content.toString());
export const getHeaderValue = (message: Message, name: string) => message.properties.headers?.[name];

/** Publishes persistent messages, and waits for their confirms. */
export async function publishMessages(
  channel: ConfirmChannel,
  to: string | [exchange: string, key: string],
  texts: string[],
  options?: Options.Publish,
) {
  const [exchange, key] = typeof to === 'string' ? ['', to] : to;
  for (const text of texts) channel.publish(exchange, key, Buffer.from(text), { persistent: true, ...options });
  await channel.waitForConfirms();
}

/** Declares a queue that holds these persistent messages, on a new channel, and returns the channel. */
export async function declareAndPublish(broker: Clients, queue: string, contents: (string | Buffer)[], options = {}) {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue(queue, options);
  for (const body of contents) channel.sendToQueue(queue, Buffer.from(body), { persistent: true });
  await channel.waitForConfirms();
  return channel;
}

/** Starts a consumer, and returns a function that waits for its next deliveries. */
export async function subscribe(channel: Channel, queue: string, options?: Options.Consume) {
  const arrived: Message[] = [];
  await channel.consume(queue, (message) => message && arrived.push(message), options);
  return async (count: number) => {
    await waitUntil(() => arrived.length >= count);
    return arrived.splice(0, count);
  };
}

export function waitForReadyCount(channel: Channel, queue: string, count: number) {
  return waitUntil(async () => {
    const { messageCount } = await channel.checkQueue(queue);
    if (messageCount !== count) throw new Error(`${queue} has ${messageCount} ready messages, not ${count}`);
    return true;
  });
}

/** Waits until the queue has `count` ready messages, and consumes them. */
export async function drainQueue(channel: Channel, queue: string, count: number) {
  await waitForReadyCount(channel, queue, count);
  return (await subscribe(channel, queue, { noAck: true }))(count);
}

/** Declares a queue whose dead letters go to `<name>.dead`. */
export async function declareWithDeadLetters(channel: Channel, name: string, args: object) {
  await channel.assertQueue(`${name}.dead`);
  const deadLettering = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': `${name}.dead` };
  await channel.assertQueue(name, { arguments: { ...deadLettering, ...args } });
}
