import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { EmbeddedBroker } from '../support/broker.ts';
import { expectRejection } from '../support/wait-until.ts';
import {
  getBodies,
  declareAndPublish,
  publishMessages,
  subscribe,
  drainQueue,
  waitForReadyCount,
} from '../support/messages.ts';
import { AT_LEAST_ONCE, waitForRetained } from './support/dead-letter-scenarios.ts';
import { createNumberedBodies } from './support/jobs.ts';

let broker: EmbeddedBroker;
test.before(async () => void (broker = await EmbeddedBroker.start()));
test.after(() => broker.dispose());

/** Its messages expire at once, and go to `<name>.dead` if that exists. */
function declareExpiring(name: string, contents: string[], args = {}) {
  const options = { messageTtl: 0, deadLetterExchange: '', deadLetterRoutingKey: `${name}.dead` };
  return declareAndPublish(broker, name, contents, { ...options, arguments: { ...AT_LEAST_ONCE, ...args } });
}

test('more dead letters than memory holds in flight are forwarded in order', async () => {
  const expected = createNumberedBodies(10_000);
  const channel = await declareExpiring('many', expected);
  await waitForRetained(broker, 'many', expected.length);
  await channel.assertQueue('many.dead');
  assert.is(getBodies(await drainQueue(channel, 'many.dead', expected.length)).join(), expected.join());
  await waitForRetained(broker, 'many', 0);
});

test('retained dead letters count against max-length, and a purge removes them', async () => {
  const channel = await declareExpiring('limited', ['a', 'b'], { 'x-max-length': 2 });
  await waitForRetained(broker, 'limited', 2);
  assert.match((await expectRejection(publishMessages(channel, 'limited', ['c']))).message, 'nacked');
  assert.is((await channel.purgeQueue('limited')).messageCount, 2);
  await publishMessages(channel, 'limited', ['d']);
  await channel.assertQueue('limited.dead');
  assert.equal(getBodies(await drainQueue(channel, 'limited.dead', 1)), ['d']);
});

test('dead letters that a full queue nacks are retained until it has capacity', async () => {
  await declareAndPublish(broker, 'nacked.dead', ['blocker'], { maxLength: 1, overflow: 'reject-publish' });
  const channel = await declareExpiring('nacked', ['a', 'b']);
  await waitForRetained(broker, 'nacked', 2);
  const receive = await subscribe(channel, 'nacked.dead', { noAck: true });
  assert.equal(getBodies(await receive(3)), ['blocker', 'a', 'b']);
});

test('an unroutable dead letter blocks no other, and goes when the policy does', async () => {
  const definition = { 'dead-letter-strategy': 'at-least-once', overflow: 'reject-publish' };
  await broker.api('PUT', 'policies/%2F/mixed', { pattern: '^mixed$', definition });
  const options = { messageTtl: 0, deadLetterExchange: 'amq.direct', arguments: { 'x-queue-type': 'quorum' } };
  const channel = await declareAndPublish(broker, 'mixed', ['unroutable'], options);
  await publishMessages(channel, ['', 'none'], ['by BCC'], { BCC: ['mixed', 'routed'] });
  await waitForRetained(broker, 'mixed', 2);
  await channel.assertQueue('mixed.dead');
  await channel.bindQueue('mixed.dead', 'amq.direct', 'routed');
  assert.equal(getBodies(await drainQueue(channel, 'mixed.dead', 1)), ['by BCC']);
  await waitForRetained(broker, 'mixed', 1);
  await broker.api('DELETE', 'policies/%2F/mixed');
  await waitForRetained(broker, 'mixed', 0);
});

test('a queue that drops its head falls back to at-most-once', async () => {
  await declareExpiring('dropping', ['a'], { 'x-max-length': 1, 'x-overflow': 'drop-head' });
  await waitForRetained(broker, 'dropping', 0);
});

test('a dead-letter routing key replaces the BCC keys', async () => {
  const channel = await declareAndPublish(broker, 'rekeyed.end', []);
  await channel.assertQueue('rekeyed', { messageTtl: 0, deadLetterExchange: '', deadLetterRoutingKey: 'rekeyed.next' });
  await channel.assertQueue('rekeyed.next', { messageTtl: 0, deadLetterExchange: 'amq.topic' });
  await channel.assertQueue('rekeyed.stale');
  await channel.bindQueue('rekeyed.end', 'amq.topic', 'rekeyed.next');
  await channel.bindQueue('rekeyed.stale', 'amq.topic', 'rekeyed');
  await publishMessages(channel, ['', 'none'], ['a'], { BCC: ['rekeyed'] });
  await waitForReadyCount(channel, 'rekeyed.end', 1);
  await waitForReadyCount(channel, 'rekeyed.stale', 0);
});

test.run();
