/** The request and response bodies of `/api/cluster`. */

export type ClusterNodeInfo = {
  name: string;
  address: string;
  zone?: string;
  /** An `unreachable` node holds a lease in etcd, but the responding node has no link to it. */
  state: 'running' | 'draining' | 'unreachable' | 'down';
  /** The difference in version or settings that prevents a link to the node. */
  link_error?: string;
  leaders: number;
  mirrors: number;
};

export type MirrorInfo = {
  node: string;
  state: 'in-sync' | 'syncing' | 'down';
  /** The number of the leader's messages that have not been sent to this follower. */
  lag: number;
  /** From 0 to 1. */
  progress: number;
};

/** The queue that a partition belongs to or, without `partition`, the exchange whose messages are deferred. */
export type InternalQueueParent = { of: string; partition?: number };

export type ClusterQueueInfo = {
  vhost: string;
  name: string;
  hidden?: InternalQueueParent;
  leader: string;
  epoch: number;
  /** `degraded` lacks a replica, `waiting` has too few in sync to confirm, `down` has no leader. */
  state: 'healthy' | 'degraded' | 'waiting' | 'down';
  min_in_sync: number;
  mirrors: MirrorInfo[];
  /** The names in its `ha-mode: nodes` policy that are not members. They make it `degraded`. */
  unknown_nodes?: string[];
};

/** `time` is in milliseconds. A `handover` was planned, a `failover` was not. */
export type Promotion = {
  time: number;
  vhost: string;
  queue: string;
  hidden?: InternalQueueParent;
  from: string;
  to: string;
  epoch: number;
  cause: 'failover' | 'handover';
};

export type ClusterStatus = {
  /** The responding node. */
  node: string;
  etcd: 'reachable' | 'unreachable';
  /** The sizes are those of the etcd member that is nearest to its quota. */
  etcd_storage: {
    alarms: string[];
    size_bytes?: number;
    size_in_use_bytes?: number;
    quota_bytes?: number;
    problems: string[];
  };
  /** The count on the responding node. */
  quarantined_queues: number;
  /** Faults that need an operator, apart from the states of etcd, nodes and queues. They include those of `etcd_storage`. */
  problems: string[];
  nodes: ClusterNodeInfo[];
  queue_totals: Record<ClusterQueueInfo['state'], number>;
  /** The cluster's latest 100, newest first. */
  promotions: Promotion[];
  /** The latest since the responding node started. */
  rebalance?: RebalanceStatus;
};

/** `concurrency` is how many queues move their replicas at a time. `wait` is true by default. */
export type RebalanceOptions = { dry_run?: boolean; leaders_only?: boolean; concurrency?: number; wait?: boolean };

/** `replicas` includes the leader. */
export type QueueNodes = { leader: string; replicas: string[] };
export type PlannedMove = {
  vhost: string;
  queue: string;
  hidden?: InternalQueueParent;
  from: QueueNodes;
  to: QueueNodes;
};

export type RebalanceStatus = {
  state: 'running' | 'done' | 'failed' | 'cancelled';
  error?: string;
  /** The coordinator. */
  node: string;
  /** In milliseconds. */
  started_at: number;
  /** These two count queues. */
  replicas_planned: number;
  replicas_moved: number;
  leaders_planned: number;
  /** How many leaders have moved. */
  moved: number;
};

/** Without `accept_loss`, only a queue that has a leader is moved, and only to an in-sync follower. */
export type PromotionBody = { node: string; accept_loss?: boolean };

/** The cluster's administrative operations. They reject with `AmqpError`. */
export interface ClusterControl {
  getStatus(): ClusterStatus;
  listQueues(): Promise<ClusterQueueInfo[]>;
  drainNode(node: string, draining: boolean): Promise<void>;
  planRebalance(options: RebalanceOptions): Promise<PlannedMove[]>;
  rebalance(options: RebalanceOptions): Promise<RebalanceStatus>;
  cancelRebalance(): Promise<void>;
  forgetNode(node: string): Promise<void>;
  promoteReplica(vhost: string, queue: string, body: PromotionBody): Promise<void>;
}
