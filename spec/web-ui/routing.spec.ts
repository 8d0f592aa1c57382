import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('routing in the console');

async function declareOrders(broker) {
  const channel = await broker.openConfirmChannel();
  await channel.assertExchange('orders', 'topic', { alternateExchange: 'strays' });
  await channel.assertExchange('strays', 'fanout');
  await channel.assertQueue('billing', { deadLetterExchange: 'failures' });
  await channel.assertQueue('unclaimed');
  await channel.bindQueue('unclaimed', 'strays', '');
  return channel;
}

const getOrdersBindingKeys = async (broker) =>
  (await broker.api('GET', 'exchanges/%2F/orders/bindings/source')).map((binding) => binding.routing_key);

test('an exchange, a queue and a binding made in forms carry a message, until the binding is removed', () =>
  withBroker((broker) =>
    withConsole(broker, 'exchanges', async (tab) => {
      await tab.clickButton('New exchange');
      await tab.submitDialog('Create exchange', { Name: 'orders', Type: 'topic' });
      await tab.clickLink('Queues', tab.menu);
      await tab.waitForText('No queues yet');
      await tab.clickButton('New queue');
      await tab.clickButton('+ Max length');
      await tab.submitDialog('Create queue', { Name: 'billing', 'Value of x-max-length': '50' });
      await tab.clickLink('billing');
      await tab.waitForText('x-max-length: 50');
      await tab.clickLink('Bindings');
      await tab.clickButton('New binding');
      await tab.submitDialog('Create binding', { 'From exchange': 'orders', 'Routing key': 'order.#' });

      await tab.clickLink('Messages');
      await tab.waitForText('No messages are waiting');
      const channel = await broker.openConfirmChannel();
      channel.publish('orders', 'order.paid', Buffer.from('order 17'));
      await tab.waitForRows('messages', ['order 17']);
      await tab.waitForStat('Ready', '1');

      await tab.clickLink('Bindings');
      await tab.clickButton('Remove binding order.#');
      await tab.submitDialog('Remove');
      await tab.waitForRows('bindings', ['(default)']);
      channel.publish('orders', 'order.paid', Buffer.from('order 18'));
      await channel.waitForConfirms();
      assert.is((await channel.checkQueue('billing')).messageCount, 1);
    }),
  ));

test('the map draws every kind of route, and dragging binds and unbinds', () =>
  withBroker(async (broker) => {
    await declareOrders(broker);
    await withConsole(broker, 'map', async (tab) => {
      await tab.getButton('alternate: from orders to strays').waitFor();
      await tab.getButton('dead letters: from billing to failures').waitFor();
      await tab.waitForText('not declared', tab.getButton('exchange failures'));

      await tab.drag(tab.page.getByTitle('Drag to bind from orders'), tab.getButton('queue billing'));
      await tab.submitDialog('Create binding', { 'Routing key': 'order.*' });
      assert.equal(await getOrdersBindingKeys(broker), ['order.*']);

      const label = tab.getButton('order.*: from orders to billing');
      await tab.drag(label, tab.page.getByText('Drop here to remove'));
      await tab.submitDialog('Remove');
      await label.waitFor({ state: 'detached' });
      assert.equal(await getOrdersBindingKeys(broker), []);
    });
  }));

test('on a large map, finding a name shows its routes and keeps it in view', () =>
  withBroker(async (broker) => {
    const channel = await broker.openChannel();
    await channel.assertExchange('hub', 'fanout');
    for (let index = 100; index < 200; index++) {
      await channel.assertQueue(`q${index}`, { durable: false });
      await channel.bindQueue(`q${index}`, 'hub', '');
    }
    await withConsole(broker, 'map', async (tab) => {
      await tab.waitForText('Only a part fits on the map.');
      const { y } = (await tab.page.getByRole('button', { name: 'exchange hub' }).boundingBox())!;
      assert.ok(y > 0 && y < 800, `the exchange is at ${y}`);
      await tab.page.getByLabel('Find a queue or exchange').fill('199');
      await tab.clickLink('q199');
      await tab.page.getByRole('button', { name: 'no key: from hub to q199' }).waitFor();
      assert.is(await tab.page.locator('.map-node').count(), 2);
    });
  }));

test('the keyboard alone binds on the map', () =>
  withBroker(async (broker) => {
    await declareOrders(broker);
    await withConsole(broker, 'map', async (tab) => {
      const { keyboard } = tab.page;
      await tab.page.getByRole('button', { name: 'exchange orders' }).press('Enter');
      await tab.page
        .getByRole('region', { name: 'orders' })
        .getByRole('button', { name: 'New binding' })
        .press('Enter');
      await tab.dialog.getByLabel('To queue').and(tab.page.locator(':focus')).waitFor();
      await keyboard.type('billing');
      await keyboard.press('Enter');
      await tab.page.getByRole('button', { name: 'no key: from orders to billing' }).waitFor();
    });
  }));

test('the route tester shows what matches and publishes nothing', () =>
  withBroker(async (broker) => {
    const channel = await declareOrders(broker);
    await channel.bindQueue('billing', 'orders', 'order.*');
    await withConsole(broker, 'tester', async (tab) => {
      const resultBanner = tab.page.getByRole('status').filter({ hasText: '1 queue would get this message' });
      await tab.fillFields({ Exchange: 'orders', 'Routing key': 'order.paid' }, tab.page);
      await tab.clickButton('Test route');
      await tab.waitForText('billing', resultBanner);
      await tab.waitForRows('bindings', [/matches.*order\.\*/]);

      await tab.fillFields({ 'Routing key': 'refund' }, tab.page);
      await tab.clickButton('Test route');
      await tab.waitForText('unclaimed', resultBanner);
      await tab.waitForRows('bindings', [/no match.*billing/, /matches.*unclaimed/]);
      assert.is((await broker.api('GET', 'overview')).queue_totals.messages, 0);
    });
  }));

test('a rejected form stays open with the reason that the broker gave', () =>
  withBroker((broker) =>
    withConsole(broker, 'bindings', async (tab) => {
      await tab.clickButton('New binding');
      await tab.fillFields({ 'From exchange': 'amq.topic', 'To queue': 'nowhere' });
      await tab.clickButton('Create binding');
      await tab.waitForText(/no queue 'nowhere'/, tab.dialog.getByRole('alert'));
    }),
  ));

test.run();
