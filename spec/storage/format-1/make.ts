// Made ./data, which stands for the directories that users have: never make it again with a later version.
// Usage, after a build: node spec/storage/format-1/make.ts NEW-DIRECTORY
import { mkdirSync, readdirSync, readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { BrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { HOUR_MS, createFormat1ClockOptions } from '../support/clock.ts';
import { publishNumbered } from '../support/numbered.ts';

const [dataDir] = process.argv.slice(2);
const DAY_MS = 24 * HOUR_MS;
mkdirSync(dataDir);
const broker = await BrokerProcess.start({ dataDir, ...createFormat1ClockOptions(0) });

async function createDefinitions() {
  await broker.api('PUT', 'vhosts/shop', { description: 'The shop' });
  await broker.api('PUT', 'vhost-limits/shop/max-queues', { value: 7 });
  await broker.api('PUT', 'users/ada', { password: 'lovelace', tags: 'monitoring' });
  await broker.api('PUT', 'permissions/shop/ada', { configure: '^ada', write: '.*', read: '.*' });
  await broker.api('PUT', 'topic-permissions/shop/ada', { exchange: 'amq.topic', write: '^ada', read: '.*' });
  await broker.api('PUT', 'policies/shop/short', { pattern: '^short', definition: { 'max-length': 3 } });
  await broker.api('PUT', 'operator-policies/shop/cap', { pattern: '.*', definition: { 'max-length': 9 } });
  await broker.api('PUT', 'global-parameters/cluster_name', { value: 'format one' });
  const channel = await broker.openChannel();
  const queues = {
    routed: {},
    dead: {},
    reminders: {},
    orders: {},
    urgent: { 'x-max-priority': 5 },
    counted: { 'x-queue-type': 'quorum' },
    dying: { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' },
    retried: { 'x-delayed-retry-min': DAY_MS },
    expiring: { 'x-message-ttl': DAY_MS },
    payments: { 'x-message-deduplication': true },
    accounts: { 'x-partitions': 2 },
    events: { 'x-queue-type': 'stream' },
  };
  for (const [name, args] of Object.entries(queues)) await channel.assertQueue(name, { arguments: args });
  await channel.assertExchange('topics', 'topic');
  await channel.assertExchange('by-header', 'headers');
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.bindExchange('by-header', 'topics', 'shop.#');
  await channel.bindQueue('routed', 'by-header', '', { 'x-match': 'all', size: 7 });
  await channel.bindQueue('reminders', 'later', '');
  await publishNumbered(broker, 'backlog', 70, 1000);
}

/** One of each kind of message, with `body` as its body. */
async function storeMessages(body: string) {
  const channel = await broker.openConfirmChannel();
  const send = (queue: string, headers = {}, options = {}) =>
    channel.sendToQueue(queue, Buffer.from(body), { persistent: true, headers, ...options });
  for (const queue of ['counted', 'dying', 'retried', 'expiring', 'events']) send(queue);
  send('urgent', {}, { priority: body.length });
  send('payments', { 'x-deduplication-header': body });
  send('accounts', { 'x-partition-key': 'ann' });
  send('orders', { 'x-prepare-id': body });
  channel.publish('later', '', Buffer.from(body), { persistent: true, headers: { 'x-delay': DAY_MS } });
  await channel.waitForConfirms();
  const getMessage = (queue: string) => waitUntil(() => channel.get(queue));
  channel.nack(await getMessage('counted'));
  channel.nack(await getMessage('retried'));
  channel.reject(await getMessage('dying'), false);
  channel.ack(await getMessage('backlog'));
  await channel.checkQueue('backlog');
}

async function consumeInGroup() {
  const channel = await broker.openChannel();
  await channel.prefetch(1);
  const options = { arguments: { 'x-group': 'billing', 'x-stream-offset': 'first' } };
  await new Promise((resolve) => void channel.consume('events', (message) => resolve(channel.ack(message!)), options));
  await channel.checkQueue('events');
}

await createDefinitions();
await storeMessages('old');
await consumeInGroup();
// A clean shutdown puts all that in extents and the catalog. What follows stays in the journal.
await broker.kill('SIGTERM');
await broker.restart(createFormat1ClockOptions(1));
await storeMessages('newer');
await publishNumbered(broker, 'deleted', 1, 10);
await (await broker.openChannel()).deleteQueue('deleted');
await publishNumbered(broker, 'recent', 3, 10);
await broker.kill();

for (const name of readdirSync(dataDir, { recursive: true, encoding: 'utf8' })) {
  const path = join(dataDir, name);
  if (/(LOCK|LOG|LOG\.old|\.spare)$/.test(name)) rmSync(path);
  // Of the zeros that a journal file is grown with, enough stay to end its last operation.
  if (name.endsWith('.journal')) truncateSync(path, readFileSync(path).findLastIndex(Boolean) + 64);
}
