import type { Message } from 'amqplib';
import { cpSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openCatalog } from '../../lib/storage/catalog/open-catalog.ts';
import { type SavedState, STATE_KEY } from '../../lib/storage/format.ts';
import { BrokerProcess } from '../support/broker-process.ts';
import { waitUntil } from '../support/wait-until.ts';
import { getBodies } from '../support/messages.ts';
import { createTempDirectory } from '../support/temp-files.ts';
import { createFormat1ClockOptions } from './support/clock.ts';
import { drainNumbered, createRange } from './support/numbered.ts';
import { strictOptions } from './support/stores.ts';

let broker: BrokerProcess;

async function consumeMessages(queue: string, count: number, args = {}) {
  const channel = await broker.openChannel();
  const messages: Message[] = [];
  await channel.prefetch(100);
  await channel.consume(queue, (message) => messages.push(message!), { arguments: args });
  await waitUntil(() => messages.length >= count);
  await channel.close();
  return messages;
}

const getMessageCount = async (queue: string) => (await (await broker.openChannel()).checkQueue(queue)).messageCount;

test.before(async () => {
  const dataDir = createTempDirectory();
  cpSync(new URL('format-1/data', import.meta.url), dataDir, { recursive: true });
  broker = await BrokerProcess.start({ dataDir, ...createFormat1ClockOptions(2) });
});
test.after(() => broker.dispose());

test('a directory of format 1 has its definitions', async () => {
  const definitions = await broker.api('GET', 'definitions');
  assert.equal(
    definitions.policies.map(({ name }) => name),
    ['short'],
  );
  assert.equal(definitions.permissions.find(({ user }) => user === 'ada').configure, '^ada');
  assert.equal(definitions.topic_permissions[0].write, '^ada');
  assert.equal((await broker.api('GET', 'operator-policies/shop/cap')).definition, { 'max-length': 9 });
  assert.equal((await broker.api('GET', 'vhost-limits/shop'))[0].value, { 'max-queues': 7 });
  assert.is((await broker.api('GET', 'overview')).cluster_name, 'format one');
  assert.not.ok(definitions.queues.some(({ name }) => name === 'deleted'));
  await broker.connect({ username: 'ada', password: 'lovelace', vhost: 'shop' });
  (await broker.openChannel()).publish('topics', 'shop.sale', Buffer.from('bound'), { headers: { size: 7 } });
  assert.equal(getBodies(await consumeMessages('routed', 1)), ['bound']);
});

test('its queues have their messages, with priorities, delivery counts and x-death headers', async () => {
  assert.equal(await drainNumbered(broker, 'backlog'), createRange(70).slice(2));
  assert.equal(await drainNumbered(broker, 'recent'), createRange(3));
  assert.equal(getBodies(await consumeMessages('urgent', 2)), ['newer', 'old']);
  assert.equal(getBodies(await consumeMessages('accounts', 2)), ['old', 'newer']);
  assert.is((await consumeMessages('counted', 2))[0].properties.headers!['x-delivery-count'], 2);
  const deaths = (await consumeMessages('dead', 2)).map(({ properties }) => properties.headers!['x-death']![0].queue);
  assert.equal(deaths, ['dying', 'dying']);
});

test('its stream has its messages, and its group its committed offset', async () => {
  assert.equal(getBodies(await consumeMessages('events', 2, { 'x-stream-offset': 'first' })), ['old', 'newer']);
  assert.equal(getBodies(await consumeMessages('events', 1, { 'x-group': 'billing', 'x-stream-offset': 'first' })), [
    'newer',
  ]);
});

test('it retains deduplication ids and prepared messages', async () => {
  const channel = await broker.openConfirmChannel();
  assert.is(await getMessageCount('orders'), 0);
  for (const id of ['old', 'newer']) {
    channel.sendToQueue('payments', Buffer.from('again'), { headers: { 'x-deduplication-header': id } });
    channel.publish('amq.prepared', 'commit', Buffer.alloc(0), { headers: { 'x-prepare-id': id } });
  }
  await channel.waitForConfirms();
  assert.is(await getMessageCount('payments'), 2);
  assert.equal(getBodies(await consumeMessages('orders', 2)), ['old', 'newer']);
});

test('its delays, retries and expiry fall due on time', async () => {
  assert.equal(await Promise.all(['reminders', 'retried', 'expiring'].map(getMessageCount)), [0, 0, 2]);
  assert.not.match(broker.output, /damaged|unfinished/);
  await broker.crashAndRestart(createFormat1ClockOptions(26));
  for (const queue of ['reminders', 'retried'])
    assert.equal(getBodies(await consumeMessages(queue, 2)), ['old', 'newer']);
  await waitUntil(async () => (await getMessageCount('expiring')) === 0);
});

test('its start has marked it as format 2, which a build that reads only format 1 refuses', async () => {
  await broker.kill();
  const catalog = await openCatalog(broker.dataDir, strictOptions);
  const formats: number[] = [];
  await catalog.read(STATE_KEY, (_key, state) => formats.push((state as SavedState).format));
  await catalog.close();
  assert.equal(formats, [2]);
});

test.run();
