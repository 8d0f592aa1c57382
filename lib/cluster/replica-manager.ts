import { randomInt } from 'node:crypto';
import { forEachYielding } from '../runtime/time-slicing.ts';
import { Connectivity } from './connectivity.ts';
import type { ClusterContext } from './context.ts';
import { FlushGate } from './flush-gate.ts';
import { createGatherList } from './transport/frames.ts';
import { ServiceSubstreams } from './transport/service-substreams.ts';
import type { Incarnation } from './replication/assignment.ts';
import type { Records, FollowerMessage, LeaderMessage } from './replication/messages.ts';
import { CatchUpThrottle } from './replication/catch-up-throttle.ts';
import type { ReplicationEnvironment } from './replication/ports.ts';
import type { Replica } from './replication/replica.ts';
import { scheduleEndOfIteration } from '../runtime/scheduler.ts';

type QueueMessage<Message> = [queue: string, message: Message];

/** The production environment of this node's replicas: its disk, its clock, and one substream to each other node. */
export class ReplicaManager implements ReplicationEnvironment {
  readonly self: Incarnation;
  readonly roundBytes = 2 << 20;
  readonly replicas = new Map<string, Replica>();
  readonly connectivity: Connectivity;
  readonly flushGate = new FlushGate();
  private readonly context: ClusterContext;
  private readonly throttles = new Map<string, CatchUpThrottle>();
  private readonly substreams: ServiceSubstreams<QueueMessage<LeaderMessage>, QueueMessage<FollowerMessage>>;

  constructor(context: ClusterContext) {
    const { self, peers, store } = context;
    this.context = context;
    this.self = self;
    this.connectivity = new Connectivity(context);
    peers.on('closed', (node) => {
      for (const replica of this.replicas.values()) replica.handleLinkClose(node);
    });
    this.substreams = new ServiceSubstreams(peers, 'mirror', {
      onMessage: ([id, message], records, substream) => {
        const reply = (response: FollowerMessage): void => substream.send([id, response]);
        const replica = this.replicas.get(id);
        if (replica) replica.receive(message, records, reply);
        else if (message.type === 'attach') reply({ type: 'detached', epoch: message.epoch, session: message.session });
        substream.link.pauseWhileCongested(store.writeBackpressure);
      },
      onResponse: (node, [id, message]) => this.replicas.get(id)?.leaderState?.receive(node, message),
    });
  }

  send(id: string, node: string, message: LeaderMessage, records?: Records): void {
    this.substreams.send(node, [id, message], records && createGatherList(records));
  }

  now(): number {
    return this.context.clock.now;
  }

  createRandomId(): number {
    return randomInt(2 ** 47);
  }

  getPeer(node: string): Incarnation | undefined {
    return this.context.peers.getPeer(node);
  }

  getReportedPeers(node: string): readonly Incarnation[] | undefined {
    return this.connectivity.getReportedPeers(node);
  }

  /** The peers of a stalled process close their links, so after its own stall this node first dials them again. */
  isUnreachable(node: string): boolean {
    const { peers, clock } = this.context;
    if (!peers.isUnreachable(node)) return false;
    if (peers.isConnectionRefused(node) || !clock.hasRecentlyStalled) return true;
    clock.scheduleNextTick(this.reconcileReplicas);
    return false;
  }

  isOnline(node: string): boolean {
    return this.context.members.online.has(node);
  }

  hasCapacity(node: string, wake: () => void): boolean {
    return this.context.peers.getLink(node)?.hasCapacity(wake) ?? false;
  }

  getThrottle(node: string): CatchUpThrottle {
    if (!this.throttles.has(node)) this.throttles.set(node, new CatchUpThrottle());
    return this.throttles.get(node)!;
  }

  isDiskExhausted(): boolean {
    return this.context.store.diskBudget.isExhausted;
  }

  onFlushed(callback: () => void): void {
    this.context.store.onDurable((isDurable) => {
      if (isDurable) this.flushGate.run(callback);
    });
  }

  scheduleEndOfIteration(task: () => void): void {
    scheduleEndOfIteration(task);
  }

  scheduleNextTick(task: () => void): void {
    this.context.clock.scheduleNextTick(task);
  }

  private readonly reconcileReplicas = (): void => {
    const { clock } = this.context;
    if (clock.hasRecentlyStalled) clock.scheduleNextTick(this.reconcileReplicas);
    else void forEachYielding(this.replicas.values(), (replica) => replica.reconcile());
  };
}
