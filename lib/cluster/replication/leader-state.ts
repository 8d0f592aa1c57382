import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { Durability, LogObserver, QueueStore } from '../../storage/log/queue-store.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { type Assignment, findReplicaId, getReplicaNode, type VersionedAssignment } from './assignment.ts';
import { ReplicationSession } from './replication-session.ts';
import type { TermHistory } from './term-history.ts';
import type { FollowerMessage } from './messages.ts';
import type { QueuePorts, ReplicationEnvironment } from './ports.ts';
import type { Replica } from './replica.ts';
import { IsrManager } from './isr-manager.ts';
import { RoundBoundaries } from './round-boundaries.ts';

/** Publishers get backpressure while the in-sync followers lag by more than this. */
const MAX_UNREPLICATED_BYTES = 16 << 20;

type Waiter = { version: number; callback: (isDurable: boolean) => void };

/** The leader's state for one epoch: replicates to the followers, and determines when a write is durable. */
export class LeaderState implements Durability, LogObserver {
  readonly isReplicated = true;
  readonly replica: Replica;
  readonly environment: ReplicationEnvironment;
  readonly ports: QueuePorts;
  readonly store: QueueStore;
  readonly termHistory: TermHistory;
  readonly replicaId: string;
  readonly isrManager = new IsrManager(this);
  readonly roundBoundaries: RoundBoundaries;
  sessions: ReplicationSession[] = [];
  /** Counts changes. Version 1 is the state of the logs at the start. */
  version = 1;
  /** The latest version for which durability was requested. */
  awaitedVersion = 1;
  attributeVersion = 0;
  flushedVersion = 0;
  appendedBytes = 0;
  durableBytes = 0;
  /** Notified when backpressure on publishers ends. */
  readonly backpressureEnded = new AsyncCondition();
  private readonly waiters: Waiter[] = [];
  private readonly logsWithTerm = new Set<Log>();
  /**
   * True until the first write in epoch 1. All replicas are empty until then, so no replication session is opened to
   * in-sync followers.
   */
  private isUnused: boolean;
  private hasEnded = false;

  constructor(replica: Replica) {
    this.replica = replica;
    this.environment = replica.environment;
    this.ports = replica.ports;
    this.store = replica.store;
    this.termHistory = replica.termHistory;
    this.replicaId = replica.replicaId;
    this.roundBoundaries = new RoundBoundaries(this);
    this.isUnused = this.assignment.epoch === 1 && this.store.logs.size === 0;
    for (const log of this.store.logs.values()) this.beginTerm(log, log.nextSequence);
    this.store.observer = this.store.durability = this;
    this.environment.onFlushed(() => {
      this.recordLocalFlush(1);
      if (this.sessions.length > 0) this.scheduleReconcile();
    });
  }

  get current(): VersionedAssignment {
    return this.replica.current;
  }

  get assignment(): Assignment {
    return this.replica.current.assignment;
  }

  /** Whether the replication lag exceeds `MAX_UNREPLICATED_BYTES`. */
  get hasBackpressure(): boolean {
    if (this.appendedBytes - this.durableBytes <= MAX_UNREPLICATED_BYTES) return false;
    this.computeDurableVersion();
    return this.appendedBytes - this.durableBytes > MAX_UNREPLICATED_BYTES;
  }

  onDurable(callback: (isDurable: boolean) => void): void {
    if (this.hasEnded) return callback(false);
    const version = this.requestFlush();
    this.waiters.push({ version, callback });
    this.environment.onFlushed(() => this.recordLocalFlush(version));
  }

  /** Requests a flush barrier from every follower for all changes so far, and returns their version. */
  requestFlush(): number {
    this.wakeSessions();
    return (this.awaitedVersion = this.version);
  }

  onAppend(log: Log, entry: Entry): void {
    if (!this.logsWithTerm.has(log)) this.beginTerm(log, entry.sequence);
    this.appendedBytes += entry.length;
    this.recordChange();
    this.roundBoundaries.scheduleBoundaryIfDue();
  }

  onSettle(log: Log, from: number, to: number, bodyBytes: number): void {
    for (const session of this.sessions) session.logs?.get(log)?.recordSettlement(from, to, bodyBytes);
    this.recordChange();
  }

  onAttribute(log: Log, key: number): void {
    if (!this.logsWithTerm.has(log)) this.beginTerm(log, log.nextSequence);
    for (const session of this.sessions) session.logs?.get(log)?.recordAttributeChange(key);
    this.recordChange();
    this.attributeVersion = this.version;
  }

  onDrop(log: Log): void {
    this.logsWithTerm.delete(log);
    this.termHistory.setTerms(log.name, []);
    for (const session of this.sessions) session.dropLog(log);
    this.recordChange();
  }

  onCorruption(): void {
    this.replica.recordCorruption();
  }

  receive(node: string, message: FollowerMessage): void {
    const session = this.getSession(node);
    if (session?.sessionId !== message.session || message.epoch !== this.assignment.epoch) return;
    if (message.type === 'detached') {
      this.closeSession(node);
      return this.scheduleReconcile();
    }
    // A log that was created but not written to has no term yet.
    if (message.type === 'holding') {
      for (const log of this.store.logs.values())
        if (!this.logsWithTerm.has(log)) this.beginTerm(log, log.nextSequence);
    }
    session.receive(message);
    this.notifyDurable();
    if (!session.logs || !this.assignment.inSync.includes(session.replicaId!)) this.replica.reconcile();
  }

  getSession(node: string): ReplicationSession | undefined {
    return this.sessions.find((session) => session.node === node);
  }

  closeSession(node: string): void {
    this.getSession(node)?.close();
    this.sessions = this.sessions.filter((session) => session.node !== node);
  }

  isRequiredReplica(replicaId: string): boolean {
    return this.isrManager.getRequiredReplicas().includes(replicaId);
  }

  scheduleReconcile(): void {
    this.environment.scheduleNextTick(this.replica.reconcile);
  }

  /** Opens sessions to the assigned followers, and returns a new assignment to propose, if one is needed. */
  reconcile(): Assignment | undefined {
    const { copies: replicaNodes, leader, inSync } = this.assignment;
    for (const { node, replicaId, needsResync } of this.sessions) {
      if (!replicaNodes.includes(node) || (needsResync && !this.isRequiredReplica(replicaId!))) this.closeSession(node);
    }
    for (const node of replicaNodes) {
      if (node === leader || this.getSession(node) || !this.environment.getPeer(node)) continue;
      const replicaId = findReplicaId(node, inSync);
      if (this.isUnused && replicaId && !this.replica.isReplicaLost(replicaId)) continue;
      this.sessions.push(new ReplicationSession(this, node, ++this.replica.sessionCount));
    }
    if (this.sessions.some((session) => session.isAwaitingResponse)) this.scheduleReconcile();
    this.store.persistsAllMessages = replicaNodes.length > 1;
    const proposal = this.isrManager.reconcile();
    this.notifyDurable();
    return proposal;
  }

  /** Fails all waiters: a write that is not yet durable cannot become durable in this epoch. */
  end(): void {
    this.hasEnded = true;
    for (const { node } of this.sessions) this.closeSession(node);
    this.backpressureEnded.notifyAll();
    this.releaseWaiters(false);
  }

  releaseWaiters(isDurable: boolean): void {
    for (const { callback } of this.waiters.splice(0)) callback(isDurable);
  }

  private recordChange(): void {
    this.version++;
    this.wakeSessions();
  }

  private wakeSessions(): void {
    const { sessions } = this;
    if (this.isUnused) this.environment.scheduleEndOfIteration(this.replica.reconcile);
    this.isUnused = false;
    for (let index = 0; index < sessions.length; index++) sessions[index].wake();
  }

  private beginTerm(log: Log, next: number): void {
    this.logsWithTerm.add(log);
    this.termHistory.beginTerm(log.name, this.environment.createRandomId(), next, log.findFirstSequence(0));
    for (const session of this.sessions) session.addLog(log);
  }

  private recordLocalFlush(version: number): void {
    this.flushedVersion = Math.max(this.flushedVersion, version);
    this.notifyDurable();
  }

  private notifyDurable(): void {
    const version = this.computeDurableVersion();
    if (this.appendedBytes - this.durableBytes <= MAX_UNREPLICATED_BYTES / 2) this.backpressureEnded.notifyAll();
    while (this.waiters.length > 0 && this.waiters[0].version <= version) this.waiters.shift()!.callback(true);
  }

  /** Updates `durableBytes`. Returns the latest version flushed by `minInSync` replicas and by all that may lead. */
  private computeDurableVersion(): number {
    const { inSync, minInSync } = this.assignment;
    if (this.hasEnded || inSync.length < minInSync) return 0;
    let version = this.flushedVersion;
    let bytes = this.appendedBytes;
    for (const replicaId of this.isrManager.getRequiredReplicas()) {
      if (replicaId === this.replicaId) continue;
      const session = this.getSession(getReplicaNode(replicaId));
      if (session?.replicaId !== replicaId) return 0;
      version = Math.min(version, session.flushedVersion);
      bytes = Math.min(bytes, session.flushedBytes);
    }
    this.durableBytes = Math.max(this.durableBytes, bytes);
    return version;
  }
}
