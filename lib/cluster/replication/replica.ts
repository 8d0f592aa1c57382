import type { LogObserver, QueueStore } from '../../storage/log/queue-store.ts';
import {
  type Assignment,
  getReplicaId,
  createNextAssignment,
  NO_INCARNATION,
  getReplicaNode,
  type VersionedAssignment,
} from './assignment.ts';
import { LeaderElection } from './leader-election.ts';
import { Follower } from './follower.ts';
import { LeaderState } from './leader-state.ts';
import { TermHistory } from './term-history.ts';
import type { Records, ReplyCallback, LeaderMessage } from './messages.ts';
import type { QueuePorts, ReplicationEnvironment } from './ports.ts';

type ReplicaStores = { messages: QueueStore; lineage: QueueStore };

/** This node's role in one queue: leader, follower or neither, according to the newest assignment that it has seen. */
export class Replica {
  readonly environment: ReplicationEnvironment;
  readonly ports: QueuePorts;
  readonly store: QueueStore;
  readonly termHistory: TermHistory;
  readonly replicaId: string;
  current: VersionedAssignment;
  leaderState: LeaderState | undefined = undefined;
  follower: Follower | undefined = undefined;
  /**
   * Counts replication sessions. A corrupt leader can stop and lead again in one epoch, so this outlives `leaderState`.
   */
  sessionCount = 0;
  /** Whether a leader has synchronized this replica since the process started. */
  hasSynced = false;
  private successor: string | undefined = undefined;
  private readonly election = new LeaderElection(this);
  private isProposing = false;
  private isStopped = false;
  /** The log observer while this replica does not lead. */
  private readonly corruptionObserver: LogObserver = {
    onAppend() {},
    onSettle() {},
    onAttribute() {},
    onDrop() {},
    onCorruption: () => this.recordCorruption(),
  };

  /** Does nothing before the first `reconcile`. */
  constructor(
    environment: ReplicationEnvironment,
    ports: QueuePorts,
    stores: ReplicaStores,
    current: VersionedAssignment,
  ) {
    const { transient } = current.assignment;
    this.environment = environment;
    this.ports = ports;
    this.store = stores.messages;
    this.termHistory = new TermHistory(stores.lineage, !transient);
    this.replicaId = getReplicaId(environment.self, transient);
    this.current = current;
    this.store.observer = this.corruptionObserver;
    this.initializeDeliveredWatermarks();
  }

  get assignment(): Assignment {
    return this.current.assignment;
  }

  /** The disk or etcd may have been rolled back while this node was down, by too little for the generation to show. */
  get mayBeBehind(): boolean {
    return !this.hasSynced && !this.assignment.wasAhead;
  }

  /** Accepts any assignment that etcd has stored, from any source and in any order. */
  update(next: VersionedAssignment): void {
    if (next.revision <= this.current.revision || this.isStopped) return;
    const epochsPassed = next.assignment.epoch - this.assignment.epoch;
    this.current = next;
    // Another node may have led in an epoch that this node did not observe.
    if (epochsPassed > 1) this.assumeAllDelivered();
    if (epochsPassed !== 0) {
      this.successor = undefined;
      this.election.beginEpoch();
      this.stopLeading();
      this.initializeDeliveredWatermarks();
    }
    if (this.follower && !this.acceptsEpoch(this.follower.epoch)) this.stopFollowing();
    this.reconcile();
    this.ports.onChange();
  }

  receive(message: LeaderMessage, records: Records, reply: ReplyCallback): void {
    const { epoch, session } = message;
    if (message.type === 'attach') {
      this.update({ assignment: message.assignment, revision: message.revision });
      if (!this.acceptsEpoch(epoch)) return reply({ type: 'detached', epoch, session });
      const isStale = this.follower?.epoch === epoch && this.follower.sessionId > session;
      if (!isStale) this.follower = new Follower(this, message, reply);
    } else if (this.follower?.epoch === epoch && this.follower.sessionId === session) {
      this.follower.receive(message, records);
    }
  }

  /** Messages sent on the link to `node` may have been lost. */
  handleLinkClose(node: string): void {
    this.leaderState?.closeSession(node);
  }

  /** The queue must have stopped serving. It serves again in the next epoch, on `successor` or on this node. */
  transferLeadership(successor: string): void {
    this.successor = successor;
    this.reconcile();
  }

  recordCorruption(): void {
    this.termHistory.isCorrupt = true;
    this.stopFollowing();
    this.reconcile();
  }

  /** A follower does not know its leader's delivered watermark. */
  assumeAllDelivered(): void {
    for (const log of this.store.logs.values()) log.deliveredWatermark = log.nextSequence;
  }

  /** Call when any value that `environment` or `ports` returns has changed. */
  readonly reconcile = (): void => {
    if (this.isStopped) return;
    const { leader, run, copies: replicaNodes } = this.assignment;
    const { self } = this.environment;
    if (!replicaNodes.includes(self.node)) return this.dropReplica();
    const next = leader === self.node && run === self.run ? this.reconcileAsLeader() : this.election.computeProposal();
    if (!next || this.isProposing) return;
    const expected = this.current;
    this.isProposing = true;
    this.leaderState?.isrManager.recordProposal(next);
    this.ports.propose(next, expected, () => {
      this.isProposing = false;
      if (this.current === expected) this.environment.scheduleNextTick(this.reconcile);
      else this.reconcile();
    });
  };

  stop(): void {
    this.isStopped = true;
    this.stopLeading();
    this.follower = undefined;
  }

  /** Call once per epoch. Only a continuing leader, or the target of a transfer, knows the delivered watermarks. */
  private initializeDeliveredWatermarks(): void {
    const { leader, run, delivered = [] } = this.assignment;
    const { self } = this.environment;
    if (leader !== self.node || run === NO_INCARNATION) return this.assumeAllDelivered();
    for (const [logName, watermark] of run === self.run ? delivered : []) {
      const log = this.store.logs.get(logName);
      if (log) log.deliveredWatermark = Math.min(watermark, log.nextSequence);
    }
  }

  /** Fencing: a leader of an older epoch can neither change this replica nor count it for confirms. */
  private acceptsEpoch(epoch: number): boolean {
    const { assignment } = this;
    return epoch === assignment.epoch && assignment.copies.includes(this.environment.self.node) && !this.isStopped;
  }

  /** Whether the node of `replicaId` has restarted without that replica. */
  isReplicaLost(replicaId: string): boolean {
    const peer = this.environment.getPeer(getReplicaNode(replicaId));
    return peer !== undefined && getReplicaId(peer, this.assignment.transient) !== replicaId;
  }

  isInSync(): boolean {
    return this.assignment.inSync.includes(this.replicaId);
  }

  private reconcileAsLeader(): Assignment | undefined {
    if (this.termHistory.isCorrupt) {
      const others = this.assignment.inSync.filter(
        (replicaId) => replicaId !== this.replicaId && !this.isReplicaLost(replicaId),
      );
      if (others.length > 0) return this.stepDownTo(others);
      this.termHistory.isCorrupt = false;
    }
    const isNew = !this.leaderState;
    const leaderState = (this.leaderState ??= new LeaderState(this));
    const proposal = leaderState.reconcile();
    if (isNew) this.ports.onChange();
    const ahead = leaderState.sessions.find(
      ({ isAhead, replicaId }) => isAhead && this.assignment.inSync.includes(replicaId!),
    );
    if (ahead)
      return { ...createNextAssignment(this.assignment, this.environment.getPeer(ahead.node)!), wasAhead: true };
    if (this.successor === undefined) return proposal;
    const successor =
      leaderState.isrManager.getSuccessors().includes(this.successor) && this.environment.getPeer(this.successor);
    // A lagging follower may have different records at the same sequences.
    const isIdentical = !successor || leaderState.getSession(successor.node)?.flushedVersion === leaderState.version;
    const logs = isIdentical ? [...this.store.logs.values()] : [];
    const delivered: Assignment['delivered'] = logs.map((log) => [log.name, log.deliveredWatermark]);
    return { ...createNextAssignment(this.assignment, successor || this.environment.self), delivered };
  }

  /** A corrupt leader recovers by becoming the follower of an intact replica. */
  private stepDownTo(inSync: string[]): Assignment {
    const nodes = inSync.map(getReplicaNode);
    const node = nodes.find((candidate) => this.environment.getPeer(candidate)) ?? nodes[0];
    if (this.leaderState) {
      this.stopLeading();
      this.ports.onChange();
    }
    return { ...createNextAssignment(this.assignment, { node, run: NO_INCARNATION }), inSync };
  }

  private stopLeading(): void {
    const { leaderState } = this;
    this.leaderState = undefined;
    this.store.observer = this.corruptionObserver;
    leaderState?.end();
  }

  private stopFollowing(): void {
    this.follower?.detach();
    this.follower = undefined;
  }

  private dropReplica(): void {
    for (const logName of this.store.logs.keys()) {
      this.store.dropLog(logName);
      this.termHistory.setTerms(logName, []);
    }
    this.termHistory.isCorrupt = false;
  }
}
