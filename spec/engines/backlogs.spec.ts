import type { ConfirmChannel, Options } from 'amqplib';
import * as assert from 'uvu/assert';
import { BrokerProcess } from '../support/broker-process.ts';
import { waitUntil } from '../support/wait-until.ts';
import { type Scenario, defineFaultTests } from './support/fault-harness.ts';
import { declareWithDeadLetters, getHeaderValue, waitForReadyCount } from '../support/messages.ts';

/** Each backlog is 64 MiB: more than the store keeps in memory and in its read cache together. */
const COUNT = 4096;
const BODY_BYTES = 16 << 10;

const createRange = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);

async function publishBacklog(
  channel: ConfirmChannel,
  exchange: string,
  key: string,
  getOptions?: (n: number) => Options.Publish,
) {
  for (const number of createRange(0, COUNT)) {
    const body = Buffer.alloc(BODY_BYTES);
    body.writeUInt32BE(number, BODY_BYTES - 4);
    channel.publish(exchange, key, body, { persistent: true, ...getOptions?.(number) });
    if (number % 256 === 255) await channel.waitForConfirms();
  }
}

async function consumeNumbers(channel: ConfirmChannel, queue: string, count: number, args?: object) {
  const seen: number[] = [];
  const recordNumber = (message) => seen.push(message.content.readUInt32BE(BODY_BYTES - 4));
  await channel.consume(queue, recordNumber, { noAck: true, arguments: args });
  await waitUntil(() => seen.length >= count, 60_000);
  return seen;
}

const SCENARIOS: Record<string, Scenario> = {
  async 'a new TTL dead-letters a whole backlog in order'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'ttl', {});
    await publishBacklog(channel, '', 'ttl');
    const context = await interrupt();
    await context.broker.api('PUT', 'policies/%2F/ttl', { pattern: '^ttl$', definition: { 'message-ttl': 1 } });
    assert.equal(await consumeNumbers(context.channel, 'ttl.dead', COUNT), createRange(0, COUNT));
    await waitForReadyCount(context.channel, 'ttl', 0);
  },

  async 'a byte limit drops exactly the head of a backlog'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'limited', { 'x-max-length-bytes': COUNT * BODY_BYTES });
    await publishBacklog(channel, '', 'limited');
    ({ channel } = await interrupt());
    channel.sendToQueue('limited', Buffer.alloc(9.5 * BODY_BYTES));
    assert.equal(await consumeNumbers(channel, 'limited.dead', 10), createRange(0, 10));
    await waitForReadyCount(channel, 'limited', COUNT - 9);
  },

  async 'priorities order a backlog, and the delivery limit counts in it'({ channel }, interrupt) {
    await declareWithDeadLetters(channel, 'ranked', { 'x-max-priority': 3, 'x-delivery-limit': 1 });
    await publishBacklog(channel, '', 'ranked', (number) => ({ priority: number % 4 }));
    channel.nack(await waitUntil(() => channel.get('ranked')));
    await channel.assertQueue('flushed');
    channel.sendToQueue('flushed', Buffer.alloc(0), { persistent: true });
    await channel.waitForConfirms();
    ({ channel } = await interrupt());
    const first = await waitUntil(() => channel.get('ranked'));
    assert.is(getHeaderValue(first, 'x-delivery-count'), 1);
    channel.nack(first);
    const [dead, ...rest] = createRange(0, COUNT).sort((a, b) => (b % 4) - (a % 4));
    assert.equal(await consumeNumbers(channel, 'ranked.dead', 1), [dead]);
    assert.equal(await consumeNumbers(channel, 'ranked', COUNT - 1), rest);
  },

  async 'a long stream is trimmed, sought and filtered exactly'({ channel }, interrupt) {
    await channel.assertQueue('long', {
      arguments: { 'x-queue-type': 'stream', 'x-max-length-bytes': (COUNT - 100) * BODY_BYTES },
    });
    await publishBacklog(channel, '', 'long', (number) => ({
      headers: { 'x-stream-filter-value': `${number % 1000}` },
    }));
    ({ channel } = await interrupt());
    await waitForReadyCount(channel, 'long', COUNT - 100);
    const tagged = { 'x-stream-offset': 'first', 'x-stream-filter': '7', 'x-group': 'sevens' };
    assert.equal(await consumeNumbers(channel, 'long', 4, tagged), [1007, 2007, 3007, 4007]);
    assert.equal(await consumeNumbers(channel, 'long', 96, { 'x-stream-offset': 4000 }), createRange(4000, COUNT));
  },

  async 'a backlog of delayed messages arrives complete, in order for each delay'({ channel }, interrupt) {
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.bindQueue((await channel.assertQueue('due')).queue, 'later', '');
    await publishBacklog(channel, 'later', '', (number) => ({
      headers: { 'x-delay': number % 2 === 0 ? 3000 : 4000 },
    }));
    ({ channel } = await interrupt());
    const evenFirst = (a: number, b: number) => (a % 2) - (b % 2);
    assert.equal((await consumeNumbers(channel, 'due', COUNT)).sort(evenFirst), createRange(0, COUNT).sort(evenFirst));
  },
};

defineFaultTests('SIGKILL', SCENARIOS, async () => {
  const broker = await BrokerProcess.start();
  return { broker, interrupt: () => broker.crashAndRestart().then(() => broker), dispose: () => broker.dispose() };
});
