import { mock } from 'node:test';
import * as assert from 'uvu/assert';
import { ClassicQueue } from '../../lib/engines/classic/classic-queue.ts';
import { withBroker } from '../support/broker.ts';
import { expectRejection } from '../support/wait-until.ts';
import { declareAndPublish, publishMessages } from '../support/messages.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('a failed queue in the console');

test('its page shows the reason as text, and restarts it', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'orders', ['kept']);
    const append = mock.method(ClassicQueue.prototype, 'append', () => {
      throw new Error('<b>injected</b>');
    });
    await expectRejection(publishMessages(channel, 'orders', ['nacked']));
    append.mock.restore();
    await withConsole(broker, 'queues', async (tab) => {
      await tab.waitForRows('queues', [/orders.*failed/]);
      await tab.clickLink('orders');
      await tab.waitForText('This queue has failed: <b>injected</b>');
      await tab.clickButton('Restart');
      await tab.getButton('Restart').waitFor({ state: 'detached' });
    });
    assert.is((await broker.api('GET', 'queues/%2F/orders')).state, 'running');
  }));

test.run();
