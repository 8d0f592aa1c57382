/** The types of `/api/quarantine`. */

/** Stored messages of a queue that etcd does not define, and whose deletion was never recorded. */
export type QuarantinedQueueInfo = {
  id: string;
  vhost: string;
  name: string;
  /** When the first node quarantined its replica, in milliseconds since 1970. */
  time: number;
  /** The replicas on the reachable nodes. */
  replicas: { node: string; messages: number }[];
};

/** `name` replaces the queue's name. `node` selects the replica to recover, by default the most advanced one. */
export type RecoveryBody = { name?: string; node?: string };

/** Rejections are AmqpErrors. */
export interface QuarantineControl {
  listQueues(): Promise<QuarantinedQueueInfo[]>;
  recoverQueue(id: string, body: RecoveryBody): Promise<void>;
  discardQueue(id: string): Promise<void>;
}
