/** The keys that a cluster keeps in etcd, and their values. */

export const CLUSTER_KEY = 'cluster';
/** Written with every change of definitions, so that comparing its revision orders them. */
export const HEAD_KEY = 'head';
export const DEFINITION_KEY_PREFIX = 'definition/';
export const ASSIGNMENT_PREFIX = 'assignment/';
export const MEMBER_PREFIX = 'member/';
export const ONLINE_PREFIX = 'online/';
export const GENERATIONS_PREFIX = 'disk/';
/** Followed by a queue's id. Written by the transaction that deletes the queue. */
export const TOMBSTONE_PREFIX = 'deleted/';
/** Followed by a node's name. The value is the `HEAD_KEY` revision up to which its directory reflects all deletions. */
export const APPLIED_PREFIX = 'applied/';

/** `created` is the revision of the deleted definition. */
export type Tombstone = { created: number };

export type ClusterRecord = {
  id: string;
  /** Verifies a node's cluster secret. */
  signature: string;
  /** The identity of the directory whose definitions are still being imported. Other nodes wait for the import. */
  founder?: string;
  /** The node of `founder`, which may restart the bootstrap with another directory. */
  founderNode?: string;
};

/** Stored until `cluster forget` removes the node. */
export type ClusterMember = { address: string; zone?: string; capabilities?: readonly string[] };

/** Stored while the node renews its lease. `stopping` transfers leadership, and `draining` also moves replicas. */
export type NodeLease = { run: string; machine: string; address: string; leaving?: 'draining' | 'stopping' };

/** The latest generation of each of a node's directory ids, oldest first. A lower one on disk means a rollback. */
export type DirectoryGenerations = Record<string, number>;
