import type { Queue } from './queue.ts';
import type { ConfirmTracker } from './confirm-tracker.ts';
import type { Vhost } from './vhost.ts';

export type DeletionConditions = { ifUnused?: boolean; ifEmpty?: boolean };

/** Operations that are synchronous on a single node, and need coordination between the nodes of a cluster. */
export interface ClusterCoordinator {
  /** Whether the queue may have a consumer, also one that cannot reach its leader just now. */
  mayHaveConsumers(queue: Queue): Promise<boolean>;
  /**
   * Rejects unless `queue` meets `conditions`. Otherwise the queue temporarily accepts no publishes or consumers. A
   * definition transaction may delete it while the returned function reports that it is still closed.
   */
  closeQueue(queue: Queue, conditions: DeletionConditions): Promise<() => boolean>;
  /**
   * Returns a tracker whose publishes take effect atomically at `waitUntilDurable`. A channel that has published
   * outside a transaction passes the same `syncedQueues` for all its commits. The set collects the queues that are
   * known to have accepted those publishes.
   */
  beginCommit(vhost: Vhost, syncedQueues: WeakSet<Queue> | undefined): ConfirmTracker;
}
