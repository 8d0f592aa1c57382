import type { DefinitionStore, DefinitionTransaction } from '../../broker/definitions/store.ts';
import type { Change, Definition } from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { ClusterContext } from '../context.ts';
import { EtcdUnavailableError } from '../etcd/errors.ts';
import { type KeyValue, MAX_COMPARED_KEYS, type KeyWrite } from '../etcd/keyspace.ts';
import { defineRpc, ignoreUnreachable, type Rpc } from '../transport/rpc.ts';
import { createUnknownOutcomeError, requireWritableEtcd } from '../etcd/write-probe.ts';
import type { DefinitionTable } from './definition-table.ts';
import { groupAtomicChanges, type Placer, splitIntoTransactions } from './definition-writes.ts';
import { HEAD_KEY } from '../etcd/keys.ts';
import { DefinitionBatcher } from './definition-batcher.ts';

const LINK_TIMEOUT_MS = 3000;
/** A frozen etcd applies a timed-out write when it resumes, so a write after this much idle time follows a probe. */
const PROBE_AFTER_MS = 100;
/** Clients change these kinds at a high rate. A change of any other kind is recorded on disk before the response. */
const TOPOLOGY_KINDS = new Set(['queue', 'exchange', 'binding']);

/** A transaction that took the definitions from one revision to the next. */
type DefinitionCommit = { from: number; to: number; items: KeyValue[] };

type Dependencies = { getVhosts: () => ReadonlyMap<string, Vhost>; createPlacer: () => Placer };

/** Stores definitions in etcd. A transaction commits only if `HEAD_KEY` is unchanged since it ran. */
export class EtcdDefinitionStore implements DefinitionStore {
  private readonly context: ClusterContext;
  private readonly table: DefinitionTable;
  private readonly dependencies: Dependencies;
  private readonly requestHead: Rpc<string, number>;
  private readonly sendCommit: Rpc<DefinitionCommit, void>;
  private readonly batcher: DefinitionBatcher;
  private lastResponseAtMs = -Infinity;
  /** The latest revision broadcast to the linked nodes, and the promise of their responses. */
  private pendingBroadcast = { revision: 0, done: Promise.resolve() as Promise<unknown> };

  constructor(context: ClusterContext, dependencies: Dependencies) {
    const { peers, definitions: table } = context;
    this.context = context;
    this.table = table;
    this.dependencies = dependencies;
    this.batcher = new DefinitionBatcher(dependencies.getVhosts, (changes) => this.write(changes));
    this.sendCommit = defineRpc(peers, 'definitions', (commit: DefinitionCommit) => this.applyCommit(commit));
    this.requestHead = defineRpc(peers, 'newcomer', async (node: string) => {
      await peers.changed.waitUntil(() => peers.getPeer(node) !== undefined, LINK_TIMEOUT_MS);
      return table.head;
    });
  }

  /**
   * Call at startup. Resolves once this node has its peers' latest revision and they include it in their broadcasts.
   */
  async syncWithPeers(): Promise<void> {
    const { self, peers, members } = this.context;
    const isSettled = (node: string): boolean =>
      node === self.node || !!peers.getPeer(node) || peers.isUnreachable(node);
    await peers.changed.waitUntil(() => members.names.every(isSettled), LINK_TIMEOUT_MS);
    const heads = await Promise.all(
      peers.nodes.map((node) => this.requestHead(node, self.node).catch(ignoreUnreachable)),
    );
    await this.requireRevision(Math.max(0, ...heads.map((head) => head ?? 0)));
  }

  /** Moves the definitions that an older release stored under keys other than their current ones. */
  async migrateKeys(): Promise<void> {
    const { table } = this;
    for (let writes; (writes = table.findKeyMigration());) await this.commit(table.head, writes);
  }

  async load(apply: (change: Change) => void): Promise<void> {
    this.table.subscribe(apply);
  }

  async runTransaction(transaction: DefinitionTransaction): Promise<void> {
    await this.batcher.runTransaction(transaction);
    // Even after a no-op, the caller may depend on a declaration from another node that is still being broadcast.
    const { head } = this.table;
    if (this.pendingBroadcast.revision < head) this.broadcastCommit({ from: head, to: head, items: [] });
    await this.pendingBroadcast.done;
  }

  private async write(changes: Change[]): Promise<boolean> {
    let head: number | undefined = this.table.head;
    const getRevision = (definition: Definition): number => this.table.getRevision(definition);
    for (const writes of splitIntoTransactions(
      groupAtomicChanges(changes),
      this.dependencies.createPlacer(),
      getRevision,
    )) {
      head = await this.commit(head, writes);
      if (head === undefined) return false;
    }
    if (changes.some(({ definition }) => !TOPOLOGY_KINDS.has(definition.kind))) await this.context.guard.saveRecords();
    return true;
  }

  /** Resolves to the new head, or after a conflict to undefined, once this node has applied the conflicting change. */
  private async commit(from: number, changes: KeyWrite[]): Promise<number | undefined> {
    const { keyspace, assignments, guard } = this.context;
    keyspace.client.requireReachable();
    if (performance.now() - this.lastResponseAtMs > PROBE_AFTER_MS) await requireWritableEtcd(this.context);
    const writes = [...changes, { key: HEAD_KEY, value: 0 }];
    // A queue that was found unused or empty is not deleted if its leader has changed since. Only the later partitions
    // of a partitioned queue can exceed `MAX_COMPARED_KEYS`, and the comparison of its first partitions covers them.
    const alsoUnchanged = assignments.getKnownRevisions(changes).slice(0, MAX_COMPARED_KEYS);
    const result = await keyspace
      .compareAndSwap({ key: HEAD_KEY, revision: from, writes, alsoUnchanged })
      .catch((error: unknown) => {
        if (!(error instanceof EtcdUnavailableError)) throw error;
        throw createUnknownOutcomeError(
          `the change (etcd is unavailable: ${keyspace.client.unavailableReason ?? 'no response'})`,
        );
      });
    this.lastResponseAtMs = performance.now();
    if (!result.isDone) {
      if (result.found.revision <= from) await guard.verifyEtcd();
      if (result.found.revision === from) await assignments.reloadKeys(alsoUnchanged);
      await this.requireRevision(result.found.revision);
      return undefined;
    }
    const { revision } = result;
    const commit = { from, to: revision, items: writes.map((write) => ({ ...write, revision })) };
    this.broadcastCommit(commit);
    await this.applyCommit(commit);
    return revision;
  }

  private broadcastCommit(commit: DefinitionCommit): void {
    const responses = this.context.peers.nodes.map((node) => this.sendCommit(node, commit).catch(ignoreUnreachable));
    const broadcast = (this.pendingBroadcast = { revision: commit.to, done: Promise.all(responses) });
    broadcast.done.catch(() => (broadcast.revision = 0));
  }

  /** Applies a commit sent by the node that made it, which is faster than the watch and works without etcd. */
  private async applyCommit({ from, to, items }: DefinitionCommit): Promise<void> {
    const { table, context } = this;
    // The preceding commit may still be in flight from a third node.
    if (table.head < from) await this.requireRevision(from);
    if (table.head === from) for (const cache of [context.tombstones, context.assignments, table]) cache.apply(items);
    return this.requireRevision(to);
  }

  private async requireRevision(revision: number): Promise<void> {
    const { table, context } = this;
    if (await table.waitForRevision(revision)) return;
    throw new AmqpError('RESOURCE_ERROR', `node '${context.self.node}' cannot read the latest definitions from etcd`);
  }
}
