import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { type EmbeddedBroker, withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { getBodies, publishMessages, subscribe } from '../support/messages.ts';

const MINUTE_MS = 60_000;
/** From four minutes to eight years, each about twice the last. */
const DELAYS_MS = Array.from({ length: 21 }, (_, index) => 2 ** (index + 2) * MINUTE_MS);

const realNow = Date.now;
let skippedMs = 0;
Date.now = () => realNow() + skippedMs;

async function declareDelayedExchange(broker: EmbeddedBroker) {
  const channel = await broker.openConfirmChannel();
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.bindQueue((await channel.assertQueue('due')).queue, 'later', '');
  return channel;
}

/** Sets the clock to `time`, and returns the bodies that are due. A marker that is due after them ends the list. */
async function consumeDueMessages(broker: EmbeddedBroker, time: number) {
  skippedMs = time - realNow();
  const channel = await declareDelayedExchange(broker);
  await publishMessages(channel, ['later', ''], ['marker'], { headers: { 'x-delay': 1 } });
  const next = await subscribe(channel, 'due', { noAck: true });
  const arrived: string[] = [];
  while (arrived.at(-1) !== 'marker') arrived.push(...getBodies(await next(1)));
  await channel.close();
  return arrived.slice(0, -1);
}

test('as years pass, each message comes in its minute and not before, across restarts', () =>
  withBroker(async (broker) => {
    const channel = await declareDelayedExchange(broker);
    const start = Date.now();
    for (const delay of DELAYS_MS.toReversed()) {
      await publishMessages(channel, ['later', ''], [`${delay}a`, `${delay}b`], { headers: { 'x-delay': delay } });
    }
    for (const [index, delay] of DELAYS_MS.entries()) {
      assert.equal(await consumeDueMessages(broker, start + delay - MINUTE_MS), []);
      if (index % 7 === 3) await broker.restart();
      assert.equal(await consumeDueMessages(broker, start + delay + MINUTE_MS), [`${delay}a`, `${delay}b`]);
    }
    await waitUntil(async () => (await broker.api('GET', 'exchanges/%2F/later')).messages_held === 0);
  }));

test('an id from long ago still cancels its message, and no other', () =>
  withBroker(async (broker) => {
    const delay = DELAYS_MS.at(-1)!;
    const start = Date.now();
    await publishMessages(await declareDelayedExchange(broker), ['later', ''], ['kept', 'cancelled'], {
      headers: { 'x-delay': delay },
    });
    const [, { id }] = (await broker.api('GET', 'exchanges/%2F/later/delayed')).items;
    await consumeDueMessages(broker, start + delay - MINUTE_MS);
    await broker.api('DELETE', `exchanges/%2F/later/delayed/${id}`);
    assert.equal(await consumeDueMessages(broker, start + delay + MINUTE_MS), ['kept']);
  }));

test.run();
