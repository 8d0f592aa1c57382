import { setTimeout as sleep } from 'node:timers/promises';
import type { Store } from '../../storage/store.ts';
import type { Logger } from '../../support/logger.ts';
import { EtcdUnavailableError } from '../etcd/errors.ts';
import type { KeyValue, Keyspace } from '../etcd/keyspace.ts';
import {
  ASSIGNMENT_PREFIX,
  CLUSTER_KEY,
  type ClusterRecord,
  GENERATIONS_PREFIX,
  type DirectoryGenerations,
  HEAD_KEY,
} from '../etcd/keys.ts';
import { type Membership, saveMembership } from './membership.ts';

/** A metadata write delays confirms, so observations are batched. */
const SAVE_DELAY_MS = 200;
const RECHECK_DELAY_MS = 250;

export const ROLLBACK_ADVICE =
  "stop all nodes, then restore the right etcd or see 'leveret cluster accept-rollback --help'";

/** `rollback` describes what etcd lacks. `generations` is the node's key under `GENERATIONS_PREFIX`. */
type EtcdInspection = { rollback: string | undefined; generations: KeyValue };

/**
 * Compares keys, not etcd's revision, with what `membership` has recorded of them: a restore can raise the revision,
 * but leaves each key with its old value and modification revision.
 */
async function inspectOnce(keyspace: Keyspace, membership: Membership): Promise<EtcdInspection> {
  const { cluster: clusterId, node, disk, markInEtcd = 0, headRevision = 0, lastAssignment } = membership;
  const keys = [
    CLUSTER_KEY,
    HEAD_KEY,
    GENERATIONS_PREFIX + node,
    ...(lastAssignment ? [ASSIGNMENT_PREFIX + lastAssignment.id] : []),
  ];
  const { items, regression } = await keyspace.inspectKeys(keys);
  const [cluster, head, generations, assignment] = items;

  function describeRollback(): string | undefined {
    if ((cluster.value as ClusterRecord | undefined)?.id !== clusterId) return `it does not hold cluster ${clusterId}`;
    if (head.revision < headRevision) return `its definitions have revision ${head.revision}, not ${headRevision}`;
    // 'cluster forget' deletes the key, so its absence proves nothing.
    const generation = (generations.value as DirectoryGenerations | undefined)?.[disk] ?? Infinity;
    if (generation < markInEtcd) return `it has generation ${generation} of node '${node}', not ${markInEtcd}`;
    // The transaction that deletes an assignment writes `HEAD_KEY`.
    if (lastAssignment && (assignment.revision || head.revision) < lastAssignment.revision) {
      return `it lacks revision ${lastAssignment.revision} of the assignment of queue ${lastAssignment.id}`;
    }
    return regression;
  }
  return { rollback: describeRollback(), generations };
}

/** Reports a rollback only if a second read, from the next endpoint, confirms it: one read may be stale. */
export async function inspectEtcd(keyspace: Keyspace, membership: Membership): Promise<EtcdInspection> {
  const first = await inspectOnce(keyspace, membership);
  if (!first.rollback) return first;
  keyspace.client.rotateEndpoint();
  await sleep(RECHECK_DELAY_MS);
  return inspectOnce(keyspace, membership);
}

type Dependencies = { keyspace: Keyspace; store: Store; log: Logger };

/** Records the latest changes that this node has seen in etcd, and suspends the use of an etcd that lacks them. */
export class RollbackGuard {
  private readonly dependencies: Dependencies;
  private readonly membership: Membership;
  private saveTimer: NodeJS.Timeout | undefined = undefined;
  private isStopped = false;

  constructor(dependencies: Dependencies, membership: Membership) {
    this.dependencies = dependencies;
    this.membership = membership;
  }

  recordHead(revision: number): void {
    if (revision <= (this.membership.headRevision ?? 0)) return;
    this.membership.headRevision = revision;
    this.scheduleSave();
  }

  recordAssignment(id: string, revision: number): void {
    if (revision <= (this.membership.lastAssignment?.revision ?? 0)) return;
    this.membership.lastAssignment = { id, revision };
    this.scheduleSave();
  }

  /** Resolves once all that was recorded is on disk. */
  saveRecords(): Promise<void> {
    clearTimeout(this.saveTimer);
    this.saveTimer = undefined;
    return saveMembership(this.dependencies.store, this.membership);
  }

  /**
   * Resolves to the node's generations key. After a rollback it rejects, and suspends other calls until it next
   * succeeds.
   */
  async verifyEtcd(): Promise<KeyValue> {
    const { keyspace, log } = this.dependencies;
    const { client } = keyspace;
    const { rollback, generations } = await inspectEtcd(keyspace, this.membership);
    const wasSuspended = client.suspension !== undefined;
    client.suspension = rollback && `it has lost changes: ${rollback}`;
    if (!client.suspension) {
      if (wasSuspended) log.warn('etcd holds all known changes again');
      return generations;
    }
    if (!wasSuspended) log.error(`etcd is not used, because ${client.suspension}; ${ROLLBACK_ADVICE}`);
    throw new EtcdUnavailableError(client.suspension);
  }

  /** Saves what is pending. No save is scheduled afterwards, since the store closes. */
  async stop(): Promise<void> {
    this.isStopped = true;
    if (this.saveTimer) await this.saveRecords().catch(() => {});
  }

  private scheduleSave(): void {
    if (this.isStopped) return;
    // The store reports its own failure, which ends the node.
    this.saveTimer ??= setTimeout(() => void this.saveRecords().catch(() => {}), SAVE_DELAY_MS);
  }
}
