import { createRandomToken } from '../../broker/definitions/names.ts';
import { MEMBERSHIP_KEY } from '../../broker/definitions/store.ts';
import type { Store } from '../../storage/store.ts';

/**
 * A data directory's record of its cluster. `mark` is the generation, and is written here before it is written to etcd.
 */
export type Membership = {
  cluster: string;
  node: string;
  disk: string;
  mark: number;
  markInEtcd?: number;
  /** The latest observed revision of `HEAD_KEY`, and the latest observed change of a durable queue's assignment. */
  headRevision?: number;
  lastAssignment?: { id: string; revision: number };
  /** A random token, set from `acceptRollback` until a start has quarantined the replicas that etcd would discard. */
  acceptedRollback?: string;
};

export const saveMembership = (store: Store, membership: Membership): Promise<void> =>
  store.writeMetadata([[MEMBERSHIP_KEY, { ...membership }]]);

export async function readMembership(store: Store): Promise<Membership | undefined> {
  let membership: Membership | undefined;
  await store.readMetadata(MEMBERSHIP_KEY, (_key, value) => (membership = value as Membership));
  return membership;
}

/** Removes what the directory has recorded of etcd, so that its next start follows an older one. */
export function acceptRollback(store: Store, { cluster, node, disk, mark }: Membership): Promise<void> {
  return saveMembership(store, { cluster, node, disk, mark, acceptedRollback: createRandomToken() });
}
