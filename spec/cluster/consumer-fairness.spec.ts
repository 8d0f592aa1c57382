import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { transferLeadership } from './support/placement.ts';

test('a consumer on another node keeps its priority while the deliveries of others fill the link', () =>
  withCluster(
    async (cluster) => {
      const [local, remote] = cluster.nodes;
      const channel = await local.openConfirmChannel();
      for (const queue of ['bulk', 'work']) await channel.assertQueue(queue, { durable: false });
      await transferLeadership(cluster, 'n0', ['bulk', 'work']);
      for (const queue of ['bulk', 'work']) await channel.bindQueue(queue, 'amq.fanout', '');
      const served: string[] = [];
      await (await remote.openChannel()).consume('bulk', () => {}, { noAck: true });
      await (await remote.openChannel()).consume('work', () => served.push('preferred'), { priority: 1 });
      await channel.consume('work', () => served.push('spare'));

      // One message reaches both queues in one iteration, so the link is full when the second queue dispatches it.
      for (let round = 1; round <= 3; round++) {
        channel.publish('amq.fanout', '', Buffer.alloc(3 << 20));
        await waitUntil(() => served.length === round);
        // The response arrives only after the leader has received the consumer's new credit.
        await (await remote.openChannel()).checkQueue('work');
      }
      assert.equal(served, ['preferred', 'preferred', 'preferred']);
    },
    { size: 2 },
  ));

test.run();
