import type { ConsumeMessage } from 'amqplib';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { SEED } from '../support/random.ts';
import { MAX_PART_MESSAGE_COUNT, SimulatedCluster } from './simulation/full/cluster.ts';
import { simulateCluster, transferRandomQueues } from './simulation/full/scenario.ts';
import { openTransaction, TRANSACTION_QUEUES, Workloads } from './simulation/full/workloads.ts';

/** `CLUSTER_SEEDS=100 npm run spec -- simulation-full` runs more seeds. */
const SEED_COUNT = Number(process.env.CLUSTER_SEEDS ?? 3);
const COORDINATOR_QUEUE = 'amq.prepared';

/** Starts a cluster with the queue `orders`, led by n1, and a confirm channel on n0. */
async function startWithQueue(size = 3) {
  const cluster = await SimulatedCluster.start(SEED, size);
  const connection = await cluster.waitFor('the client connects', cluster.connect('n0'));
  const channel = await cluster.waitFor('the channel opens', connection.createConfirmChannel());
  await cluster.waitFor('the queue is declared', channel.assertQueue('orders'));
  await cluster.transferLeadership('orders', 'n1');
  const publish = (body: Buffer = Buffer.from('order')) =>
    new Promise<boolean>((resolve) => channel.sendToQueue('orders', body, {}, (error) => resolve(!error)));
  const getMessageCount = () => cluster.getQueue('n1', 'orders').getStats().ready;
  return { cluster, connection, channel, publish, getMessageCount };
}

for (let seed = SEED; seed < SEED + SEED_COUNT; seed++) {
  test(`publishes, transactions and transfers keep their guarantees under the faults of seed ${seed}`, async () => {
    const result = await simulateCluster(seed);
    assert.ok(result.confirmedCount > 100 && result.committedCount > 10, JSON.stringify(result));
    if (seed === SEED) assert.equal(await simulateCluster(seed), result);
  });
}

test('with one link partitioned, publishes, consumers, transactions and transfers continue on every node', async () => {
  const cluster = await SimulatedCluster.start(SEED);
  const workloads = new Workloads(cluster);
  await workloads.start();
  for (const queue of [COORDINATOR_QUEUE, 'expiring', 'amq.delayed.delay'])
    await cluster.transferLeadership(queue, 'n0');
  for (const queue of ['transaction.a', 'expired', 'delayed', 'live']) await cluster.transferLeadership(queue, 'n1');
  const getEpochs = () => cluster.getQueues('n2').map(({ assignment }) => assignment.epoch);
  const epochs = getEpochs();
  cluster.network.partitionLink('n0', 'n1');
  await cluster.runFor(6000);
  await workloads.verify();
  assert.equal(getEpochs(), epochs);
});

test('leadership transfers under load nack no publish and repeat no commit', async () => {
  const cluster = await SimulatedCluster.start(SEED);
  const workloads = new Workloads(cluster);
  await workloads.start();
  for (let step = 0; step < 30; step++) {
    await cluster.runFor(cluster.clock.random.integer(1, 400));
    transferRandomQueues(cluster);
  }
  await cluster.runFor(3000);
  await workloads.verify();
  const bodies = TRANSACTION_QUEUES.flatMap((queue) => workloads.received.get(queue)!);
  assert.equal([workloads.nackCount, bodies.length], [0, new Set(bodies).size]);
});

test('an exclusive consumer moves to the relay while the leader still has its old session', async () => {
  const { cluster, channel, publish } = await startWithQueue();
  const deliveries: (ConsumeMessage | null)[] = [];
  await cluster.waitFor(
    'the consumer starts',
    channel.consume('orders', (message) => deliveries.push(message), { exclusive: true }),
  );
  // n0 sees the link end at once, and n1 only after the heartbeat timeout.
  cluster.network.partitions.add('n0 n1');
  cluster.network.resetConnections(cluster.nodes.get('n1')!.process, 'n0');
  await cluster.runFor(100);
  void publish();
  await cluster.waitUntil('the consumer gets a delivery or a cancel', () => deliveries.length > 0);
  assert.ok(deliveries[0]);
});

test('a session leaves its relay without a nack when the link returns', async () => {
  const { cluster, publish, getMessageCount } = await startWithQueue();
  cluster.network.partitionLink('n0', 'n1');
  await cluster.runFor(4000);
  const confirms: Promise<boolean>[] = [];
  for (let step = 0; step < 400; step++) {
    if (step === 50) cluster.network.partitions.clear();
    if (step === 350) cluster.killNode('n2');
    confirms.push(publish());
    await cluster.runFor(10);
  }
  assert.ok((await cluster.waitFor('all publishes have a response', Promise.all(confirms))).every(Boolean));
  assert.is(getMessageCount(), confirms.length);
});

test('after a kill of the leader, confirms resume without waiting for a timeout', async () => {
  const { cluster, publish } = await startWithQueue();
  cluster.network.getLatency = () => 1;
  await cluster.runFor(500);
  cluster.killNode('n1');
  await cluster.runFor(5);
  assert.ok(await cluster.waitFor('a publish is confirmed', publish(), 80));
});

test('a follower that has stalled does not treat the closed links as a failure of its leader', async () => {
  const { cluster } = await startWithQueue(2);
  const { epoch } = cluster.getQueue('n0', 'orders').assignment;
  // The leader cannot remove the follower from the in-sync set meanwhile, and its lease outlasts the partition.
  cluster.network.partitionLink('n1', 'etcd');
  cluster.nodes.get('n0')!.process.freeze(2700);
  await cluster.runFor(3200);
  cluster.network.partitions.clear();
  await cluster.runFor(3000);
  assert.is(cluster.getQueue('n0', 'orders').assignment.epoch, epoch);
});

/** Begins a commit of ten parts to `orders` from n0. Its coordinator is n2. */
async function startLargeCommit() {
  const fixture = await startWithQueue();
  const { cluster, connection } = fixture;
  await cluster.transferLeadership(COORDINATOR_QUEUE, 'n2');
  const { channel, commit } = await cluster.waitFor('the transaction begins', openTransaction(connection));
  const messageCount = 10 * MAX_PART_MESSAGE_COUNT;
  for (let index = 0; index < messageCount; index++) channel.sendToQueue('orders', Buffer.from(`order ${index}`));
  const committed = commit().then(
    () => true,
    () => false,
  );
  const getPartCount = (node: string) =>
    cluster.getQueue(node, COORDINATOR_QUEUE).replicaController!.replica.store.logs.get('commit-parts')?.count ?? 0;
  return { ...fixture, messageCount, committed, getPartCount };
}

test('a large commit is applied in parts, and the next coordinator applies the rest', async () => {
  const { cluster, messageCount, getMessageCount } = await startLargeCommit();
  await cluster.waitUntil('a part is applied', () => getMessageCount() > 0);
  assert.ok(getMessageCount() < messageCount / 2);
  for (const node of ['n0', 'n2']) cluster.killNode(node);
  cluster.startNode('n0');
  await cluster.waitUntil('all parts are applied', () => getMessageCount() >= messageCount);
});

test('the messages of a commit that a failure repeats are marked redelivered', async () => {
  const { cluster, channel, messageCount, committed } = await startLargeCommit();
  const deliveries: ConsumeMessage[] = [];
  void channel.consume('orders', (message) => deliveries.push(message!), { noAck: true });
  await cluster.waitUntil('a part is delivered', () => deliveries.length > 0);
  cluster.killNode('n2');
  assert.ok(await cluster.waitFor('the commit has a response', committed));
  await cluster.runFor(1000);
  const unmarked = deliveries.filter(({ fields }) => !fields.redelivered).map(({ content }) => content.toString());
  assert.ok(deliveries.length > messageCount);
  assert.is(new Set(unmarked).size, unmarked.length);
});

test('a large commit is not repeated by a leadership transfer of its coordinator, however long it takes', async () => {
  const { cluster, messageCount, committed, getMessageCount } = await startLargeCommit();
  await cluster.waitUntil('a part is applied', () => getMessageCount() > 0);
  cluster.network.getLatency = () => 80;
  await cluster.transferLeadership(COORDINATOR_QUEUE, 'n1');
  assert.ok(await cluster.waitFor('the commit has a response', committed));
  assert.is(getMessageCount(), messageCount);
});

for (const killedNodes of [['n0'], ['n0', 'n2']]) {
  test(`the staged parts of a large commit are discarded after a kill of ${killedNodes.join(' and ')}`, async () => {
    const { cluster, getMessageCount, getPartCount } = await startLargeCommit();
    await cluster.waitUntil('parts are staged', () => getPartCount('n1') >= 2);
    for (const node of killedNodes) cluster.killNode(node);
    cluster.startNode('n0');
    await cluster.waitUntil('the parts are discarded', () => getPartCount('n1') === 0);
    assert.is(getMessageCount(), 0);
  });
}

test("a remote consumer counts against the leader's delivery quota and its own node's window quota", async () => {
  const { cluster, channel, publish } = await startWithQueue();
  const [consumerMemory, leaderMemory] = cluster.nodes.values().map(({ running }) => running!.broker.memory);
  const windowCapacityBytes = 200 << 10;
  leaderMemory.deliveries.setCapacity(40);
  consumerMemory.remoteWindows.setCapacity(windowCapacityBytes);
  await cluster.waitFor(
    'all are confirmed',
    Promise.all(Array.from({ length: 60 }, () => publish(Buffer.alloc(16 << 10)))),
  );
  let deliveryCount = 0;
  await cluster.waitFor(
    'the consumer starts',
    channel.consume('orders', () => deliveryCount++),
  );
  await cluster.runFor(2000);
  assert.is(deliveryCount, 40);
  assert.ok(consumerMemory.remoteWindows.used > 0 && consumerMemory.remoteWindows.used <= windowCapacityBytes);
  channel.ackAll();
  await cluster.waitUntil('the rest is delivered', () => deliveryCount === 60);
  await cluster.waitFor('the channel closes', channel.close());
  await cluster.waitUntil(
    'both quotas are returned',
    () => leaderMemory.deliveries.used + consumerMemory.remoteWindows.used === 0,
  );
});

test.run();
