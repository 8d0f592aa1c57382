import { createRandomToken } from '../../broker/definitions/names.ts';
import { LocalDefinitionStore } from '../../broker/definitions/store.ts';
import type { Change } from '../../broker/definitions/types.ts';
import { BACKUP_ORIGIN_KEY } from '../../storage/backup/stream.ts';
import type { Store } from '../../storage/store.ts';
import { StartupError } from '../../support/startup-error.ts';
import type { Keyspace } from '../etcd/keyspace.ts';
import { deriveKey } from '../transport/peer-handshake.ts';
import type { Incarnation } from '../replication/assignment.ts';
import {
  waitForBootstrap,
  importLocalDefinitions,
  bootstrapCluster,
  readCluster,
  computeClusterSignature,
} from './bootstrap.ts';
import { GENERATIONS_PREFIX, type DirectoryGenerations } from '../etcd/keys.ts';
import { type Membership, readMembership, saveMembership } from './membership.ts';
import { inspectEtcd, ROLLBACK_ADVICE } from './rollback-guard.ts';

/** A node may start several times with an empty directory, as after a failed mount, before its own is restored. */
const MAX_RECORDED_DIRECTORIES = 100;

export type JoinResult = {
  self: Incarnation;
  key: Buffer;
  membership: Membership;
  otherGenerations: DirectoryGenerations;
  isStaleDirectory: boolean;
};

type JoinOptions = { node: string; secret: string; store: Store; keyspace: Keyspace };

async function loadLocalDefinitions(store: Store): Promise<Change[]> {
  const localDefinitions: Change[] = [];
  await new LocalDefinitionStore(store).load((change) => localDefinitions.push(change));
  return localDefinitions;
}

/** Returns the id of the cluster that the directory is a backup of, if it is one. */
async function readBackupOrigin(store: Store): Promise<string | undefined> {
  let clusterId: string | undefined;
  await store.readMetadata(BACKUP_ORIGIN_KEY, (_key, value) => (clusterId = (value as { cluster?: string }).cluster));
  return clusterId;
}

/** Validates that the data directory may join as `node`, and bootstraps the cluster if etcd has none. */
export async function validateJoin({ node, secret, store, keyspace }: JoinOptions): Promise<JoinResult> {
  const savedMembership = await readMembership(store);
  const localDefinitions = savedMembership ? [] : await loadLocalDefinitions(store);
  if (!savedMembership)
    await bootstrapCluster(keyspace, {
      node,
      secret,
      directory: localDefinitions.length > 0 ? store.identity : undefined,
    });
  const { cluster, revision } = await readCluster(keyspace);
  if (!cluster || (savedMembership && savedMembership.cluster !== cluster.id)) {
    throw new StartupError(
      'the data directory belongs to another cluster than this etcd holds; check --etcd and --data-dir',
    );
  }
  if (savedMembership && savedMembership.node !== node) {
    throw new StartupError(`the data directory belongs to node '${savedMembership.node}'; check --node and --data-dir`);
  }
  const key = await deriveKey(secret, cluster.id);
  if (computeClusterSignature(key) !== cluster.signature)
    throw new StartupError("LEVERET_CLUSTER_SECRET is not this cluster's secret");

  const isBootstrapNode = cluster.founder === store.identity;
  const hasQueues = localDefinitions.some(({ definition }) => definition.kind === 'queue');
  if (!isBootstrapNode && hasQueues && (await readBackupOrigin(store)) !== cluster.id) {
    throw new StartupError(
      "the data directory holds a single node's queues, and only a cluster's first node can import those; choose an empty --data-dir",
    );
  }

  const recorded = Object.entries(
    ((await keyspace.get(GENERATIONS_PREFIX + node)).value ?? {}) as DirectoryGenerations,
  );
  // A stale assignment may list replicas as in sync that have since fallen behind, and would overwrite current ones.
  const rollback = savedMembership && (await inspectEtcd(keyspace, savedMembership)).rollback;
  if (rollback) {
    throw new StartupError(
      `etcd is older than the data directory, as after a restore: ${rollback}. Following it could lose messages; ${ROLLBACK_ADVICE}`,
    );
  }
  const isTrusted =
    savedMembership &&
    (isBootstrapNode ||
      recorded.some(([disk, generation]) => disk === savedMembership.disk && generation <= savedMembership.mark));
  const membership = isTrusted
    ? savedMembership
    : { ...savedMembership, cluster: cluster.id, node, disk: createRandomToken(), mark: 0, markInEtcd: undefined };
  const self = { node, run: createRandomToken(), disk: membership.disk };
  if (isBootstrapNode) {
    await saveMembership(store, membership);
    await importLocalDefinitions(
      keyspace,
      cluster,
      revision,
      savedMembership ? await loadLocalDefinitions(store) : localDefinitions,
      self,
    );
  }
  await waitForBootstrap(keyspace, cluster.id);
  const otherGenerations = Object.fromEntries(
    recorded.filter(([disk]) => disk !== self.disk).slice(-MAX_RECORDED_DIRECTORIES),
  );
  return { self, key, membership, otherGenerations, isStaleDirectory: recorded.length > 0 && !isTrusted };
}
