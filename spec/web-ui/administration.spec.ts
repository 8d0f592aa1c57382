import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { waitForCloseError } from '../support/clients.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('administration in the console');

test('a vhost, a user, its permissions and a policy made in forms apply to a client', () =>
  withBroker((broker) =>
    withConsole(broker, 'vhosts', async (tab) => {
      await tab.clickButton('New virtual host');
      await tab.submitDialog('Save virtual host', { Name: 'shop' });
      await tab.navigateTo('users');
      await tab.clickButton('New user');
      await tab.submitDialog('Save user', { Name: 'till', Password: 'secret' });
      await tab.clickButton('Set permissions');
      await tab.submitDialog('Save permissions', { 'Virtual host': 'shop' });
      await tab.clickButton('Edit');
      await tab.submitDialog('Save user', { monitoring: true });
      await tab.navigateTo('policies');
      await tab.clickButton('New policy');
      await tab.clickButton('+ Max length');
      await tab.submitDialog('Save policy', { Name: 'short', 'Virtual host': 'shop', 'Value of max-length': '1' });

      const channel = await broker.openConfirmChannel({ username: 'till', password: 'secret', vhost: 'shop' });
      await channel.assertQueue('sales');
      for (const body of ['first', 'second']) channel.sendToQueue('sales', Buffer.from(body));
      await channel.waitForConfirms();
      assert.is((await channel.checkQueue('sales')).messageCount, 1);
    }),
  ));

test('a confirmation starts on Cancel, and Escape restores the focus', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/orders', {});
    await withConsole(broker, 'queues/%2F/orders', async (tab) => {
      const waitForFocus = (name: string) => tab.getButton(name).and(tab.page.locator(':focus')).waitFor();
      await tab.page.getByRole('button', { name: 'Delete' }).press('Enter');
      await waitForFocus('Cancel');
      await tab.page.keyboard.press('Escape');
      await tab.dialog.waitFor({ state: 'detached' });
      await waitForFocus('Delete');
      assert.is((await broker.api('GET', 'queues')).length, 1);
    });
  }));

test('unused built-in exchanges are listed only when asked for', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/orders', {});
    await broker.api('POST', 'bindings/%2F/e/amq.topic/q/orders', {});
    await withConsole(broker, 'exchanges', async (tab) => {
      await tab.waitForRows('exchanges', ['amq.topic']);
      await tab.page.getByLabel('Search exchanges').fill('fanout');
      await tab.waitForRows('exchanges', ['amq.fanout']);
      await tab.navigateTo('bindings');
      await tab.waitForRows('bindings', ['amq.topic']);
      await tab.fillFields({ 'Those of the default exchange': true }, tab.page);
      await tab.waitForRows('bindings', ['(default)', 'amq.topic']);
    });
  }));

test('closing a connection tells the client why', () =>
  withBroker(async (broker) => {
    const closed = waitForCloseError(await broker.connect({}, { clientProperties: { connection_name: 'till 4' } }));
    await withConsole(broker, 'connections', async (tab) => {
      await tab.clickLink('till 4');
      await tab.clickButton('Close');
      await tab.submitDialog('Close connection', { Reason: 'Déménagement' });
      assert.match((await closed).message, 'Déménagement');
      await tab.waitForText('No clients are connected');
    });
  }));

test('exported definitions bring back a deleted queue', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/orders', { durable: true });
    await withConsole(broker, 'definitions', async (tab) => {
      const buffer = await tab.downloadFile('Download');
      await broker.api('DELETE', 'queues/%2F/orders');
      await tab.page.getByLabel('Definitions file').setInputFiles({ name: 'a.json', mimeType: 'text/plain', buffer });
      await tab.clickButton('Import file');
      await tab.submitDialog('Import');
      await tab.waitForText(/Imported .*queues: 1/);
      assert.is((await broker.api('GET', 'queues/%2F/orders')).durable, true);
    });
  }));

test('a list is paged, searched and sorted, keeps that in its address, and is never polled', () =>
  withBroker(async (broker) => {
    const names = Array.from({ length: 52 }, (_, index) => `q${index + 100}`);
    await broker.api('POST', 'definitions/%2F', { queues: names.map((name) => ({ name, durable: true })) });
    await withConsole(broker, 'queues', async (tab) => {
      await tab.clickButton('Next page');
      await tab.waitForRows('queues', ['q150', 'q151']);
      await tab.page.getByLabel('Search queues').fill('51');
      await tab.waitForRows('queues', ['q151']);
      await tab.page.getByLabel('Search queues').fill('q15');
      await tab.waitForRows('queues', ['q150', 'q151']);
      await tab.clickButton('Ready');
      await tab.page.reload();
      await tab.waitForText(/^Live$/);

      const requests: string[] = [];
      tab.page.on('request', (request) => request.resourceType() === 'fetch' && requests.push(request.url()));
      const channel = await broker.openChannel();
      channel.sendToQueue('q150', Buffer.from('one'));
      await tab.waitForRows('queues', ['q150', 'q151']);
      for (const body of ['one', 'two']) channel.sendToQueue('q151', Buffer.from(body));
      await tab.waitForRows('queues', ['q151', 'q150']);
      assert.equal(requests, []);
    });
  }));

test('every page opens, and fits the width of a phone', () =>
  withBroker(async (broker) => {
    const channel = await broker.openChannel();
    const queue = 'long'.repeat(40);
    await channel.assertQueue(queue);
    await channel.consume(queue, () => {});
    await broker.api('PUT', 'policies/%2F/short', { pattern: '', definition: { 'max-length': 5 } });
    const getFirstItemPath = async (list: string) =>
      `${list}/${encodeURIComponent((await broker.api('GET', list))[0].name)}`;
    const details = [
      ...(await Promise.all(['connections', 'channels', 'nodes', 'vhosts', 'users'].map(getFirstItemPath))),
      `queues/%2F/${queue}`,
      'exchanges/%2F/amq.topic',
      'policies/regular/%2F/short',
    ];
    await withConsole(broker, 'nowhere', async (tab) => {
      const links = await tab.menu.getByRole('link').all();
      const sections = await Promise.all(links.map(async (link) => (await link.getAttribute('href'))!.slice(2)));
      await tab.page.setViewportSize({ width: 375, height: 700 });
      for (const address of [...sections, ...details]) {
        const before = await tab.page.locator('h1').elementHandle();
        await tab.navigateTo(address);
        await before!.waitForElementState('hidden');
        await tab.page.locator('main:has(h1):not(:has(.loading))').waitFor();
        assert.equal(await tab.page.getByRole('alert').allTextContents(), [], address);
        assert.is(await tab.page.evaluate('document.documentElement.scrollWidth'), 375, address);
      }
    });
  }));

test('an alarm shows above every page', () =>
  withBroker((broker) => withConsole(broker, 'users', (tab) => tab.waitForText('is low on disk space.')), {
    diskFreeLimit: 2 ** 52,
  }));

test.run();
