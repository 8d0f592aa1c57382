import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { declareAndPublish } from '../support/messages.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('messages in the console');

/** Drains `queue` and returns the bodies, with ' again' appended to redelivered ones. */
async function drainQueue(channel, queue: string) {
  const bodies: string[] = [];
  for (let message; (message = await channel.get(queue, { noAck: true }));) {
    bodies.push(`${message.content}${message.fields.redelivered ? ' again' : ''}`);
  }
  return bodies;
}

test('a dead letter shows its history and is redriven to its original queue', () =>
  withBroker(async (broker) => {
    await declareAndPublish(broker, 'failed', []);
    const deadLettering = { deadLetterExchange: '', deadLetterRoutingKey: 'failed' };
    const channel = await declareAndPublish(broker, 'billing', ['{"order":17}'], deadLettering);
    channel.reject(await channel.get('billing'), false);
    await withConsole(broker, 'queues/%2F/failed?tab=messages', async (tab) => {
      await tab.clickButton('{"order":17}');
      await tab.waitForText('"order": 17', tab.page.getByRole('region', { name: 'Payload' }));
      await tab.waitForText('rejected in billing, 1 time', tab.page.getByRole('list', { name: 'Death history' }));
      await tab.clickButton('Send back all');
      await tab.submitDialog('Send back');
      await tab.waitForText('Sent back 1 of 1 message.');
      await tab.waitForText('No messages are waiting');
    });
    assert.equal(await drainQueue(channel, 'billing'), ['{"order":17}']);
  }));

test('paging consumes nothing, and only the chosen messages are moved or deleted', () =>
  withBroker(async (broker) => {
    const bodies = Array.from({ length: 30 }, (_, index) => `job ${index}.`);
    await declareAndPublish(broker, 'parked', []);
    const channel = await declareAndPublish(broker, 'work', bodies);
    await withConsole(broker, 'queues/%2F/work?tab=messages', async (tab) => {
      const selectMessage = (body: string) =>
        tab.getRows('messages').filter({ hasText: body }).getByRole('checkbox').check();
      await selectMessage('job 1.');
      await tab.clickButton('Next page');
      await tab.waitForRows('messages', bodies.slice(25));
      await selectMessage('job 26.');
      await tab.clickButton('Move selected');
      await tab.submitDialog('Move', { 'To queue': 'parked' });
      await tab.waitForText('Moved 2 of 2 messages to “parked”.');
      await selectMessage('job 29.');
      await tab.clickButton('Delete selected');
      await tab.submitDialog('Delete');
      await tab.waitForRows('messages', ['job 25.', 'job 27.', 'job 28.']);
    });
    assert.equal(await drainQueue(channel, 'parked'), ['job 1.', 'job 26.']);
    assert.equal(
      await drainQueue(channel, 'work'),
      bodies.filter((_, index) => ![1, 26, 29].includes(index)),
    );
  }));

test('"Delete all" leaves the messages that arrive while its dialog is open', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'work', ['a', 'b', 'c']);
    await withConsole(broker, 'queues/%2F/work?tab=messages', async (tab) => {
      await tab.clickButton('Delete all');
      await tab.waitForText('Delete all ready messages (3)?');
      await declareAndPublish(broker, 'work', ['late']);
      await tab.submitDialog('Delete');
      await tab.waitForText('Deleted 3 of 3 messages.');
    });
    assert.equal(await drainQueue(channel, 'work'), ['late']);
  }));

test('a long binary payload shows as hex and downloads whole', () =>
  withBroker(async (broker) => {
    const body = Buffer.alloc(17 * 1024 * 1024, Buffer.from([0, 255, 65]));
    await declareAndPublish(broker, 'images', [body]);
    await withConsole(broker, 'queues/%2F/images?tab=messages', async (tab) => {
      await tab.clickButton('(binary)');
      await tab.waitForText(/^The first [\d.]+ KiB of 17 MiB$/);
      await tab.waitForText('000000 00 ff 41 00 ff 41');
      assert.ok(body.equals(await tab.downloadFile('Download the payload')));
    });
  }));

test('a paused queue holds a test message until it is resumed, and a purge asks first', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'work', []);
    const received: string[] = [];
    await channel.consume('work', (message) =>
      received.push(`${message.content.toString()} ${message.properties.headers.try}`),
    );
    await withConsole(broker, 'queues/%2F/work', async (tab) => {
      await tab.clickButton('Pause');
      await tab.waitForText('This queue is paused.');
      await tab.clickButton('Publish');
      await tab.submitDialog('Publish message', { Payload: 'unwanted' });
      await tab.waitForStat('Ready', '1');
      await tab.clickButton('Purge');
      await tab.submitDialog('Cancel');
      assert.is((await channel.checkQueue('work')).messageCount, 1);
      await tab.clickButton('Purge');
      await tab.submitDialog('Purge');

      await tab.clickButton('Publish');
      await tab.clickButton('+ Other header');
      await tab.submitDialog('Publish message', { Payload: 'héllo', Key: 'try', 'Value of try': 'one' });
      await tab.clickButton('Resume');
      await tab.waitForStat('Unacked', '1');
      await waitUntil(() => received.length > 0);
      assert.equal(received, ['héllo one']);
    });
  }));

test('markup in a name, a key, a header or a payload stays text', () =>
  withBroker(async (broker) => {
    const markup = '<img id=planted src=x>/?#%2F&amp;';
    const connection = await broker.connect({}, { clientProperties: { connection_name: markup } });
    const channel = await connection.createConfirmChannel();
    await channel.assertExchange(markup, 'direct');
    await channel.assertQueue(markup);
    await channel.bindQueue(markup, markup, markup);
    channel.publish(markup, markup, Buffer.from(markup), { headers: { [markup]: markup }, messageId: markup });
    await withConsole(broker, '', async (tab) => {
      const assertEscaped = async (text = markup) => {
        await tab.waitForText(text);
        assert.is(await tab.page.locator('#planted').count(), 0);
      };
      for (const section of ['Routing map', 'Exchanges', 'Bindings', 'Connections', 'Queues']) {
        await tab.clickLink(section, tab.menu);
        await tab.page.getByRole('heading', { name: section, level: 1 }).waitFor();
        await assertEscaped();
      }
      await tab.clickLink(markup);
      await tab.clickLink(/^Messages/);
      await tab.clickButton(markup);
      await assertEscaped(`${markup}: ${markup}`);
      assert.is(await tab.page.getByRole('region', { name: 'Payload' }).textContent(), markup);
      await tab.clickButton('Delete');
      await tab.submitDialog('Delete');
      await assertEscaped(`Deleted queue “${markup}”.`);
      await tab.waitForText('No queues yet');
    });
  }));

test.run();
