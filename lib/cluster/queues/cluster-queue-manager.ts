import type { Queue, QueueHost } from '../../broker/queue.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import type { ClusterContext } from '../context.ts';
import { serveForwarding } from '../forwarding/service.ts';
import { ReplicaManager } from '../replica-manager.ts';
import { Placement } from '../placement/placement.ts';
import { LocalQuarantine } from '../quarantine/local-quarantine.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { ClusterQueue } from './cluster-queue.ts';
import { LeaderChangeHistory } from './leader-change-history.ts';

/** Manages this node's state for every queue of the cluster. */
export class ClusterQueueManager implements QueueHost {
  readonly context: ClusterContext;
  readonly replicaManager: ReplicaManager;
  readonly placement: Placement;
  readonly quarantine: LocalQuarantine;
  /** By id. */
  readonly queues = new Map<string, ClusterQueue>();
  readonly leaderChanges: LeaderChangeHistory;
  /** Notified when any queue's assignment changes. */
  readonly reassigned = new AsyncCondition();
  private reconciliation: Promise<void> | undefined = undefined;
  private needsReconciliation = false;

  constructor(context: ClusterContext) {
    const { assignments, peers, members } = context;
    this.context = context;
    this.replicaManager = new ReplicaManager(context);
    this.leaderChanges = new LeaderChangeHistory(context);
    this.quarantine = new LocalQuarantine(context);
    this.placement = new Placement(context);
    assignments.on('change', (id, current) => this.queues.get(id)?.update(current));
    peers.on('change', () => void this.reconcileAll());
    members.on('change', () => void this.reconcileAll());
    this.replicaManager.connectivity.on('change', () => void this.reconcileAll());
    serveForwarding(this);
  }

  createEngine(queue: Queue): ClusterQueue {
    const { id } = queue.definition;
    this.quarantine.releaseReplica(id);
    const engine = new ClusterQueue(queue, this, this.context.assignments.get(id)!);
    this.queues.set(id, engine);
    return engine;
  }

  dropStorage({ definition }: Queue): void {
    this.queues.delete(definition.id);
    this.quarantine.handleRemoval(definition);
  }

  /** Resolves once every queue has been reconciled with the current state of the nodes. */
  reconcileAll(): Promise<void> {
    this.needsReconciliation = true;
    return (this.reconciliation ??= this.runReconciliation());
  }

  stop(): void {
    for (const replica of this.replicaManager.replicas.values()) replica.stop();
  }

  private async runReconciliation(): Promise<void> {
    await Promise.resolve();
    while (this.needsReconciliation) {
      this.needsReconciliation = false;
      await forEachYielding(this.queues.values(), (queue) => queue.reconcile());
    }
    this.reconciliation = undefined;
  }
}
