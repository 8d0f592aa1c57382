import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createBrowserSuite, withConsole } from './browser.ts';

const test = createBrowserSuite('a cluster in the console');

test('a failover shows live, and the operator moves the leader back, drains a node and rebalances', () =>
  withCluster(async (cluster) => {
    await cluster.nodes[0].api('PUT', 'queues/%2F/orders', { durable: true });
    await cluster.waitUntilHealthy();
    const { leader, others } = await cluster.getQueueRoles('orders');
    const first = cluster.getNodeName(leader);
    await withConsole(others[0], 'nodes', async (tab) => {
      const node = tab.getRows('nodes').filter({ has: tab.page.getByRole('link', { name: first }) });
      await tab.waitForRows('nodes', ['running', 'running', 'running']);
      await tab.waitForStat('Queues healthy', '1');

      await leader.kill();
      await tab.waitForRows('promotions', [new RegExp(`orders${first} → n\\dfailover`)]);
      await tab.waitForText(/^(down|unreachable)$/, node);
      await tab.waitForStat('Queues healthy', '0');
      await tab.clickLink('orders');
      await tab.clickLink('Replicas');
      await tab.waitForText(`${first} down`);

      await leader.restart();
      await tab.waitForText(`${first} in sync`);
      await tab.clickButton('Change the leader of orders');
      await tab.submitDialog('Promote', { 'New leader': first });
      await waitUntil(async () => (await cluster.describe('orders', leader)).leader === first);

      await tab.navigateTo('nodes');
      await tab.clickButton('Drain', node);
      await tab.submitDialog('Drain');
      await tab.waitForText('draining', node);
      await tab.waitForRows('promotions', [new RegExp(`${first} → n\\dhandover`), `→ ${first}handover`, 'failover']);

      for (const queue of ['a', 'b', 'c', 'd', 'e']) await leader.api('PUT', `queues/%2F/${queue}`, { durable: true });
      await tab.clickButton('Resume', node);
      await cluster.waitUntilHealthy();
      await tab.clickButton('Rebalance');
      await tab.waitForText(/This moves 0 replicas and 2 leaders/);
      await tab.submitDialog('Rebalance');
      await waitUntil(async () => (await leader.api('GET', 'cluster')).nodes.every(({ leaders }) => leaders === 2));
    });
  }));

test.run();
