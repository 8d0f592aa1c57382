/** The value that etcd stores for each queue. It changes only by compare-and-swap. */
export type Assignment = {
  leader: string;
  /** The leader's incarnation id. A restarted leader must win a new epoch like any other replica. */
  run: string;
  epoch: number;
  /** The nodes that store a replica, including the leader. */
  copies: string[];
  /** The ids of the replicas known to have every confirmed message. No other replica may lead. */
  inSync: string[];
  minInSync: number;
  /** Set if the queue's replicas do not survive a process restart. */
  transient?: true;
  /** Set by a leadership transfer: the delivered watermark of each log for which the next leader may rely on it. */
  delivered?: [lane: string, below: number][];
  /** Set if the leader was chosen because it had more records than the previous leader. */
  wasAhead?: true;
};

/** As the value of `run`, makes the in-sync replicas elect a leader. */
export const NO_INCARNATION = '';

/** An assignment and etcd's revision of it. */
export type VersionedAssignment = { assignment: Assignment; revision: number };

/**
 * One process of a node. `run` is its incarnation id. `disk` is its directory id, which changes whenever the directory
 * may have lost data.
 */
export type Incarnation = { node: string; run: string; disk: string };

/** Identifies one replica, so that a node which restarts without its data does not count as that replica. */
export const getReplicaId = ({ node, run, disk }: Incarnation, transient: boolean | undefined): string =>
  `${node}/${transient ? run : disk}`;

export const getReplicaNode = (replicaId: string): string => replicaId.slice(0, replicaId.indexOf('/'));

export const findReplicaId = (node: string, replicaIds: string[]): string | undefined =>
  replicaIds.find((replicaId) => getReplicaNode(replicaId) === node);

export function createNextAssignment(current: Assignment, leader: Pick<Incarnation, 'node' | 'run'>): Assignment {
  const { node, run } = leader;
  return { ...current, leader: node, run, epoch: current.epoch + 1, delivered: undefined, wasAhead: undefined };
}

/** Assigns the queue to a `leader` that may lack messages. All other replicas must resynchronize from it. */
export function createUncleanAssignment(current: Assignment, leader: Incarnation): Assignment {
  const replicaNodes = [...new Set([leader.node, ...current.copies])];
  return {
    ...createNextAssignment(current, leader),
    copies: replicaNodes,
    inSync: [getReplicaId(leader, current.transient)],
  };
}

/**
 * Excludes the failing replicas if at least `minInSync` remain. Otherwise nothing is confirmed without them, so they
 * stay in sync and any of them may lead later.
 */
export function excludeFailingReplicas(
  inSync: string[],
  minInSync: number,
  isFailing: (replicaId: string) => boolean,
): string[] {
  const healthy = inSync.filter((replicaId) => !isFailing(replicaId));
  return healthy.length >= minInSync ? healthy : inSync;
}
