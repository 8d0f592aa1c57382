import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Replica } from '../../lib/cluster/replication/replica.ts';
import { SEED } from '../support/random.ts';
import { listEntries } from './simulation/clients.ts';
import { simulate } from './simulation/scenario.ts';
import { ReplicationCluster } from './simulation/replication-cluster.ts';

/** `SEEDS=10000 npm run spec -- simulation` runs more seeds. */
const SEED_COUNT = Number(process.env.SEEDS ?? 400);

function simulateAll() {
  const runs = Array.from({ length: SEED_COUNT }, (_, index) => simulate(SEED + index));
  const sumStat = (statName: string) => runs.reduce((sum, run) => sum + run[statName], 0);
  return { confirmed: sumStat('confirmed'), epochs: sumStat('epochs') };
}

/** Returns whether a seed loses a confirmed message. A disabled rule also causes other violations, which are skipped. */
function findMessageLoss() {
  return Array.from({ length: SEED_COUNT }, (_, index) => SEED + index).some((seed) => {
    try {
      simulate(seed);
      return false;
    } catch (error) {
      return (error as Error).message.includes('lacks confirmed message');
    }
  });
}

/** Returns the message's number. */
function publishOnNode(cluster: ReplicationCluster, node: string) {
  const leader = cluster.processes.get(node)!;
  let message = 0;
  leader.runTask(() => (message = cluster.clients.publish(leader.replica.leaderState!, 'p0')));
  return message;
}

/** Checks `isDone` after every event. */
function runUntil({ clock }: ReplicationCluster, isDone: () => unknown) {
  const deadline = clock.now + 60_000;
  while (!isDone()) assert.ok(clock.runNextEvent(deadline), `timeout: expected ${String(isDone)}`);
}

function runWithoutRule(method: string, runTest: () => void) {
  const original = Replica.prototype[method];
  assert.type(original, 'function');
  Replica.prototype[method] = () => true;
  try {
    runTest();
  } finally {
    Replica.prototype[method] = original;
  }
}

test('no confirmed message is lost, and the queue recovers, under any fault', () => {
  const { confirmed, epochs } = simulateAll();
  assert.ok(confirmed > 50 * SEED_COUNT && epochs > 4 * SEED_COUNT, `only ${confirmed} confirms and ${epochs} epochs`);
});

test('a leader that leads twice in one epoch still reaches its followers', () => {
  const cluster = createClusterWithMessage();
  const { clock, partitions } = cluster;
  const leader = cluster.processes.get('a')!;
  // c leaves the in-sync set, and its session gets a higher number than a first one has.
  cluster.exhaustedDisks.add('c');
  publishOnNode(cluster, 'a');
  clock.runFor(10_000);
  leader.runTask(() => (leader.replica.handleLinkClose('c'), leader.replica.reconcile()));
  clock.runFor(2000);
  // The corrupt leader steps down for b, cannot record that, and resumes when b returns with an empty disk.
  partitions.add('b etcd').add('a etcd');
  leader.runTask(() => leader.replica.recordCorruption());
  assert.not(leader.replica.leaderState);
  cluster.restart('b', true);
  clock.runFor(10_000);
  assert.is(leader.replica.assignment.epoch, 1);
  assert.is(leader.replica.leaderState!.getSession('c')!.replicaId, 'c/c0');
});

/** b is down and still in sync, and `messageCount` unconfirmed messages wait for it. */
function createClusterWithBacklog(messageCount: number) {
  const cluster = new ReplicationCluster(SEED);
  const leader = cluster.processes.get('a')!;
  cluster.minInSync = 3;
  leader.runTask(leader.replica.reconcile);
  cluster.clock.runFor(5000);
  cluster.crash('b');
  for (let count = 0; count < messageCount; count++) {
    publishOnNode(cluster, 'a');
    cluster.clock.runFor(50);
  }
  return cluster;
}

test('an attribute does not reach a follower before the records that were written with it', () => {
  const cluster = createClusterWithBacklog(50);
  const { processes } = cluster;
  const leader = processes.get('a')!;
  // The backlog spans many rounds, and the attribute is written with its last record.
  leader.runTask(() => {
    cluster.clients.publish(leader.replica.leaderState!, 'p0');
    leader.replica.store.getOrCreateLog('group').setAttribute(-1, 1, true);
  });
  cluster.restart('b');
  const { store } = processes.get('b')!.replica;
  runUntil(cluster, () => store.logs.get('group')?.attributes?.has(-1));
  assert.is(listEntries(store).length, listEntries(leader.replica.store).length);
});

test('a required follower applies its backlog in small rounds', () => {
  const cluster = createClusterWithBacklog(200);
  const { clock, clients, processes } = cluster;
  assert.is(clients.confirmedCount, 0);
  cluster.restart('b');
  const follower = processes.get('b')!;
  const appendCounts: number[] = [];
  const receive = follower.replica.receive.bind(follower.replica);
  follower.replica.receive = (...message) => {
    const before = listEntries(follower.replica.store).length;
    receive(...message);
    appendCounts.push(listEntries(follower.replica.store).length - before);
  };
  clock.runFor(20_000);
  assert.is(clients.confirmedCount, 200);
  assert.ok(Math.max(...appendCounts) <= 5, appendCounts.join());
});

test('a leadership transfer to a lagging follower marks every delivered message redelivered', () => {
  const cluster = createClusterWithMessage();
  const successor = cluster.processes.get('b')!.replica;
  // Only b gets the second message, which a may have delivered. Neither can change the assignment.
  cluster.partitions.add('a etcd').add('b etcd');
  cluster.crash('c');
  publishOnNode(cluster, 'a');
  runUntil(cluster, () => listEntries(successor.store).length === 2);
  cluster.crash('a');
  cluster.restart('c');
  const interim = cluster.processes.get('c')!;
  runUntil(cluster, () => interim.replica.leaderState);
  // c knows only of one delivery, and transfers leadership before b has truncated its log.
  interim.links.get('b')!.isOutboundUp = false;
  interim.runTask(() => interim.replica.transferLeadership('b'));
  runUntil(cluster, () => successor.leaderState);
  assert.equal([listEntries(successor.store).length, successor.store.getOrCreateLog('p0').deliveredWatermark], [2, 2]);
});

/** Only a and b are in sync. The other replicas have no disk space, so they never catch up. */
function createClusterWithLaggingReplicas(laggingNodes: string[]) {
  const cluster = createClusterWithMessage();
  const leader = cluster.processes.get('a')!;
  for (const node of laggingNodes) cluster.exhaustedDisks.add(node);
  cluster.replicaNodes = ['a', 'b', ...laggingNodes];
  cluster.minInSync = 2;
  leader.runTask(leader.replica.reconcile);
  publishOnNode(cluster, 'a');
  runUntil(cluster, () => cluster.etcd.assignment.inSync.length === 2);
  cluster.clock.runFor(2000);
  return cluster;
}

function cutLinks(cluster: ReplicationCluster, nodes: string[], otherNodes: string[]) {
  for (const node of nodes)
    for (const other of otherNodes) cluster.partitions.add(`${node} ${other}`).add(`${other} ${node}`);
}

test('a follower does not depose a leader that a replica which is catching up still reaches', () => {
  const cluster = createClusterWithLaggingReplicas(['c']);
  cutLinks(cluster, ['a'], ['b']);
  cluster.clock.runFor(60_000);
  assert.is(cluster.etcd.assignment.epoch, 1);
  cluster.exhaustedDisks.clear();
  const message = publishOnNode(cluster, 'a');
  runUntil(cluster, () => cluster.clients.requiredMessages.has(message));
});

test('two in-sync replicas that cannot see whether the other makes progress back off', () => {
  const cluster = createClusterWithLaggingReplicas(['c', 'd']);
  cutLinks(cluster, ['a', 'c'], ['b', 'd']);
  cluster.clock.runFor(120_000);
  const { epoch } = cluster.etcd.assignment;
  assert.ok(epoch > 1 && epoch <= 13, `epoch ${epoch}`);
});

test('a follower without disk space stores no record, applies removals, and catches up later', () => {
  const cluster = createClusterWithLaggingReplicas(['c']);
  const [leader, , follower] = cluster.processes.values();
  assert.is(listEntries(follower.replica.store).length, 1);
  const [{ log, entry }] = listEntries(leader.replica.store);
  cluster.clients.requiredMessages.clear();
  leader.runTask(() => log.settle(entry));
  runUntil(cluster, () => listEntries(follower.replica.store).length === 0);
  cluster.exhaustedDisks.clear();
  runUntil(cluster, () => cluster.isHealthy);
  assert.is(listEntries(follower.replica.store).length, 1);
});

/** `a` leads, and has one confirmed message that it has not delivered. */
function createClusterWithMessage() {
  const cluster = new ReplicationCluster(SEED);
  publishOnNode(cluster, 'a');
  cluster.clock.runFor(5000);
  return cluster;
}

test('a leader that leads twice in one epoch does not restore the delivered watermark of its leadership transfer', () => {
  const cluster = createClusterWithMessage();
  const [first, second] = cluster.processes.values();
  const log = second.replica.store.getOrCreateLog('p0');
  first.runTask(() => first.replica.transferLeadership('b'));
  cluster.clock.runFor(5000);
  assert.is(log.deliveredWatermark++, 0);
  cluster.partitions.add('b etcd');
  second.runTask(() => second.replica.recordCorruption());
  for (const node of ['a', 'c']) cluster.restart(node, true);
  cluster.clock.runFor(5000);
  assert.ok(second.replica.leaderState);
  assert.is(log.deliveredWatermark, 1);
});

test('a former leader to which a corrupt leader steps down discards its delivered watermark', () => {
  const { processes, etcd } = createClusterWithMessage();
  const { replica } = processes.get('a')!;
  replica.update({ revision: etcd.revision + 2, assignment: { ...etcd.assignment, run: '', epoch: 3 } });
  assert.is(replica.store.getOrCreateLog('p0').deliveredWatermark, 1);
});

test('a leader that is promoted again after an epoch that it missed discards its delivered watermark', () => {
  const { processes, etcd } = createClusterWithMessage();
  const { replica } = processes.get('a')!;
  replica.update({ revision: etcd.revision + 2, assignment: { ...etcd.assignment, epoch: 3 } });
  assert.is(replica.store.getOrCreateLog('p0').deliveredWatermark, 1);
});

test('a seed always gives the same run', () => {
  assert.equal(simulate(SEED), simulate(SEED));
});

test('the simulation finds a loss when followers accept any epoch', () => {
  runWithoutRule('acceptsEpoch', () => assert.ok(findMessageLoss()));
});

test('the simulation finds a loss when a replica that is not in sync may lead', () => {
  runWithoutRule('isInSync', () => assert.ok(findMessageLoss()));
});

test.run();
