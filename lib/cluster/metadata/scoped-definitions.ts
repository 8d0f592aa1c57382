import { setTimeout as sleep } from 'node:timers/promises';
import type { Broker } from '../../broker/broker.ts';
import { describeResource } from '../../broker/definitions/names.ts';
import type { DefinitionStore, DefinitionTransaction } from '../../broker/definitions/store.ts';
import type { Change, QueueDefinition } from '../../broker/definitions/types.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { ClusterContext } from '../context.ts';
import { defineRpc, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { tryTransaction } from './definition-batcher.ts';
import { AutoDeleteSweeper } from './auto-delete-sweeper.ts';
import { ConflictDetector } from './scoped-conflicts.ts';
import { invertAdditions, type QueueOperation, splitChanges } from './scoped-operations.ts';
import { ScopedSync } from './scoped-sync.ts';
import { ScopedTable } from './scoped-table.ts';

/** Exceeds the timeout of an etcd call, since a conflicting change may be waiting for one. */
const CONFLICT_TIMEOUT_MS = 8000;
const MAX_RETRY_DELAY_MS = 200;

/**
 * Adds node-scoped queues to the store of shared definitions. The owner executes an operation at once and waits for the
 * reachable nodes. If one reports a conflict, the owner reverts the operation and the transaction runs again.
 */
export class ScopedDefinitions implements DefinitionStore {
  private readonly context: ClusterContext;
  private readonly shared: DefinitionStore;
  private readonly broker: Broker;
  private readonly table: ScopedTable;
  private readonly conflicts: ConflictDetector;
  private readonly sync: ScopedSync;
  private readonly sweeper: AutoDeleteSweeper;
  /** Commits operations on their owner. Resolves to false after a conflict. */
  private readonly requestCommit: Rpc<QueueOperation[], boolean>;

  constructor({ context, replicaManager }: ClusterQueueManager, shared: DefinitionStore, broker: Broker) {
    this.context = context;
    this.shared = shared;
    this.broker = broker;
    this.table = new ScopedTable(context, broker.vhosts, {
      onOwnRemoval: (operation) => void this.sync.broadcastOperations([operation]).catch(() => {}),
      onNameLost: (definition) => this.closeOwningConnection(definition),
    });
    this.conflicts = new ConflictDetector(this.table, broker.vhosts);
    this.sync = new ScopedSync(context, replicaManager.connectivity, this.table, this.conflicts);
    this.sweeper = new AutoDeleteSweeper(context, broker);
    this.requestCommit = defineRpc(context.peers, 'scoped-commit', (operations: QueueOperation[]) =>
      this.commitLocalOperations(operations),
    );
  }

  async load(apply: (change: Change) => void): Promise<void> {
    const { table } = this;
    let isRetryScheduled = false;
    await this.shared.load((change) => {
      table.prepareSharedChange(change);
      apply(change);
      if (isRetryScheduled) return;
      isRetryScheduled = true;
      queueMicrotask(() => {
        isRetryScheduled = false;
        table.applyBlocked();
      });
    });
    table.applyToBroker = apply;
    table.applyBlocked();
  }

  /** Call at startup. Resolves once this node has the node-scoped queues of the linked nodes. */
  waitForSnapshots(): Promise<void> {
    return this.sync.waitForPendingRequests();
  }

  async runTransaction(transaction: DefinitionTransaction): Promise<void> {
    const deadline = performance.now() + CONFLICT_TIMEOUT_MS;
    // A transaction may be submitted while a change is being applied, and must observe the whole change.
    await Promise.resolve();
    for (
      let delayMs = 5;
      !(await this.attemptTransaction(transaction));
      delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)
    ) {
      if (performance.now() > deadline) {
        throw new AmqpError(
          'RESOURCE_LOCKED',
          `the change of an exclusive queue conflicted with another node's definitions for ${CONFLICT_TIMEOUT_MS} ms`,
        );
      }
      await sleep(delayMs);
    }
  }

  /** Resolves to false if `transaction` must run again. */
  private async attemptTransaction(transaction: DefinitionTransaction): Promise<boolean> {
    // A transaction that fails or is a no-op here may not be after the shared transactions queued before it.
    let { shared, scoped } = splitChanges(tryTransaction(transaction), this.table);
    if (shared.length > 0 || scoped.length === 0) {
      const computeSharedChanges = (): Change[] => {
        this.conflicts.releaseChanges(transaction);
        ({ shared, scoped } = splitChanges(transaction(), this.table));
        this.conflicts.reserveChanges(transaction, shared);
        return shared;
      };
      await this.shared.runTransaction(computeSharedChanges).finally(() => this.conflicts.releaseChanges(transaction));
      // Without shared changes, operations must run in the same iteration as their transaction, so that it is valid.
      if (shared.length === 0 && scoped.length > 0) return false;
      // The removal of an exchange or a vhost has already applied some of `scoped` on every node.
      scoped = scoped.filter((operation) => !this.table.isAbsent(operation));
    }
    if (scoped.length > 0) return this.commitOperations(scoped);
    // The caller may depend on a declaration from another channel that is still being broadcast.
    if (shared.length === 0) await this.sync.waitForPendingRequests();
    return true;
  }

  private async commitOperations(operations: QueueOperation[]): Promise<boolean> {
    const { self } = this.context;
    const byOwner = Map.groupBy(operations, ({ id }) => this.table.queues.get(id)?.owner.node ?? self.node);
    const results = await Promise.all(Array.from(byOwner, ([node, group]) => this.requestCommit(node, group)));
    return !results.includes(false);
  }

  private async commitLocalOperations(operations: QueueOperation[]): Promise<boolean> {
    const { table, conflicts } = this;
    if (
      !(await this.executeLocalOperations(operations)) ||
      operations.some((operation) => conflicts.hasConflict(operation))
    ) {
      await this.executeLocalOperations(invertAdditions(operations));
      return false;
    }
    for (const { id } of operations) if (table.queues.has(id)) table.queues.get(id)!.isEstablished = true;
    await this.sweeper.sweepExchanges();
    return true;
  }

  private async executeLocalOperations(operations: QueueOperation[]): Promise<boolean> {
    const { self, definitions } = this.context;
    if (operations.length === 0) return true;
    // Sent first: executing an operation can cause others, which must follow it on each link.
    const isAccepted = this.sync.broadcastOperations(operations);
    for (const operation of operations) this.table.executeOperation(self, definitions.head, operation);
    return isAccepted;
  }

  private closeOwningConnection({ vhost, name, owner }: QueueDefinition): void {
    const detail = `exclusive ${describeResource('queue', name, vhost)} was deleted, because an unreachable node had declared that name`;
    this.context.log.warn(detail);
    queueMicrotask(() => this.broker.connections.get(owner!)?.close(new AmqpError('CONNECTION_FORCED', detail)));
  }
}
