import { SimulatedCluster } from './cluster.ts';
import { Workloads } from './workloads.ts';

const STEP_COUNT = 30;

/** Transfers the leadership of most of one node's queues to another node. */
export function transferRandomQueues(cluster: SimulatedCluster) {
  const { random } = cluster.clock;
  const name = random.pick(cluster.names);
  const successor = random.pick(cluster.names.filter((nodeName) => nodeName !== name));
  cluster.runOnNode(name, () => {
    for (const queue of cluster.getQueues(name))
      if (random.chance(0.7)) queue.replicaController?.transferLeadership(successor);
  });
}

/** Injects one random fault, or ends some. */
function injectFault(cluster: SimulatedCluster) {
  const { names, network, clock } = cluster;
  const { random } = clock;
  const name = random.pick(names);
  const others = names.filter((nodeName) => nodeName !== name);
  const other = random.pick(others);
  const { process } = cluster.nodes.get(name)!;
  const faults = {
    kill: () => cluster.killNode(name),
    killAll: () => random.chance(0.3) && names.forEach((nodeName) => cluster.killNode(nodeName)),
    stop: () => cluster.stopNode(name),
    freeze: () => process.freeze(random.integer(100, 4000)),
    resetConnections: () => network.resetConnections(process),
    resetLink: () => {
      network.partitions.add(`${other} ${name}`);
      network.resetConnections(process, other);
    },
    stallDisk: () => cluster.stallDisk(name, random.integer(100, 7000)),
    partitionLink: () => network.partitionLink(name, other),
    cutOneDirection: () => network.partitions.add(`${name} ${other}`),
    cutFromNodes: () => others.forEach((nodeName) => network.partitionLink(name, nodeName)),
    cutFromEtcd: () => network.partitionLink(name, 'etcd'),
    transferLeadership: () => transferRandomQueues(cluster),
  };
  if (random.chance(0.4)) return endFaults(cluster);
  const [description, inject] = random.pick(Object.entries(faults));
  cluster.logLines.push(`${Math.round(clock.now)} fault: ${description} ${name} ${other}`);
  inject();
}

function endFaults(cluster: SimulatedCluster) {
  cluster.logLines.push(`${Math.round(cluster.clock.now)} faults end`);
  cluster.network.partitions.clear();
  for (const name of cluster.names) cluster.startNode(name);
}

/** With no delivery outstanding, what a node still counts against its budget or keeps for a transaction has leaked. */
function checkLeaks(cluster: SimulatedCluster) {
  for (const [name, { running }] of cluster.nodes) {
    const { memory, store } = running!.broker;
    if (memory.deliveries.used !== 0) throw new Error(`${name} still counts ${memory.deliveries.used} deliveries`);
    const logs = store.queues.values().flatMap(({ logs }) => logs.values());
    const leaked = logs.find(({ name, count }) => name.startsWith('commit') && count > 0);
    if (leaked) throw new Error(`${name} still has ${leaked.count} records in the log '${leaked.name}'`);
  }
}

function describeUnhealthyQueues(cluster: SimulatedCluster) {
  const describeOn = (name: string) =>
    cluster
      .getQueues(name)
      .filter(({ health }) => health !== 'healthy')
      .map(({ queue, health, assignment }) => `${name}: ${queue.name} is ${health}: ${JSON.stringify(assignment)}`);
  return cluster.names.flatMap(describeOn).join('\n');
}

/** Throws at the first violation, with the end of the nodes' logs. Returns what the run did. */
export async function simulateCluster(seed: number) {
  const cluster = await SimulatedCluster.start(seed, seed % 4 === 0 ? 4 : 3);
  const { random } = cluster.clock;
  const workloads = new Workloads(cluster);
  try {
    await workloads.start();
    for (let step = 0; step < STEP_COUNT; step++) {
      if (random.chance(0.4)) {
        cluster.runOnNode(random.pick(cluster.names), (node) => node.startMove('move.source', 'move.target', 100));
      }
      await cluster.runFor(random.fraction() * random.pick([20, 200, 1000, 5000]));
      injectFault(cluster);
    }
    endFaults(cluster);
    // A freeze can delay a stop, and a node that is stopping can be started only once it has ended.
    await cluster.runFor(5000);
    await cluster.waitUntil('all nodes run', () => {
      for (const name of cluster.names) cluster.startNode(name);
      return cluster.nodes.values().every(({ running }) => running);
    });
    await cluster.waitUntilHealthy();
    await workloads.verify();
    checkLeaks(cluster);
  } catch (error) {
    const logTail = cluster.logLines.slice(-Number(process.env.LOG_LINES ?? 30)).join('\n');
    throw new Error(`seed ${seed}: ${(error as Error).message}\n${logTail}\n${describeUnhealthyQueues(cluster)}`, {
      cause: error,
    });
  }
  return {
    confirmedCount: workloads.confirmed.values().reduce((sum, bodies) => sum + bodies.size, 0),
    committedCount: workloads.transactions.filter(({ isCommitted }) => isCommitted).length,
    movedCount: workloads.received.get('move.target')!.length,
    epochCount: cluster.getQueues('n0').reduce((sum, { assignment }) => sum + assignment.epoch, 0),
    endTime: cluster.clock.now,
  };
}
