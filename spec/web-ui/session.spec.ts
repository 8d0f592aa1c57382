import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createBrowserSuite, withConsole, withTab } from './browser.ts';

const test = createBrowserSuite('a session in the console');

test('a login keeps the address, outlives a reload, offers what its tags allow, and ends', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'users/shop', { password: 'secret', tags: 'management' });
    await broker.api('PUT', 'permissions/%2F/shop', { configure: '.*', write: '.*', read: '.*' });
    await withTab(broker, 'queues', async (tab) => {
      await tab.signIn('shop', 'wrong');
      await tab.page.getByRole('alert').waitFor();
      await tab.signIn('shop', 'secret');
      await tab.waitForText('No queues yet');
      await tab.page.reload();
      await tab.waitForText('No queues yet');
      await tab.navigateTo('');
      await tab.page.getByRole('img', { name: 'Chart: Message rates' }).waitFor();
      await tab.navigateTo('queues');
      assert.is(await tab.page.getByRole('link', { name: /Users|Policies|Cluster/ }).count(), 0);

      await tab.clickButton('Sign out');
      await tab.waitForText('Sign in to Leveret');
      await tab.page.reload();
      await tab.signIn('shop', 'secret');
      await tab.waitForText('No queues yet');
      await broker.api('DELETE', 'users/shop');
      await tab.waitForText('Sign in to Leveret');
    });
  }));

test('a console reconnects by itself after a crash, and a session that was ended stays ended', () =>
  withBrokerProcess((broker) =>
    withConsole(broker, 'queues', async (tab) => {
      await broker.api('PUT', 'queues/%2F/before', { durable: true });
      await tab.waitForRows('queues', ['before']);
      await broker.kill();
      await tab.waitForText('The broker cannot be reached.');
      await broker.restart();
      await broker.api('PUT', 'queues/%2F/later', {});
      await tab.waitForRows('queues', ['before', 'later']);
      await tab.waitForText(/^Live$/);

      const [{ name, value }] = await tab.page.context().cookies();
      await tab.clickButton('Sign out');
      await tab.waitForText('Sign in to Leveret');
      await broker.crashAndRestart();
      const replay = await fetch(`${broker.httpUrl}/api/whoami`, { headers: { cookie: `${name}=${value}` } });
      assert.is(replay.status, 401);
    }),
  ));

test('a console does not call itself live while the broker is frozen', () =>
  withBrokerProcess((broker) =>
    withTab(broker, 'users', async (tab) => {
      await tab.page.clock.install();
      await tab.signIn();
      await tab.waitForRows('users', ['guest']);
      broker.signal('SIGSTOP');
      await waitUntil(async () => {
        await tab.page.clock.runFor(5000);
        return tab.page.getByText('The broker cannot be reached.').isVisible();
      });
      broker.signal('SIGCONT');
      await tab.waitForText(/^Live$/);
    }),
  ));

test.run();
