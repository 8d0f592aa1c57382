import type { Message } from '../../message/message.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { ClusterContext } from '../context.ts';
import { type SessionOpenRequest, QUEUE_SERVICE } from '../forwarding/messages.ts';
import { RemoteLeader } from '../forwarding/remote-leader.ts';
import { PendingPublishBuffer } from './pending-publish-buffer.ts';
import type { PublishBatch } from './publish-batch.ts';
import type { ClusterQueue } from './cluster-queue.ts';
import { type LeaderHandle, LeaderChangedError } from './leader-handle.ts';
import { ConsumerRegistry } from './consumer-registry.ts';

/** How long clients wait for a queue to have a leader again. After that their requests fail immediately. */
const LEADER_TIMEOUT_MS = 10_000;

/** Routes this node's requests for one queue to its current leader, and buffers them while it has none. */
export class LeaderResolver {
  readonly consumers = new ConsumerRegistry();
  leader: LeaderHandle | undefined = undefined;
  leaderEpoch = 0;
  private readonly owner: ClusterQueue;
  private readonly context: ClusterContext;
  private sessionCount = 0;
  private pendingPublishes: PendingPublishBuffer | undefined = undefined;
  private downSince: number | undefined = undefined;
  /** Prevents a new session, in the same clock tick, to a leader that has just ended one. */
  private lastRejection: { epoch: number; time: number; wasRejected: boolean } | undefined = undefined;

  constructor(owner: ClusterQueue, context: ClusterContext) {
    this.owner = owner;
    this.context = context;
  }

  get hasTimedOut(): boolean {
    const { now } = this.context.clock;
    return this.owner.phase === 'stopped' || now - (this.downSince ?? now) > LEADER_TIMEOUT_MS;
  }

  /** Throws NOT_FOUND if the queue is deleted or stopped, or has had no leader for `LEADER_TIMEOUT_MS`. */
  throwIfUnavailable(): void {
    const { queue, assignment } = this.owner;
    if (queue.isDeleted) throw new AmqpError('NOT_FOUND', `no ${queue.resourceDescription}`);
    if (!this.hasTimedOut) return;
    throw new AmqpError(
      'NOT_FOUND',
      `home node '${assignment.leader}' of ${queue.resourceDescription} is down or inaccessible`,
    );
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const leader = this.leader ?? this.resolveLeader();
    if (leader) leader.publish(message, tracker);
    else if (!this.hasTimedOut) this.getOrCreatePendingPublishes().add(message, tracker);
    else if (!this.owner.queue.isDeleted) tracker.markInDoubt();
  }

  /** The queue appends `batch` in one iteration, so its replicas store it atomically. */
  publishBatch(batch: PublishBatch): void {
    const leader = this.leader ?? this.resolveLeader();
    if (leader) leader.publishBatch(batch);
    else if (!this.hasTimedOut) this.getOrCreatePendingPublishes().addBatch(batch);
    else batch.finish(this.owner.queue.isDeleted ? [] : 'all');
  }

  /** Runs `operation` on the leader, and retries on the next leader after a `LeaderChangedError`. */
  async callLeader<Result>(operation: (leader: LeaderHandle) => Promise<Result>): Promise<Result> {
    for (;;) {
      const leader = this.leader ?? this.resolveLeader();
      try {
        if (leader) return await operation(leader);
      } catch (error) {
        if (error instanceof LeaderChangedError) continue;
        throw error;
      }
      this.throwIfUnavailable();
      await this.getOrCreatePendingPublishes().drained.wait();
    }
  }

  /** Call when the queue's leader may have changed. */
  readonly refreshLeader = (): void => {
    const { leader, owner } = this;
    const { clock, peers } = this.context;
    if (owner.phase !== 'serving') return;
    this.downSince = this.isUnavailable ? (this.downSince ?? clock.now) : undefined;
    if (leader instanceof RemoteLeader && leader.isOutdatedBy(owner.assignment)) return leader.end('stopped');
    if (leader instanceof RemoteLeader && peers.getLink(owner.assignment.leader)) leader.leaveRelay();
    if (leader?.hasEnded) this.leader = undefined;
    if (this.leader || (!this.pendingPublishes && this.consumers.isEmpty) || this.resolveLeader()) return;
    if (this.hasTimedOut) this.drainPendingPublishes((batch) => batch.finish('all'));
    // No event signals that a running leader has begun to serve, so this polls.
    if (!this.hasTimedOut || !owner.isDown) clock.scheduleNextTick(this.refreshLeader);
  };

  /** Publishes in flight to a `deleted` queue are confirmed, as if they had preceded the deletion. */
  stop(reason: 'deleted' | 'stopped'): void {
    this.leader?.end(reason);
    this.leader = undefined;
    this.drainPendingPublishes((batch) => batch.finish(reason === 'deleted' ? [] : 'all'));
  }

  /** Also true while a running leader's leadership transfer waits for etcd. */
  private get isUnavailable(): boolean {
    const { lastRejection, owner } = this;
    const isRejected = lastRejection?.wasRejected === true && lastRejection.epoch === owner.assignment.epoch;
    return owner.isDown || isRejected || owner.replicaController?.leader?.hasEnded === true;
  }

  private resolveLeader(): LeaderHandle | undefined {
    const { phase, replicaController, assignment } = this.owner;
    if (phase !== 'serving' || replicaController?.leader?.hasEnded) return undefined;
    const leader = (this.leader = replicaController?.leader ?? this.openSession());
    if (!leader) return undefined;
    this.leaderEpoch = assignment.epoch;
    this.consumers.resubscribeAll(leader, this.leaderEpoch);
    this.drainPendingPublishes((batch) => leader.publishBatch(batch));
    return leader;
  }

  private openSession(): LeaderHandle | undefined {
    const { self, peers, clock, assignments } = this.context;
    const { lastRejection, owner } = this;
    const { id, current, assignment } = owner;
    const directLink = peers.getLink(assignment.leader);
    const link = directLink ?? owner.findRelay();
    const isTooSoon = lastRejection?.epoch === assignment.epoch && lastRejection.time === clock.now;
    if (!link || owner.isDown || isTooSoon) return undefined;
    const origin = { run: self.run, session: ++this.sessionCount };
    const openRequest: SessionOpenRequest = { service: QUEUE_SERVICE, id, origin, isRelayed: !directLink, ...current };
    return new RemoteLeader(link, openRequest, {
      windowQuota: owner.queue.vhost.broker.memory.remoteWindows,
      onStats: (stats) => owner.cacheStats(stats),
      onAssignment: (update) => assignments.applyUpdate(id, update),
      onSessionEnd: (unprocessed, wasRejected) => this.handleSessionEnd(unprocessed, wasRejected),
    });
  }

  private handleSessionEnd(unprocessed: PublishBatch[], wasRejected: boolean): void {
    this.leader = undefined;
    this.pendingPublishes = new PendingPublishBuffer(unprocessed);
    this.lastRejection = { epoch: this.leaderEpoch, time: this.context.clock.now, wasRejected };
    if (!wasRejected) this.downSince = undefined;
    this.refreshLeader();
  }

  private getOrCreatePendingPublishes(): PendingPublishBuffer {
    if (!this.pendingPublishes) this.context.clock.scheduleNextTick(this.refreshLeader);
    return (this.pendingPublishes ??= new PendingPublishBuffer());
  }

  private drainPendingPublishes(onBatch: (batch: PublishBatch) => void): void {
    const { pendingPublishes } = this;
    this.pendingPublishes = undefined;
    pendingPublishes?.drain(onBatch);
  }
}
