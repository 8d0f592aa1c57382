import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('streams and deferred messages in the console');

const LONG_TAIL = `${'.'.repeat(300)}the end`;

test('a stream made in a form is browsed from an offset, and its group shows its lag and rewinds', () =>
  withBroker((broker) =>
    withConsole(broker, 'queues', async (tab) => {
      await tab.clickButton('New queue');
      await tab.fillFields({ Type: 'stream' });
      await tab.clickButton('+ Max age');
      await tab.submitDialog('Create queue', { Name: 'events' });
      const channel = await broker.openConfirmChannel();
      for (const body of ['a!', 'b!', 'c!', 'd!']) channel.sendToQueue('events', Buffer.from(body));
      await channel.waitForConfirms();

      await tab.clickLink('events');
      await tab.clickLink(/^Messages/);
      await tab.clickButton('Jump to…');
      await tab.submitDialog('Jump', { To: 'offset', Offset: '2' });
      await tab.waitForRows('messages', ['c!', 'd!']);

      const offsets: number[] = [];
      await channel.prefetch(10);
      const groupOptions = { arguments: { 'x-group': 'audit', 'x-stream-offset': 'first' } };
      const receive = (message) => {
        offsets.push(message.properties.headers['x-stream-offset']);
        if (offsets.length === 1) channel.ack(message);
      };
      await channel.consume('events', receive, groupOptions);
      await tab.clickLink('Groups');
      await tab.clickLink('audit');
      await tab.waitForStat('Lag', '3');
      await tab.clickButton('Rewind');
      await tab.fillFields({ 'How long ago': 'yesterday' });
      await tab.clickButton('Rewind', tab.dialog);
      await tab.waitForText(/an interval such as 15m/, tab.dialog.getByRole('alert'));
      await tab.submitDialog('Rewind', { To: 'first' });
      await tab.waitForStat('Lag', '4');
      await waitUntil(() => offsets.length === 8);
      assert.equal(offsets, [0, 1, 2, 3, 0, 1, 2, 3]);
    }),
  ));

test('a queue shows its partitions, and the messages that wait for a retry', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    await channel.assertQueue('parts', { arguments: { 'x-partitions': 2 } });
    await channel.assertQueue('retries', { arguments: { 'x-delayed-retry-min': 3_600_000 } });
    for (const queue of ['parts', 'retries']) channel.sendToQueue(queue, Buffer.from('7 bytes'));
    await channel.waitForConfirms();
    channel.nack(await channel.get('retries'));
    await withConsole(broker, 'queues/%2F/parts?tab=partitions', async (tab) => {
      await tab.waitForRows('partitions', ['running', 'running']);
      await tab.waitForText('7 B', tab.getRows('partitions'));
      await tab.navigateTo('queues/%2F/retries');
      await tab.waitForStat('Waiting to retry', '1');
      await tab.clickLink(/^Retries/);
      await tab.waitForRows('messages', [/7 bytes.*in 59 min/]);
    });
  }));

test('a delayed exchange made in a form lists what it holds, and cancels the chosen message', () =>
  withBroker((broker) =>
    withConsole(broker, 'exchanges', async (tab) => {
      await tab.clickButton('New exchange');
      await tab.submitDialog('Create exchange', { Name: 'later', Type: 'x-delayed-message', 'Routes as': 'topic' });
      const channel = await broker.openConfirmChannel();
      channel.publish('later', '', Buffer.from(`soon${LONG_TAIL}`), { headers: { 'x-delay': 3_000_000 } });
      channel.publish('later', '', Buffer.from('next year'), { headers: { 'x-delay': 30_000_000_000 } });
      await tab.clickLink('later');
      await tab.clickLink(/^Delayed messages/);
      await tab.waitForRows('messages', [/soon.*in \d+ min/, /next year.*in 347 d/]);
      await tab.page.getByRole('button', { name: 'soon' }).click();
      await tab.waitForText('the end');
      await tab.getRows('messages').first().getByRole('checkbox').check();
      await tab.clickButton('Cancel selected');
      await tab.submitDialog('Delete');
      await tab.waitForRows('messages', ['next year']);
      assert.is((await broker.api('GET', 'exchanges/%2F/later')).messages_held, 1);
    }),
  ));

test('a prepared message is committed or rolled back', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    await channel.assertQueue('orders');
    for (const id of ['paid', 'void']) {
      channel.sendToQueue('orders', Buffer.from(id + LONG_TAIL), { headers: { 'x-prepare-id': id } });
    }
    await withConsole(broker, 'prepared', async (tab) => {
      await tab.page.getByRole('button', { name: 'paid.' }).click();
      await tab.waitForText('the end');
      await tab.clickButton('Roll back', tab.getRows('messages').last());
      await tab.submitDialog('Roll back');
      await tab.waitForRows('messages', ['paid']);
      await tab.clickButton('Commit');
      await tab.submitDialog('Commit');
      await tab.waitForText('No messages are prepared');
    });
    assert.is((await channel.get('orders')).content.toString(), `paid${LONG_TAIL}`);
    assert.is(await channel.get('orders'), false);
  }));

test.run();
