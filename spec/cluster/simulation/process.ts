import type { Incarnation, VersionedAssignment } from '../../../lib/cluster/replication/assignment.ts';
import type { Records, FollowerMessage, LeaderMessage } from '../../../lib/cluster/replication/messages.ts';
import { CatchUpThrottle } from '../../../lib/cluster/replication/catch-up-throttle.ts';
import type { QueuePorts, ReplicationEnvironment } from '../../../lib/cluster/replication/ports.ts';
import { Replica } from '../../../lib/cluster/replication/replica.ts';
import { type SimulatedDisk, getMessageNumber, createRecord } from './disk.ts';
import { OrderedTaskQueue } from './virtual-clock.ts';
import type { ReplicationCluster } from './replication-cluster.ts';

const TICK_MS = 100;

/** One connection that a process has dialled. A direction that has failed drops all later messages. */
type SimulatedLink = {
  target: SimulatedProcess;
  outbound: OrderedTaskQueue;
  inbound: OrderedTaskQueue;
  isOutboundUp: boolean;
  isInboundUp: boolean;
};

const cloneThroughJson = <Message>(message: Message): Message => JSON.parse(JSON.stringify(message));

/** One incarnation of a node: the production `Replica` in a simulated environment. */
export class SimulatedProcess implements ReplicationEnvironment {
  readonly self: Incarnation;
  readonly roundBytes = 600;
  readonly disk: SimulatedDisk;
  readonly replica: Replica;
  readonly links = new Map<string, SimulatedLink>();
  isAlive = true;
  frozenUntil = 0;
  private readonly cluster: ReplicationCluster;
  private readonly unreachableNodes = new Set<string>();
  private readonly throttles: Map<string, CatchUpThrottle>;
  private readonly flushes: OrderedTaskQueue;
  private readonly pendingTasks: (() => void)[] = [];
  private nextTickTasks = new Set<() => void>();
  private runningMs = 0;

  constructor(cluster: ReplicationCluster, self: Incarnation, disk: SimulatedDisk, current: VersionedAssignment) {
    this.self = self;
    this.disk = disk;
    this.cluster = cluster;
    this.throttles = new Map(cluster.names.map((name) => [name, new CatchUpThrottle(1)]));
    this.flushes = new OrderedTaskQueue(cluster.clock);
    const ports: QueuePorts = {
      send: (node, message, records) => this.send(node, message, records),
      propose: (next, expected, callback) => cluster.propose(this, next, expected, callback),
      getDesiredPlacement: () => cluster.getDesiredPlacement(self.node),
      rankCandidates: (nodes) => nodes.toSorted(),
      onChange: () => cluster.handleRoleChange(this),
    };
    this.replica = new Replica(this, ports, disk.openStores(), current);
    this.tick();
  }

  /** Runs a task as this process: never once it is dead, and not before it thaws. */
  runTask(task: () => void) {
    this.pendingTasks.push(task);
    while (this.isAlive && this.cluster.clock.now >= this.frozenUntil && this.pendingTasks.length > 0) {
      this.pendingTasks.shift()!();
      this.disk.sealBatch();
    }
  }

  now() {
    return this.runningMs;
  }

  createRandomId() {
    return this.cluster.random.integer(1, 2 ** 31);
  }

  getPeer(node: string) {
    return this.links.get(node)?.target.self;
  }

  getReportedPeers(node: string) {
    const target = this.links.get(node)?.target;
    if (!target?.links.has(this.self.node)) return undefined;
    const peers = Array.from(target.links.values(), (link) => link.target);
    return peers.filter((peer) => peer.links.has(node)).map((peer) => peer.self);
  }

  isUnreachable(node: string) {
    return this.unreachableNodes.has(node);
  }

  isOnline(node: string) {
    return this.cluster.processes.get(node)!.isAlive && this.cluster.isConnected(node, 'etcd');
  }

  hasCapacity(_node: string, wake: () => void) {
    if (this.cluster.random.chance(0.9)) return true;
    this.schedule(this.cluster.clock.getRandomDelay(), wake);
    return false;
  }

  getThrottle(node: string) {
    return this.throttles.get(node)!;
  }

  isDiskExhausted() {
    return this.cluster.exhaustedDisks.has(this.self.node);
  }

  onFlushed(callback: () => void) {
    this.scheduleEndOfIteration(() => {
      const count = this.disk.sealBatch();
      this.flushes.push(() => this.runTask(() => (this.disk.flushUpTo(count), callback())));
    });
  }

  scheduleEndOfIteration(task: () => void) {
    this.schedule(0, task);
  }

  scheduleNextTick(task: () => void) {
    this.nextTickTasks.add(task);
  }

  private schedule(delayMs: number, task: () => void) {
    this.cluster.clock.schedule(delayMs, () => this.runTask(task));
  }

  private tick() {
    this.schedule(TICK_MS, () => {
      const tasks = this.nextTickTasks;
      this.nextTickTasks = new Set();
      this.runningMs += TICK_MS;
      for (const node of this.cluster.names) if (node !== this.self.node) this.updateLink(node);
      for (const task of tasks) task();
      // The peers' link reports may have changed.
      if (this.unreachableNodes.has(this.replica.assignment.leader)) this.replica.reconcile();
      if (this.disk.hasUnflushed && this.cluster.random.chance(0.3)) this.onFlushed(() => {});
      this.tick();
    });
  }

  /** A link failure is detected after a random delay. */
  private updateLink(node: string) {
    const cluster = this.cluster;
    const link = this.links.get(node);
    const target = cluster.processes.get(node)!;
    const isResponsive = (process: SimulatedProcess) => process.isAlive && process.frozenUntil <= cluster.clock.now;
    if (link) {
      link.isOutboundUp &&= cluster.isConnected(this.self.node, node);
      link.isInboundUp &&= cluster.isConnected(node, this.self.node);
      if ((link.isOutboundUp && link.isInboundUp && isResponsive(link.target)) || cluster.random.chance(0.7)) return;
      link.isInboundUp = false;
      this.links.delete(node);
      this.unreachableNodes.add(node);
      this.replica.handleLinkClose(node);
    } else if (
      isResponsive(target) &&
      cluster.isConnected(this.self.node, node) &&
      cluster.isConnected(node, this.self.node)
    ) {
      const [outbound, inbound] = [new OrderedTaskQueue(cluster.clock), new OrderedTaskQueue(cluster.clock)];
      this.links.set(node, { target, outbound, inbound, isOutboundUp: true, isInboundUp: true });
      this.unreachableNodes.delete(node);
    } else if (this.unreachableNodes.has(node)) return;
    else this.unreachableNodes.add(node);
    this.replica.reconcile();
  }

  private send(node: string, message: LeaderMessage, records: Records = []) {
    const link = this.links.get(node);
    if (!link?.isOutboundUp) return;
    const { target } = link;
    const [sent, recordCopies] = [
      cloneThroughJson(message),
      records.map((record) => createRecord(getMessageNumber(record))),
    ];
    const reply = (response: FollowerMessage) => {
      const returned = cloneThroughJson(response);
      link.inbound.push(() =>
        this.runTask(() => link.isInboundUp && this.replica.leaderState?.receive(node, returned)),
      );
    };
    link.outbound.push(() =>
      target.runTask(() => link.isOutboundUp && target.replica.receive(sent, recordCopies, reply)),
    );
  }
}
