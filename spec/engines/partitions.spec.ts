import type { Message } from 'amqplib';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { getHeaderValue, publishMessages } from '../support/messages.ts';

const KEYS = Array.from({ length: 24 }, (_, index) => `key${index}`);
const ROUNDS = 20;
const KINDS = { jobs: {}, events: { 'x-queue-type': 'stream' } };

test('partitions spread over the nodes, and their consumers keep order for each key through the loss of one', () =>
  withCluster(async (cluster) => {
    const [first, second, killedNode] = cluster.nodes;
    await cluster.waitUntilHealthy();
    const publisher = await first.openConfirmChannel();
    const firstSeen = new Map<string, number[]>();

    for (const [queue, args] of Object.entries(KINDS)) {
      await publisher.assertQueue(queue, { arguments: { ...args, 'x-partitions': 6 } });
      const leaders = (await second.api('GET', `queues/%2F/${queue}/partitions`)).map(({ node }) => node);
      assert.equal(leaders.sort(), ['n0', 'n0', 'n1', 'n1', 'n2', 'n2']);
      for (const node of [first, second]) {
        const channel = await node.openChannel();
        const handle = (message: Message | null) => {
          const key = `${queue} ${getHeaderValue(message!, 'x-partition-key')}`;
          firstSeen.set(key, [...new Set([...(firstSeen.get(key) ?? []), Number(message!.content)])]);
          channel.ack(message!);
        };
        await channel.prefetch(3);
        await channel.consume(queue, handle, { arguments: queue === 'events' ? { 'x-group': 'workers' } : {} });
      }
    }
    await cluster.waitUntilHealthy();

    /** A publish that was under way when its leader died is nacked, and is then sent again. */
    const sendRound = (round: number) =>
      waitUntil(async () => {
        const sends = Object.keys(KINDS).flatMap((queue) =>
          KEYS.map((key) => publishMessages(publisher, queue, [`${round}`], { headers: { 'x-partition-key': key } })),
        );
        return (await Promise.allSettled(sends)).every(({ status }) => status === 'fulfilled');
      });
    for (let round = 0; round < ROUNDS; round++) {
      if (round === ROUNDS / 2) killedNode.signal('SIGKILL');
      await sendRound(round);
    }

    await waitUntil(() => [...firstSeen.values()].flat().length === 2 * KEYS.length * ROUNDS);
    for (const [key, rounds] of firstSeen) assert.equal(rounds, [...Array(ROUNDS).keys()], key);
    await waitUntil(async () => (await first.api('GET', 'groups'))[0].lag === 0);
  }));

test.run();
