import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { declareAndPublish, createNumberedBodies, drainQueue } from './support/messages.ts';
import { pinReplicas } from './support/placement.ts';

test('a node starts although an assignment was deleted from etcd, and a promotion recovers the messages', () =>
  withCluster(
    async (cluster) => {
      const [etcd] = cluster.etcd;
      const [first, second] = cluster.nodes;
      await pinReplicas(cluster, 'orders', ['n1']);
      await declareAndPublish(first, 'orders', createNumberedBodies(10));
      const definitionKey = btoa('/leveret/definition/queue/["/","orders"]');
      const { id } = JSON.parse(atob((await etcd.call('kv/range', { key: definitionKey })).kvs[0].value));
      await declareAndPublish(first, 'unaffected', ['a']);
      await etcd.call('kv/deleterange', { key: btoa(`/leveret/assignment/${id}`) });

      await first.crashAndRestart();
      assert.match(first.output, "etcd has lost the queue's assignment");
      await waitUntil(async () => (await cluster.describe('orders', second)).state === 'down');
      await second.api('POST', 'cluster/queues/%2F/orders/promote', { node: 'n1', accept_loss: true });
      await cluster.waitUntilHealthy();
      assert.equal(await drainQueue(first, 'orders'), createNumberedBodies(10));
      assert.equal(await drainQueue(first, 'unaffected'), ['a']);
    },
    { size: 2 },
  ));

test.run();
