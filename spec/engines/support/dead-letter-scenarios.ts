import * as assert from 'uvu/assert';
import type { Clients } from '../../support/clients.ts';
import { waitUntil } from '../../support/wait-until.ts';
import {
  getBodies,
  getHeaderValue,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../../support/messages.ts';
import type { Scenario } from './fault-harness.ts';

export const AT_LEAST_ONCE = {
  'x-queue-type': 'quorum',
  'x-dead-letter-strategy': 'at-least-once',
  'x-overflow': 'reject-publish',
};

export function waitForRetained(broker: Clients, queue: string, count: number) {
  return waitUntil(async () => {
    const { messages, messages_dlx: retainedCount = 0 } = await broker.api('GET', `queues/%2F/${queue}`);
    assert.equal([messages, retainedCount], [count, count]);
    return true;
  });
}

export const DEAD_LETTER_SCENARIOS: Record<string, Scenario> = {
  async 'at-least-once dead letters stay until they have an exchange and a route'({ broker, channel }, interrupt) {
    await channel.assertQueue('retaining', { deadLetterExchange: 'retaining', arguments: AT_LEAST_ONCE });
    await publishMessages(channel, 'retaining', ['rejected']);
    channel.reject((await channel.get('retaining')) as never, false);
    await publishMessages(channel, 'retaining', ['expired'], { expiration: 0 });
    await waitForRetained(broker, 'retaining', 2);
    // A confirm follows everything that the queue wrote before it.
    await publishMessages(channel, 'retaining', ['ready']);
    ({ broker, channel } = await interrupt());

    assert.equal(getBodies(await drainQueue(channel, 'retaining', 1)), ['ready']);
    await channel.assertExchange('retaining', 'direct');
    await channel.assertQueue('retaining.dead');
    await waitForRetained(broker, 'retaining', 2);
    await channel.bindQueue('retaining.dead', 'retaining', 'retaining');
    const letters = await drainQueue(channel, 'retaining.dead', 2);
    assert.equal(
      letters.map((letter) => [
        String(letter.content),
        letter.fields.exchange,
        getHeaderValue(letter, 'x-death')[0].reason,
      ]),
      ['rejected', 'expired'].map((reason) => [reason, 'retaining', reason]),
    );
    await waitForRetained(broker, 'retaining', 0);
  },

  async 'a dead letter that a full queue nacked is not delivered again'({ channel }, interrupt) {
    await channel.assertQueue('nacking.dead', { maxLength: 1, overflow: 'reject-publish' });
    await channel.assertQueue('nacking', { deadLetterExchange: '', deadLetterRoutingKey: 'nacking.dead' });
    await publishMessages(channel, 'nacking.dead', ['blocker']);
    await publishMessages(channel, 'nacking', ['rejected']);
    channel.reject((await channel.get('nacking')) as never, false);
    await publishMessages(channel, 'nacking', ['ready']);
    ({ channel } = await interrupt());

    assert.equal(getBodies(await drainQueue(channel, 'nacking', 1)), ['ready']);
    const receive = await subscribe(channel, 'nacking.dead', { noAck: true });
    assert.equal(getBodies(await receive(2)), ['blocker', 'rejected']);
  },

  async 'dead letters are routed by BCC keys, which no consumer sees'({ channel }, interrupt) {
    const names = ['bcc.0', 'bcc.1', 'bcc.2'];
    for (const [index, name] of names.entries()) {
      await channel.assertExchange(name, 'direct');
      await channel.assertQueue(name, { deadLetterExchange: names.at(index + 1) });
      await channel.bindQueue(name, name, 'hidden');
    }
    await publishMessages(channel, ['bcc.0', 'visible'], ['a'], { BCC: ['other', 'hidden'], CC: ['copy'] });
    ({ channel } = await interrupt());

    for (const name of names) {
      await waitForReadyCount(channel, name, 1);
      const message = await waitUntil(() => channel.get(name));
      assert.equal([String(message.content), message.fields.routingKey], ['a', 'visible']);
      assert.not.match(JSON.stringify(message.properties), /hidden|BCC/);
      channel.reject(message, false);
    }
  },
};
