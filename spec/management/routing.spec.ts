import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { RouteTest, Topology } from '../../lib/management/api-types.ts';
import { withBroker } from '../support/broker.ts';
import type { Clients } from '../support/clients.ts';

async function declareShop(broker: Clients) {
  const channel = await broker.openChannel();
  await channel.assertExchange('shop', 'topic', { alternateExchange: 'spare' });
  await channel.assertExchange('spare', 'fanout');
  await channel.assertExchange('regions', 'headers');
  await channel.assertQueue('eu', { deadLetterExchange: 'undeclared' });
  for (const name of ['lost', 'alone']) await channel.assertQueue(name);
  await channel.bindExchange('regions', 'shop', 'order.*');
  await channel.bindQueue('eu', 'regions', '', { region: 'eu' });
  await channel.bindQueue('lost', 'spare', '');
}

test('a route test follows bindings and alternates, and publishes nothing', () =>
  withBroker(async (broker) => {
    await declareShop(broker);
    async function route(exchange: string, routing_key: string, headers?: object) {
      const { queues, steps }: RouteTest = await broker.api('POST', `exchanges/%2F/${exchange}/route`, {
        routing_key,
        headers,
      });
      return [
        queues,
        steps.map((step) => `${step.via} ${step.exchange} ${step.matched.length}/${step.unmatched_count}`),
      ];
    }
    assert.equal(await route('shop', 'order.new', { region: 'eu' }), [
      ['eu'],
      ['publish shop 1/0', 'binding regions 1/0'],
    ]);
    assert.equal(await route('shop', 'order.new'), [[], ['publish shop 1/0', 'binding regions 0/1']]);
    assert.equal(await route('shop', 'other'), [['lost'], ['publish shop 0/1', 'alternate spare 1/0']]);
    assert.equal(await route('amq.default', 'alone'), [['alone'], ['publish  1/0']]);
    assert.is((await broker.api('GET', 'overview')).queue_totals.messages, 0);
  }));

test('the topology has every kind of route, and can be limited to a neighbourhood', () =>
  withBroker(async (broker) => {
    await declareShop(broker);
    const read = (query = ''): Promise<Topology> => broker.api('GET', `topology/%2F${query}`);
    const topology = await read();
    assert.equal(topology.edges.map(({ from, kind, to }) => `${from} ${kind} ${to}`).sort(), [
      'exchange:regions binding queue:eu',
      'exchange:shop alternate exchange:spare',
      'exchange:shop binding exchange:regions',
      'exchange:spare binding queue:lost',
      'queue:eu dead-letter exchange:undeclared',
    ]);
    assert.equal([topology.nodes.length, topology.truncated], [7, false]);
    assert.equal(
      topology.nodes.filter(({ missing }) => missing).map(({ name }) => name),
      ['undeclared'],
    );
    assert.equal(
      (await read('?focus=queue:lost&depth=1')).nodes.map(({ name }) => name),
      ['lost', 'spare'],
    );
    const truncatedTopology = await read('?limit=3');
    assert.equal([truncatedTopology.nodes.length, truncatedTopology.truncated], [3, true]);
  }));

test.run();
