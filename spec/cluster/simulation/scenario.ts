import { getMessageNumber } from './disk.ts';
import { listEntries } from './clients.ts';
import { ReplicationCluster } from './replication-cluster.ts';

const STEP_COUNT = 300;

function injectFault(cluster: ReplicationCluster) {
  const { random, clock, names, partitions } = cluster;
  const node = random.chance(0.5) ? cluster.etcd.assignment.leader : random.pick(names);
  const other = random.pick(names);
  const process = cluster.processes.get(node)!;
  const reconcileAll = () => cluster.processes.forEach((member) => member.runTask(member.replica.reconcile));
  const faults = [
    () => cluster.crash(node),
    () => cluster.restart(node),
    () => names.forEach((member) => cluster.processes.get(member)!.isAlive || cluster.restart(member)),
    () => random.chance(0.3) && names.forEach((member) => cluster.restart(member)),
    () => cluster.inSyncDisks.length > 1 && cluster.restart(node, true),
    () => partitions.add(`${node} ${other}`),
    () => partitions.add(`${other} ${node}`),
    () => names.forEach((member) => partitions.add(`${member} ${node}`)),
    () => partitions.add(random.pick([`${node} etcd`, `etcd ${node}`])),
    () => partitions.add(`etcd ${node}`).add(`${node} etcd`).add(`${node} ${other}`),
    () => partitions.clear(),
    () => partitions.clear(),
    () => cluster.exhaustedDisks.delete(other) || cluster.exhaustedDisks.add(other),
    () => {
      const durationMs = random.integer(100, 3000);
      process.frozenUntil = Math.max(process.frozenUntil, clock.now + durationMs);
      clock.schedule(durationMs + 1, () => process.runTask(() => {}));
    },
    () => process.runTask(() => cluster.clients.transferLeadership(process, other)),
    () => {
      cluster.replicaNodes = names.filter((member) => member !== node && (member !== other || random.chance(0.7)));
      reconcileAll();
    },
    () => process.runTask(() => process.replica.store.logs.size > 0 && process.replica.recordCorruption()),
  ];
  random.pick(faults)();
}

/** Without faults, the queue must restore all its replicas to identical contents, and confirm again. */
function checkRecovery(cluster: ReplicationCluster) {
  const { clock, clients, processes } = cluster;
  const fail = (description: string) => {
    throw new Error(`${description}: ${cluster.describe()}`);
  };
  cluster.partitions.clear();
  cluster.exhaustedDisks.clear();
  for (const [node, { isAlive }] of processes) if (!isAlive) cluster.restart(node);
  clock.runFor(5000);
  for (let elapsedSeconds = 0; !cluster.isHealthy; elapsedSeconds++) {
    // With the last in-sync disk wiped, the queue is expected to stay down.
    if (cluster.inSyncDisks.length === 0) return;
    if (elapsedSeconds === 30) fail('the queue has not recovered within 30 s');
    clock.runFor(1000);
  }
  const { leader, copies: replicaNodes } = cluster.etcd.assignment;
  const { replica } = processes.get(leader)!;
  let last = 0;
  processes.get(leader)!.runTask(() => (last = clients.publish(replica.leaderState!, 'p0')));
  clock.runFor(3000);
  if (!clients.requiredMessages.has(last)) fail('a publish is not confirmed');
  const getMessagesByPosition = (node: string) =>
    new Map(
      listEntries(processes.get(node)!.replica.store).map(({ log, entry }) => [
        `${log.name} ${entry.sequence}`,
        getMessageNumber(entry),
      ]),
    );
  const formatAttributes = (node: string) =>
    Array.from(processes.get(node)!.replica.store.logs.get('group')?.attributes ?? [], String)
      .sort()
      .join(' ');
  for (const node of replicaNodes)
    if (formatAttributes(node) !== formatAttributes(leader))
      fail(`${node} has attributes that differ from those of leader ${leader}`);
  const leaderMessages = getMessagesByPosition(leader);
  for (const node of cluster.names) {
    const nodeMessages = getMessagesByPosition(node);
    for (const [position, message] of nodeMessages)
      if (!replicaNodes.includes(node) || leaderMessages.get(position) !== message) fail(`${node} keeps ${message}`);
    const missing = [...leaderMessages].find(([position]) => !nodeMessages.has(position));
    if (replicaNodes.includes(node) && missing) fail(`${node} lacks ${missing[1]}`);
  }
}

/** Throws at the first invariant violation. Returns the counts of confirms and epochs. */
export function simulate(seed: number) {
  const cluster = new ReplicationCluster(seed);
  const { random, clock, clients } = cluster;
  const faultRate = random.pick([0.03, 0.1, 0.25]);
  try {
    for (let step = 0; step < STEP_COUNT; step++) {
      if (random.chance(faultRate)) injectFault(cluster);
      for (const process of cluster.processes.values()) process.runTask(() => clients.runRandomOperation(process));
      clock.runFor(random.fraction() * random.pick([1, 10, 200]));
    }
    checkRecovery(cluster);
  } catch (error) {
    throw new Error(`seed ${seed}: ${(error as Error).message}`, { cause: error });
  }
  return { confirmed: clients.confirmedCount, epochs: cluster.etcd.assignment.epoch };
}
