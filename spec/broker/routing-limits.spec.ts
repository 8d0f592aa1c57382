import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { routingBudget } from '../../lib/broker/routing/routing-budget.ts';
import { TopicRouter } from '../../lib/broker/routing/topic.ts';
import { withBroker } from '../support/broker.ts';
import { waitForCloseError } from '../support/clients.ts';
import { getBodies, publishMessages, drainQueue, waitForReadyCount } from '../support/messages.ts';
import { SEED } from '../support/random.ts';

const createList = (length: number, createItem) => Array.from({ length }, (_, index) => createItem(index));

async function declareBoundQueue(broker, exchange: string, bindingKeys: string[]) {
  const channel = await broker.openConfirmChannel();
  await channel.assertQueue('q', { durable: false });
  for (const key of bindingKeys) await channel.bindQueue('q', exchange, key);
  return channel;
}

function matchesPattern([first, ...pattern]: string[], words: string[]): boolean {
  if (first === undefined) return words.length === 0;
  if (first === '#' && matchesPattern(pattern, words)) return true;
  if (words.length === 0 || !['#', '*', words[0]].includes(first)) return false;
  return matchesPattern(first === '#' ? [first, ...pattern] : pattern, words.slice(1));
}

test('a topic exchange finds each binding once, exactly if it matches one of the keys', () => {
  const createWordLists = (...words: string[]) => fc.array(fc.array(fc.constantFrom(...words), { maxLength: 6 }));
  const property = fc.property(createWordLists('a', 'b', '*', '#'), createWordLists('a', 'b'), (patterns, keys) => {
    const router = new TopicRouter();
    for (const [index, words] of patterns.entries()) router.add({ index, definition: { routingKey: words.join('.') } });
    const found = [];
    routingBudget.beginMessage();
    router.match(
      keys.map((words) => words.join('.')),
      undefined,
      found,
    );
    const expected = [...patterns.keys()].filter((index) =>
      keys.some((words) => matchesPattern(patterns[index], words)),
    );
    assert.equal(
      found.map(({ index }) => index).sort((a, b) => a - b),
      expected,
    );
  });
  return fc.assert(property, { seed: SEED, numRuns: 1000 });
});

test('a message that takes too many steps to route is rejected, and short keys still pass', () =>
  withBroker(async (broker) => {
    // The bits of the index keep the patterns from sharing their paths in the trie.
    const createPattern = (index: number) =>
      `${createList(9, (bit) => ((index >> bit) & 1 ? '*.a' : 'a.a')).join('.')}${'.#.a'.repeat(50)}`;
    const channel = await declareBoundQueue(broker, 'amq.topic', ['#', ...createList(512, createPattern)]);
    await publishMessages(channel, ['amq.topic', 'a.a.a'], ['short']);
    const closed = waitForCloseError(channel);
    channel.publish('amq.topic', createList(128, () => 'a').join('.'), Buffer.from('long'));
    assert.match((await closed).message, /406.*exceeds the limit of 2000000 steps/);
    assert.equal(getBodies(await drainQueue(await broker.openChannel(), 'q', 1)), ['short']);
  }));

test('many CC keys do not multiply the work for bindings that all of them match', async () => {
  const CC = createList(5000, String);
  for (const exchange of ['amq.fanout', 'amq.topic', 'amq.headers']) {
    await withBroker(async (broker) => {
      const channel = await declareBoundQueue(broker, exchange, []);
      for (let index = 0; index < 100; index++) await channel.bindQueue('q', exchange, '#', { 'x-index': index });
      const stepsBefore = routingBudget.totalStepCount;
      await publishMessages(channel, [exchange, 'key'], ['body'], { CC });
      await waitForReadyCount(channel, 'q', 1);
      assert.ok(routingBudget.totalStepCount - stepsBefore < (100 * CC.length) / 4);
    });
  }
});

test.run();
