import assert from 'node:assert/strict';
import { sendRequest, logIn, openFeed } from '../../spec/support/http-client.ts';
import type { SoakWorkload } from './workload.ts';

const BODY = Buffer.alloc(200);
const HOUR_MS = 3_600_000;
const EXCHANGE_TYPES = ['direct', 'fanout', 'topic', 'headers'];
const QUEUE_ARGUMENTS = [
  {},
  { 'x-queue-type': 'quorum', 'x-delayed-retry-min': HOUR_MS },
  { 'x-queue-type': 'stream', 'x-max-age': '1h' },
  { 'x-max-priority': 5, 'x-message-ttl': HOUR_MS, 'x-expires': HOUR_MS },
  { 'x-partitions': 2 },
];
const PAGES = ['overview', 'queues', 'connections', 'channels', 'bindings', 'topology/%2F', 'history', '/metrics'];

/** Each ends with an unacked delivery and an exclusive queue. Every other one aborts without connection.close. */
const connections: SoakWorkload = async (broker, tracker) => {
  const longLivedChannel = await broker.openChannel();
  await longLivedChannel.assertQueue('abandoned');
  await tracker.receive(longLivedChannel, 'abandoned');
  return async (round) => {
    const socketAbort = new AbortController();
    const socketOptions = { noDelay: true, signal: socketAbort.signal };
    const connection = await broker.connect({ heartbeat: 60 }, socketOptions);
    const channel = await connection.createConfirmChannel();
    const { queue } = await channel.assertQueue('', { exclusive: true });
    await channel.bindQueue(queue, 'amq.topic', `client.${round}.#`);
    await channel.consume('abandoned', () => {}, { priority: 1 });
    tracker.send(channel, '', 'abandoned');
    await channel.waitForConfirms();
    if (round % 2 === 0) await connection.close();
    else socketAbort.abort();
  };
};

/** Every other one is closed by the broker, for an error. */
const channels: SoakWorkload = async (broker) => {
  const connection = await broker.connect();
  return async (round) => {
    const channel = await connection.createConfirmChannel();
    const { queue } = await channel.assertQueue(`passing-${round}`, { durable: false, autoDelete: true });
    await channel.consume(queue, () => {});
    channel.sendToQueue(queue, BODY);
    await channel.waitForConfirms();
    if (round % 2 === 0) await channel.close();
    else await assert.rejects(channel.checkQueue(`missing-${round}`), /NOT_FOUND/);
  };
};

const consumers: SoakWorkload = async (broker, tracker) => {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue('shifts');
  await tracker.receive(channel, 'shifts');
  return async () => {
    const consumerTag = await tracker.receive(channel, 'shifts', { 'x-priority': 1 });
    tracker.send(channel, '', 'shifts');
    await channel.waitForConfirms();
    await channel.cancel(consumerTag);
  };
};

/** Durable exchanges, queues and bindings, deleted with a message inside. */
const topology: SoakWorkload = async (broker) => {
  const channel = await broker.openConfirmChannel();
  return async (round) => {
    const name = `brief-${round}`;
    await channel.assertExchange(name, EXCHANGE_TYPES[round % EXCHANGE_TYPES.length]);
    await channel.assertQueue(name, { arguments: QUEUE_ARGUMENTS[round % QUEUE_ARGUMENTS.length] });
    await channel.bindQueue(name, name, name);
    await channel.bindExchange(name, 'amq.direct', name);
    channel.publish('amq.direct', name, BODY, { persistent: true });
    await channel.waitForConfirms();
    if (round % 3 === 0) await channel.unbindQueue(name, name, name);
    await channel.deleteQueue(name);
    await channel.deleteExchange(name);
  };
};

const api: SoakWorkload = async (broker) => async (round) => {
  const queue = `queues/%2F/http-${round}`;
  await broker.api('PUT', queue, {});
  await broker.api('POST', 'exchanges/%2F/amq.default/publish', { routing_key: `http-${round}`, payload: 'hello' });
  await broker.api('GET', `${queue}/messages`);
  await broker.api('DELETE', queue);
  assert.equal((await sendRequest(broker, 'GET', PAGES[round % PAGES.length])).status, 200);
};

/** A console that stays open and changes its page, and others that come and go. */
const feed: SoakWorkload = async (broker) => {
  const session = await logIn(broker);
  const longLivedFeed = await openFeed(broker, session);
  return async (round) => {
    longLivedFeed.subscribe('page', `/api/queues?page=1&name=${round % 10}`);
    longLivedFeed.pushes.length = 0;
    const shortLivedFeed = await openFeed(broker, session);
    shortLivedFeed.subscribe('overview', '/api/overview');
    await shortLivedFeed.waitUntil('overview', ({ status }) => status === 200);
    if (round % 2 === 0) shortLivedFeed.socket.close();
    else shortLivedFeed.socket.terminate();
  };
};

/** Workloads that create a resource, use it once and delete it. */
export const CHURN: Record<string, SoakWorkload> = { connections, channels, consumers, topology, api, feed };
