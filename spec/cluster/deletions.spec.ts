import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { EtcdProxy } from './support/etcd-proxy.ts';
import { declareAndPublish, createNumberedBodies, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(4);

test('a queue whose only consumer is behind a network partition counts as in use until that node exits', () =>
  ClusterProxy.withCluster(async ({ nodes: [local, remote] }, clusterProxy) => {
    const [owner, consumer] = [await local.openChannel(), await remote.openChannel()];
    const queues = { passing: { autoDelete: true }, expiring: {}, plain: {} };
    const received: string[] = [];
    for (const [queue, options] of Object.entries(queues)) {
      await owner.assertQueue(queue, { durable: false, ...options });
      await consumer.consume(queue, (message) => received.push(message ? queue : 'cancelled'), { noAck: true });
    }
    await local.api('PUT', 'policies/%2F/brief', { pattern: 'expiring', definition: { expires: 1 } });

    clusterProxy.partition('n0', 'n1');
    await waitUntil(async () => (await owner.checkQueue('plain')).consumerCount === 0);
    for (const conditions of [{ ifUnused: true }, { ifEmpty: true }]) {
      assert.match(
        (await expectRejection((await local.openChannel()).deleteQueue('plain', conditions))).message,
        'in use',
      );
    }
    clusterProxy.heal();
    for (const queue of Object.keys(queues)) owner.sendToQueue(queue, Buffer.from('a'));
    await waitUntil(() => received.length === 3);
    assert.equal(received.toSorted(), ['expiring', 'passing', 'plain']);

    await remote.kill();
    await waitUntil(async () => (await local.api('GET', 'queues')).length === 1);
  }, 2));

test('a conditional deletion that is slow to reach etcd keeps a queue that has gained a message or a consumer', () =>
  withCluster(
    async (cluster) => {
      const [local] = cluster.nodes;
      await declareAndPublish(local, 'filling', []);
      await declareAndPublish(local, 'wanted', []);
      const etcdProxies = [await EtcdProxy.start(cluster.etcd[0]), await EtcdProxy.start(cluster.etcd[0])];
      const deleters = await Promise.all(
        etcdProxies.map(({ url }, index) => cluster.add(`n${index + 1}`, { etcd: [url] })),
      );
      await cluster.waitUntilHealthy();
      const channel = await local.openChannel();
      const races = [
        { queue: 'filling', only: { ifEmpty: true }, use: () => declareAndPublish(local, 'filling', ['kept']) },
        { queue: 'wanted', only: { ifUnused: true }, use: () => channel.consume('wanted', () => {}) },
      ];
      await Promise.all(
        races.map(async ({ queue, only: conditions, use }, index) => {
          let isInFlight = false;
          etcdProxies[index].dropRequestIf = (request) =>
            request.includes('request_delete_range') && (isInFlight = true);
          const rejection = expectRejection((await deleters[index].openChannel()).deleteQueue(queue, conditions));
          await waitUntil(() => isInFlight);
          await use();
          etcdProxies[index].heal();
          await rejection;
        }),
      );
      assert.equal(await drainQueue(local, 'filling'), ['kept']);
      assert.is((await channel.checkQueue('wanted')).consumerCount, 1);
    },
    { size: 1 },
  ));

test('a message that races an if-empty deletion prevents it, is returned, or is nacked', () =>
  withCluster(async ({ nodes }) => {
    const publishers = await Promise.all(nodes.map((node) => node.openConfirmChannel()));
    const deleters = await Promise.all(nodes.map((node) => node.connect()));
    const returned = new Set<string>();
    for (const channel of publishers) channel.on('return', ({ fields }) => returned.add(fields.routingKey));
    const lost: string[] = [];
    const racingRoundCount = 60;
    for (let round = 0; round < racingRoundCount + 12; round++) {
      const queue = `queue ${round}`;
      const [publisher, deleter] = [publishers[round % 3], await deleters[(round >> 2) % 3].createChannel()];
      await deleter.assertQueue(queue);
      const deletion = deleter.deleteQueue(queue, { ifEmpty: true }).catch(() => undefined);
      // The publish may win every race, so in the last rounds it follows the deletion, for each pair of nodes.
      if (round < racingRoundCount) await sleep(round % 5);
      else assert.ok(await deletion, `the deletion of the empty '${queue}' failed`);
      const nack = await new Promise((done) =>
        publisher.sendToQueue(queue, Buffer.from('a'), { mandatory: true }, done),
      );
      if ((await deletion) && !nack && !returned.has(queue)) lost.push(queue);
    }
    assert.equal(lost, []);
  }));

test('publishes in flight during an unconditional deletion are confirmed', () =>
  withCluster(
    async ({ nodes }) => {
      const [deleter, publisher] = await Promise.all(nodes.map((node) => node.openConfirmChannel()));
      for (const queue of createNumberedBodies(20, 'queue')) {
        await deleter.assertQueue(queue, { durable: false });
        let isDeleted = false;
        void deleter.deleteQueue(queue).then(() => (isDeleted = true));
        for (; !isDeleted; await nextTurn()) publisher.sendToQueue(queue, Buffer.from('a'));
        await publisher.waitForConfirms();
      }
    },
    { size: 2 },
  ));

test.run();
