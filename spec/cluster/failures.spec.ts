import { rmSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { publishMessages } from '../support/messages.ts';
import { runWithLoad } from './support/load.ts';
import { drainQueue } from './support/messages.ts';
import { pinReplicas, transferLeadership } from './support/placement.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

test('a killed leader is replaced, and clients elsewhere keep their channels', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      await cluster.node('n0').kill();
      await load.waitForProgress();
      const { promotions } = await cluster.node('n1').api('GET', 'cluster');
      assert.ok(promotions.some(({ queue, from, cause }) => queue === 'kept' && from === 'n0' && cause === 'failover'));
      await cluster.node('n0').restart();
      assert.is(load.reconnections, 0);
    }),
  ));

test('a killed follower causes no nack, and can lead after it catches up', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      await cluster.node('n1').kill();
      await load.waitForProgress();
      await cluster.node('n1').restart();
      await cluster.waitUntilHealthy();
      await cluster.node('n0').api('POST', 'cluster/queues/%2F/kept/promote', { node: 'n1' });
      await load.waitForProgress();
      assert.equal([load.nacked, load.reconnections], [0, 0]);
    }),
  ));

test('two leaders killed in a row leave every message on the third node', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n0' }, async (load) => {
      await cluster.node('n0').kill();
      await load.waitForProgress();
      const { leader } = await cluster.getQueueRoles('kept');
      await leader.kill();
      await cluster.node('n0').restart();
      await load.waitForProgress();
      await leader.restart();
    }),
  ));

test('all nodes and etcd killed at once lose nothing', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n1' }, async () => {
      const all = [...cluster.etcd, ...cluster.nodes];
      await Promise.all(all.map((server) => server.kill()));
      await Promise.all(all.map((server) => server.restart()));
    }),
  ));

test('a leader that returns first, with a wiped disk, does not lead', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n1' }, async (load) => {
      const [wiped, ...others] = cluster.nodes;
      await Promise.all(cluster.nodes.map((node) => node.kill()));
      rmSync(wiped.dataDir, { recursive: true });
      await wiped.restart();
      assert.is((await cluster.describe('kept')).state, 'down');
      await Promise.all(others.map((node) => node.restart()));
      await load.waitForProgress();
      await cluster.waitUntilHealthy();
      await wiped.api('POST', 'cluster/queues/%2F/kept/promote', { node: 'n0' });
    }),
  ));

test('a rolling restart transfers the leadership of every queue, and loses nothing', () =>
  withCluster((cluster) =>
    runWithLoad(cluster, { leader: 'n0', clients: 'n2' }, async (load) => {
      for (const node of cluster.nodes) {
        assert.equal([load.nacked, load.reconnections], [0, 0]);
        assert.is((await node.kill('SIGTERM')).code, 0);
        // The other nodes' watches may report the change only after the node has exited.
        const { promotions } = await waitUntil(async () => {
          const status = await cluster.running[0].api('GET', 'cluster');
          return status.queue_totals.down === 0 && status;
        });
        assert.equal(
          promotions.filter(({ cause }) => cause !== 'handover'),
          [],
        );
        await load.waitForProgress();
        await node.restart();
        await cluster.waitUntilHealthy();
      }
    }),
  ));

test('publishes that are in flight when a leader stops reach the next leader', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [leader, successor, remote] = cluster.nodes;
    const queues = ['used before', 'not used yet'];
    const channel = await remote.openConfirmChannel();
    for (const queue of queues) await pinReplicas(cluster, queue, ['n0', 'n1']).then(() => channel.assertQueue(queue));
    await transferLeadership(cluster, 'n0', queues);
    await publishMessages(channel, queues[0], ['early']);

    clusterProxy.delay('n2', 'n0');
    const confirmed = Promise.all(queues.map((queue) => publishMessages(channel, queue, ['late'])));
    // The qos-ok shows that the node has read both publishes.
    await channel.prefetch(1);
    await Promise.all([confirmed, leader.kill('SIGTERM')]);
    assert.equal(await Promise.all(queues.map((queue) => drainQueue(successor, queue))), [['early', 'late'], ['late']]);
  }));

test.run();
