import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Change } from '../../broker/definitions/types.ts';
import { StartupError } from '../../support/startup-error.ts';
import type { Keyspace, KeyWrite } from '../etcd/keyspace.ts';
import { deriveKey, computeHmac } from '../transport/peer-handshake.ts';
import { type Assignment, getReplicaId, type Incarnation } from '../replication/assignment.ts';
import { splitIntoTransactions } from '../metadata/definition-writes.ts';
import {
  ASSIGNMENT_PREFIX,
  CLUSTER_KEY,
  type ClusterRecord,
  DEFINITION_KEY_PREFIX,
  GENERATIONS_PREFIX,
  HEAD_KEY,
} from '../etcd/keys.ts';

const BOOTSTRAP_TIMEOUT_MS = 60_000;

/** `directory` is the identity of a data directory that has definitions to import. */
type BootstrapOptions = { node: string; secret: string; directory: string | undefined };

export const computeClusterSignature = (key: Buffer): string => computeHmac(key, CLUSTER_KEY);

export async function readCluster(
  keyspace: Keyspace,
): Promise<{ cluster: ClusterRecord | undefined; revision: number }> {
  const { value, revision } = await keyspace.get(CLUSTER_KEY);
  return { cluster: value as ClusterRecord | undefined, revision };
}

/** Creates the cluster if etcd has none, or has only an unfinished bootstrap by `node` from another directory. */
export async function bootstrapCluster(
  keyspace: Keyspace,
  { node, secret, directory }: BootstrapOptions,
): Promise<void> {
  const { cluster, revision } = await readCluster(keyspace);
  if (cluster && (cluster.founderNode !== node || cluster.founder === directory)) return;
  // With a new id, the old directory is rejected if it reappears, and so keeps its messages.
  const id = randomUUID();
  const signature = computeClusterSignature(await deriveKey(secret, id));
  const value: ClusterRecord = { id, signature, founder: directory, founderNode: directory && node };
  const leftovers = cluster
    ? [DEFINITION_KEY_PREFIX, ASSIGNMENT_PREFIX].map((key): KeyWrite => ({ key, isPrefix: true }))
    : [];
  await keyspace.compareAndSwap({ key: CLUSTER_KEY, revision, writes: [...leftovers, { key: CLUSTER_KEY, value }] });
}

/** Imports a single node's definitions into the cluster that it bootstrapped at `revision`. It leads all the queues. */
export async function importLocalDefinitions(
  keyspace: Keyspace,
  { id, signature }: ClusterRecord,
  revision: number,
  changes: Change[],
  self: Incarnation,
): Promise<void> {
  const { node: leader, run } = self;
  const initialAssignment: Assignment = {
    leader,
    run,
    epoch: 1,
    copies: [leader],
    inSync: [getReplicaId(self, false)],
    minInSync: 1,
  };
  const ready = [
    { key: GENERATIONS_PREFIX + leader, value: { [self.disk]: 0 } },
    { key: CLUSTER_KEY, value: { id, signature } },
  ];
  const singletonGroups = changes.map((change) => [change]);
  for (const writes of [
    ...splitIntoTransactions(
      singletonGroups,
      () => initialAssignment,
      () => 0,
    ),
    ready,
  ]) {
    await keyspace.compareAndSwap({ key: CLUSTER_KEY, revision, writes: [...writes, { key: HEAD_KEY, value: 0 }] });
  }
}

/** Resolves once the bootstrap of cluster `id` has finished. */
export async function waitForBootstrap(keyspace: Keyspace, id: string): Promise<void> {
  for (const deadline = performance.now() + BOOTSTRAP_TIMEOUT_MS; ; await sleep(20)) {
    const { cluster } = await readCluster(keyspace);
    if (cluster?.id !== id)
      throw new StartupError('the cluster was bootstrapped again meanwhile; start this node again');
    if (cluster.founder === undefined) return;
    if (performance.now() < deadline) continue;
    throw new StartupError(
      `node '${cluster.founderNode}' has not finished bootstrapping the cluster; start it again, with an empty directory if its own is lost`,
    );
  }
}
