import type { Broker } from '../../broker/broker.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ClusterControl } from './status-types.ts';
import type { QuarantineControl } from './quarantine-types.ts';

/** A management RPC between nodes. It and its response must be JSON-serializable. */
export type ManagementRequest = { name: string; input: unknown };

/** The management API's interface to the cluster. */
export interface ClusterView {
  /** A single node has none. */
  readonly control?: ClusterControl;
  /** A single node has none. */
  readonly quarantine?: QuarantineControl;
  /** The members apart from this one. */
  listOtherNodes(): { name: string; running: boolean }[];
  /** Resolves to the response of the handler on `node`. Rejects within seconds if the node does not respond. */
  callNode(node: string, request: ManagementRequest): Promise<unknown>;
  /** Sets the handler of other nodes' requests. */
  setRequestHandler(handler: (request: ManagementRequest) => Promise<unknown>): void;
  /** Returns the current or last leader of `queue`. It is called for every queue of a list, so it must be cheap. */
  getLeader(queue: Queue): string;
  isDown(queue: Queue): boolean;
  /** Refreshes the cached stats of the queues that other nodes lead. Never rejects. */
  refreshQueueStats(): Promise<void>;
  /** The frames of a backup of all durable queues, and of the definitions that `broker` has at that instant. */
  createBackup(broker: Broker): AsyncGenerator<Buffer, void>;
}
