import * as assert from 'uvu/assert';
import { planLeaderMoves, planReplicaMoves } from '../../lib/cluster/placement/rebalance-plan.ts';
import type { ClusterQueueInfo } from '../../lib/cluster/admin/status-types.ts';
import { type Cluster, withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createSeededRandom } from '../support/random.ts';
import { declareAndPublish, createNumberedBodies, drainQueue } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';
import { pinReplicas } from './support/placement.ts';
import { ClusterProxy } from './support/cluster-proxy.ts';

const test = createConcurrentTest(2);

const runClusterCommand = (cluster: Cluster, ...args: string[]) =>
  runLeveret(['cluster', ...args, '--url', cluster.running[0].httpUrl]);

const getReplicas = ({ leader, mirrors }: ClusterQueueInfo) => [leader, ...mirrors.map(({ node }) => node)].toSorted();
const getSpread = (counts: number[]) => Math.max(...counts) - Math.min(...counts);

function waitForReplicas(cluster: Cluster, queue: string, isExpected: (replicas: string[]) => boolean) {
  return waitUntil(async () => {
    const info = await cluster.describe(queue);
    return info.mirrors.every(({ state }) => state === 'in-sync') && isExpected(getReplicas(info)) && info;
  });
}

test('a plan balances replicas and leaders, and keeps the replica count and the zones of each queue', async () => {
  const random = createSeededRandom();
  for (let round = 0; round < 200; round++) {
    const nodes = createNumberedBodies(random.integer(4, 8), 'node');
    const hasZones = round % 2 === 1;
    const zones = new Map(nodes.map((node, index) => [node, hasZones ? `zone ${index % 3}` : undefined]));
    const replicas = nodes.slice(0, random.integer(1, 3));
    const queues = createNumberedBodies(random.integer(1, 60)).map((id) => ({
      id,
      leader: random.pick(replicas),
      replicas,
      isPinned: false,
    }));
    const targets = await planReplicaMoves(queues, zones);
    const moved = queues.map((queue) => ({ ...queue, replicas: targets.get(queue.id) ?? replicas }));
    const leaders = await planLeaderMoves(moved, zones);
    for (const queue of moved) {
      assert.is(new Set(queue.replicas.map((node) => zones.get(node) ?? node)).size, replicas.length);
      assert.ok(queue.replicas.includes(leaders.get(queue.id) ?? queue.leader));
    }
    if (hasZones) continue;
    assert.ok(getSpread(nodes.map((node) => moved.filter((queue) => queue.replicas.includes(node)).length)) <= 1);
    const leaderSpread = getSpread(
      nodes.map((node) => moved.filter(({ id, leader }) => (leaders.get(id) ?? leader) === node).length),
    );
    assert.ok(leaderSpread <= 1, `round ${round}: leader counts differ by ${leaderSpread}`);
  }
});

test('replicas follow zones and target-group-size, and stay when a policy names an unknown node', () =>
  withCluster(
    async (cluster) => {
      const [first] = cluster.nodes;
      const setPolicy = (pattern: string, definition: object) =>
        first.api('PUT', `policies/%2F/${pattern}`, { pattern, definition });
      await setPolicy('pair', { 'ha-mode': 'exactly', 'ha-params': 2 });
      for (const queue of createNumberedBodies(6, 'pair')) {
        await declareAndPublish(first, queue, []);
        assert.match(getReplicas(await cluster.describe(queue)).join(), /^n[01],n2$/);
      }

      for (const type of ['quorum', 'stream']) {
        await declareAndPublish(first, `pair-${type}`, ['a'], { arguments: { 'x-queue-type': type } });
        assert.is(getReplicas(await cluster.describe(`pair-${type}`)).length, 3);
        await setPolicy(`-${type}`, { 'target-group-size': 2 });
        const info = await waitForReplicas(cluster, `pair-${type}`, ({ length }) => length === 2);
        assert.is(info.min_in_sync, 2);
      }

      await declareAndPublish(first, 'orders', ['a']);
      for (const policyNodes of [
        ['no', 'nl'],
        ['n0', 'nl'],
      ]) {
        await pinReplicas(cluster, 'orders', policyNodes);
        await declareAndPublish(first, 'orders', ['b']);
        const info = await cluster.describe('orders');
        const unknownNodes = policyNodes.filter((node) => node !== 'n0');
        assert.equal([info.state, info.unknown_nodes, getReplicas(info).length], ['degraded', unknownNodes, 3]);
      }
      const status = await runClusterCommand(cluster, 'status');
      assert.match(status.stdout, /n2 .* west/);
      assert.match(status.stderr, "names 'nl', which is not a member");
      assert.match(cluster.node((await cluster.describe('orders')).leader).output, '"unknownNodes":["nl"]');
      assert.is(getReplicas(await cluster.describe('orders')).length, 3);
      await pinReplicas(cluster, 'orders', ['n0', 'n1']);
      assert.is((await waitForReplicas(cluster, 'orders', (nodes) => nodes.join() === 'n0,n1')).state, 'healthy');
    },
    { getNodeOptions: (name) => ({ zone: name === 'n2' ? 'west' : 'east' }) },
  ));

test('rebalance gives a fourth node its share, and no queue drops below its replica count', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [first] = cluster.nodes;
    const queues = createNumberedBodies(12, 'queue');
    const getLayouts = async () =>
      (await first.api('GET', 'cluster/queues')).map((info) => [info.leader, getReplicas(info)]);
    for (const queue of queues) await declareAndPublish(first, queue, createNumberedBodies(20));
    await cluster.add('n3', await clusterProxy.addNode('n3'));
    await cluster.waitUntilHealthy();
    const initialLayouts = await getLayouts();
    assert.match(
      (await runClusterCommand(cluster, 'rebalance', '--dry-run')).stdout,
      /queue \d+ .* n0, n1, n2 -> n\d, n\d, n3/,
    );
    assert.equal(await getLayouts(), initialLayouts);

    // While n3 receives nothing, `concurrency` moves start and none can remove a replica.
    const releaseFunctions = ['n0', 'n1', 'n2'].map((node) => clusterProxy.delay(node, 'n3'));
    const stalledStart = first.api('POST', 'cluster/rebalance', { concurrency: 2, wait: false });
    const countMoving = async () => (await first.api('GET', 'cluster')).nodes[3].mirrors;
    await waitUntil(async () => (await countMoving()) === 2);
    const { rebalance, nodes } = await cluster.node('n1').api('GET', 'cluster');
    assert.equal([rebalance.state, rebalance.replicas_moved, rebalance.replicas_planned], ['running', 0, 9]);
    assert.equal(
      nodes.map(({ leaders, mirrors }) => leaders + mirrors),
      [12, 12, 12, 2],
    );
    assert.match(
      (await expectRejection(cluster.node('n1').api('POST', 'cluster/rebalance'))).message,
      'is running a rebalance',
    );
    const cancellation = cluster.node('n1').api('DELETE', 'cluster/rebalance');
    await waitUntil(async () => (await countMoving()) === 0);
    for (const release of releaseFunctions) release();
    await Promise.all([stalledStart, cancellation]);
    assert.equal(await getLayouts(), initialLayouts);

    const result = await runClusterCommand(cluster, 'rebalance');
    assert.equal([result.code, /Queues whose replicas moved: 9/.test(result.stdout)], [0, true], result.stderr);
    await cluster.waitUntilHealthy();
    const balanced = (await first.api('GET', 'cluster')).nodes.map(({ leaders, mirrors }) => `${leaders}+${mirrors}`);
    assert.equal(balanced, ['3+6', '3+6', '3+6', '3+6']);
    assert.equal(await first.api('POST', 'cluster/rebalance?dry_run=true'), { moves: [] });
    for (const queue of queues) assert.equal(await drainQueue(cluster.node('n3'), queue), createNumberedBodies(20));
  }));

test('a rebalance fails and withdraws its moves if their target lacks disk space or a link to the leader', () =>
  ClusterProxy.withCluster(async (cluster, clusterProxy) => {
    const [coordinator] = cluster.nodes;
    const queues = createNumberedBodies(6, 'queue');
    const setPolicy = (definition: object) =>
      coordinator.api('PUT', 'policies/%2F/single', { pattern: '^queue', definition });
    await setPolicy({ 'ha-mode': 'nodes', 'ha-params': ['n1'] });
    for (const queue of queues) await declareAndPublish(coordinator, queue, ['a']);
    await setPolicy({ 'ha-mode': 'exactly', 'ha-params': 1 });
    const getStatus = () => coordinator.api('GET', 'cluster');
    async function assertRebalanceFails(expectedError: string) {
      await coordinator.api('POST', 'cluster/rebalance', { wait: false });
      await waitUntil(async () => (await getStatus()).rebalance.state !== 'running');
      assert.match((await getStatus()).rebalance.error, expectedError);
      // Internal queues keep their replicas on n2, and are listed while the partition degrades them.
      await waitUntil(async () => {
        const listed = await coordinator.api('GET', 'cluster/queues');
        return queues.every((queue) => listed.find(({ name }) => name === queue).mirrors.length === 0);
      });
    }

    const target = await cluster.add('n2', { ...(await clusterProxy.addNode('n2')), diskFreeLimit: 2 ** 50 });
    await cluster.waitUntilHealthy();
    await assertRebalanceFails("node 'n2' has a disk alarm");
    await target.kill('SIGTERM');
    await target.restart({ diskFreeLimit: undefined });
    await cluster.waitUntilHealthy();
    clusterProxy.partition('n1', 'n2');
    await assertRebalanceFails("node 'n2' has no link to the queue's leader 'n1'");
    for (const queue of queues) assert.equal(await drainQueue(coordinator, queue), ['a']);
  }, 2));

test.run();
