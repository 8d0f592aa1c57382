import {
  type Assignment,
  getReplicaId,
  getReplicaNode,
  type VersionedAssignment,
} from '../../../lib/cluster/replication/assignment.ts';
import { createSeededRandom } from '../../support/random.ts';
import { Clients } from './clients.ts';
import { SimulatedDisk } from './disk.ts';
import { SimulatedProcess } from './process.ts';
import { VirtualClock } from './virtual-clock.ts';

/** One queue on four nodes, each of which observes etcd with a delay. */
export class ReplicationCluster {
  readonly names = ['a', 'b', 'c', 'd'];
  readonly random;
  readonly clock: VirtualClock;
  readonly clients = new Clients(this);
  readonly processes = new Map<string, SimulatedProcess>();
  /** `from to`, where either may be `etcd`. */
  readonly partitions = new Set<string>();
  /** The nodes that have no disk space for a leader's records. */
  readonly exhaustedDisks = new Set<string>();
  replicaNodes = ['a', 'b', 'c'];
  minInSync: number;
  etcd: VersionedAssignment;
  private restartCount = 0;

  constructor(seed: number) {
    this.random = createSeededRandom(seed);
    this.clock = new VirtualClock(this.random);
    this.minInSync = this.random.pick([1, 2, 2]);
    const first = this.names.map((node) => ({ node, run: `${node}0`, disk: `${node}0` }));
    const inSync = first.slice(0, 3).map((incarnation) => getReplicaId(incarnation, false));
    const { replicaNodes, minInSync } = this;
    this.etcd = {
      revision: 1,
      assignment: { leader: 'a', run: 'a0', epoch: 1, copies: replicaNodes, inSync, minInSync },
    };
    for (const self of first)
      this.processes.set(self.node, new SimulatedProcess(this, self, new SimulatedDisk(self.disk), this.etcd));
    for (const process of this.processes.values()) process.runTask(process.replica.reconcile);
  }

  /** The disks that etcd counts as in sync, as far as they still exist. */
  get inSyncDisks() {
    const { inSync } = this.etcd.assignment;
    return [...this.processes.values()]
      .filter(({ self }) => inSync.includes(getReplicaId(self, false)))
      .map(({ disk }) => disk);
  }

  isConnected(from: string, to: string) {
    return !this.partitions.has(`${from} ${to}`);
  }

  getDesiredPlacement(leader: string) {
    const replicaNodes = [leader, ...this.replicaNodes.filter((node) => node !== leader)].slice(
      0,
      this.replicaNodes.length,
    );
    return { copies: replicaNodes, minInSync: this.minInSync, isStrict: false };
  }

  crash(node: string) {
    const process = this.processes.get(node)!;
    if (process.isAlive) process.disk.crash(this.random.fraction());
    process.isAlive = false;
  }

  restart(node: string, isWiped = false) {
    this.crash(node);
    const run = `${node}${++this.restartCount}`;
    const disk = isWiped ? new SimulatedDisk(run) : this.processes.get(node)!.disk;
    const process = new SimulatedProcess(this, { node, run, disk: disk.id }, disk, this.etcd);
    this.processes.set(node, process);
    process.runTask(process.replica.reconcile);
  }

  /** The request, or only its response, may be lost. A request that timed out may still take effect. */
  propose(process: SimulatedProcess, next: Assignment, expected: VersionedAssignment, callback: () => void) {
    const { clock, random } = this;
    const { node } = process.self;
    const timesOut = this.partitions.size > 0 && random.chance(0.2);
    if (timesOut) clock.schedule(clock.getRandomDelay(), () => process.runTask(callback));
    clock.schedule(clock.getRandomDelay() * (timesOut ? 5 : 1), () => {
      if (this.isConnected(node, 'etcd') && this.etcd.revision === expected.revision) this.commit(next);
      const response = this.isConnected(node, 'etcd') && this.isConnected('etcd', node) && this.etcd;
      if (timesOut) return;
      clock.schedule(response ? clock.getRandomDelay() : 1000, () =>
        process.runTask(() => {
          if (response) process.replica.update(response);
          callback();
        }),
      );
    });
  }

  handleRoleChange(process: SimulatedProcess) {
    this.clients.checkLeader(process);
  }

  describe() {
    const { assignment } = this.etcd;
    return `${JSON.stringify(assignment)} at ${Math.round(this.clock.now)} ms, desired replicas ${this.replicaNodes.join()}`;
  }

  get isHealthy() {
    const { leader, inSync, copies: replicaNodes } = this.etcd.assignment;
    const desired = this.getDesiredPlacement(leader).copies.toSorted().join();
    const isFullyReplicated = [inSync.map(getReplicaNode), replicaNodes].every(
      (nodes) => nodes.toSorted().join() === desired,
    );
    const { leaderState } = this.processes.get(leader)!.replica;
    const isSettled = !!leaderState && !leaderState.sessions.some((session) => session.needsResync);
    return isFullyReplicated && this.inSyncDisks.length === inSync.length && isSettled;
  }

  private commit(assignment: Assignment) {
    const current = (this.etcd = { assignment, revision: this.etcd.revision + 1 });
    this.clients.checkDisks();
    for (const process of this.processes.values()) this.sendWatchEvent(process, current);
  }

  private sendWatchEvent(process: SimulatedProcess, current: VersionedAssignment) {
    const isPartitioned = () => !this.isConnected('etcd', process.self.node);
    this.clock.schedule(isPartitioned() ? 500 : this.clock.getRandomDelay() * 3, () =>
      isPartitioned() ? this.sendWatchEvent(process, current) : process.runTask(() => process.replica.update(current)),
    );
  }
}
