import { randomInt } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { AMQPClient } from '@cloudamqp/amqp-client';
import type { Options } from 'amqplib';
import type { SoakWorkload } from './workload.ts';

const BATCH = 20;
const REPLY_TO = 'amq.rabbitmq.reply-to';

const getBatchSerials = (round: number): number[] => Array.from({ length: BATCH }, (_, index) => round * BATCH + index);

type QueueScenario = {
  queue?: Options.AssertQueue;
  exchange?: { type: string; arguments?: object };
  message?: (serial: number) => Options.Publish;
  consumer?: object;
  /** Where the messages end up, if not in the queue that they are routed to. */
  finalQueue?: string;
};

/** Confirmed batches, each message under a new routing key, to a queue with two consumers. */
function createQueueWorkload(
  name: string,
  { queue, exchange = { type: 'topic' }, message, consumer, finalQueue = name }: QueueScenario,
): SoakWorkload {
  return async (broker, tracker) => {
    const channel = await broker.openConfirmChannel();
    await channel.assertExchange(name, exchange.type, { arguments: exchange.arguments });
    await channel.assertQueue(name, queue);
    await channel.bindQueue(name, name, 'key.*');
    if (finalQueue !== name) await channel.assertQueue(finalQueue);
    for (let count = 0; count < 2; count++) await tracker.receive(await broker.openChannel(), finalQueue, consumer);
    return (round) => {
      for (const serial of getBatchSerials(round)) tracker.send(channel, name, `key.${serial}`, message?.(serial));
      return channel.waitForConfirms();
    };
  };
}

/** With another client, since amqplib has no transactions. */
const transactions: SoakWorkload = async (broker, tracker) => {
  const client = new AMQPClient(broker.url);
  client.onerror = () => {};
  const channel = await (await client.connect()).channel();
  const queues = ['debits', 'credits'];
  for (const queue of queues) {
    await channel.queueDeclare(queue);
    await tracker.receive(await broker.openChannel(), queue);
  }
  await channel.txSelect();
  return async (round) => {
    await channel.basicPublish('', queues[0], 'withdrawn');
    await channel.txRollback();
    for (const serial of getBatchSerials(round))
      await channel.basicPublish('', queues[serial % 2], 'entry', { deliveryMode: 2, messageId: tracker.register() });
    await channel.txCommit();
  };
};

const prepared: SoakWorkload = async (broker, tracker) => {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue('prepared');
  await tracker.receive(await broker.openChannel(), 'prepared');
  const withPrepareId = (id: string): Options.Publish => ({ headers: { 'x-prepare-id': id } });
  return async (round) => {
    for (const serial of getBatchSerials(round)) tracker.send(channel, '', 'prepared', withPrepareId(`kept-${serial}`));
    channel.sendToQueue('prepared', Buffer.from('withdrawn'), withPrepareId(`withdrawn-${round}`));
    await channel.waitForConfirms();
    for (const serial of getBatchSerials(round))
      channel.publish('amq.prepared', 'commit', Buffer.of(), withPrepareId(`kept-${serial}`));
    channel.publish('amq.prepared', 'rollback', Buffer.of(), withPrepareId(`withdrawn-${round}`));
    await channel.waitForConfirms();
  };
};

const replies: SoakWorkload = async (broker) => {
  const server = await broker.openChannel();
  await server.assertQueue('requests', { durable: false });
  await server.consume('requests', (request) => server.sendToQueue(request!.properties.replyTo, request!.content), {
    noAck: true,
  });
  const connection = await broker.connect();
  return async () => {
    const client = await connection.createChannel();
    const inbox = new EventEmitter();
    await client.consume(REPLY_TO, () => inbox.emit('reply'), { noAck: true });
    client.sendToQueue('requests', Buffer.from('ping'), { replyTo: REPLY_TO });
    await once(inbox, 'reply');
    await client.close();
  };
};

/** Messages through queues that last for the whole run. */
export const TRAFFIC: Record<string, SoakWorkload> = {
  durable: createQueueWorkload('durable', {}),
  transient: createQueueWorkload('transient', { queue: { durable: false }, message: () => ({ persistent: false }) }),
  expiring: createQueueWorkload('expiring', {
    // Long enough for checkpoints to find a backlog.
    queue: { messageTtl: 5000, deadLetterExchange: '', deadLetterRoutingKey: 'expired' },
    finalQueue: 'expired',
  }),
  priorities: createQueueWorkload('priorities', {
    queue: { maxPriority: 9 },
    message: () => ({ priority: randomInt(10) }),
  }),
  stream: createQueueWorkload('stream', {
    queue: { arguments: { 'x-queue-type': 'stream', 'x-max-age': '20s' } },
    consumer: { 'x-group': 'readers' },
  }),
  delays: createQueueWorkload('delays', {
    exchange: { type: 'x-delayed-message', arguments: { 'x-delayed-type': 'topic' } },
    message: () => ({ headers: { 'x-delay': randomInt(5000) } }),
  }),
  retries: createQueueWorkload('retries', {
    queue: { arguments: { 'x-queue-type': 'quorum', 'x-delayed-retry-min': 100 } },
  }),
  deduplication: createQueueWorkload('deduplication', {
    // The default cache would still be filling when the run is half over.
    queue: { arguments: { 'x-message-deduplication': true, 'x-cache-size': 1000 } },
    // A pair shares its ids, so either may arrive.
    message: (serial) => ({ messageId: `pair-${serial >> 1}`, headers: { 'x-deduplication-header': serial >> 1 } }),
  }),
  transactions,
  prepared,
  replies,
};
