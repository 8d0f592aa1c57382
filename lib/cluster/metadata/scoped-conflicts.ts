import type { Change, ExchangeDefinition, QueueDefinition } from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { getMaxQueues, type Operation } from './scoped-operations.ts';
import { isOlderClaim, type ScopedQueue, type ScopedTable } from './scoped-table.ts';

type Reservation = { queues: QueueDefinition[]; removedExchanges: ExchangeDefinition[] };

/** Detects whether an executed operation races a change that this node is writing to etcd, and must be reverted. */
export class ConflictDetector {
  private readonly reservations = new Map<object, Reservation>();
  private readonly table: ScopedTable;
  private readonly vhosts: ReadonlyMap<string, Vhost>;

  constructor(table: ScopedTable, vhosts: ReadonlyMap<string, Vhost>) {
    this.table = table;
    this.vhosts = vhosts;
  }

  /** Records that `changes` are being written to etcd, replacing the reservation under `key`. */
  reserveChanges(key: object, changes: Change[]): void {
    const reservation: Reservation = { queues: [], removedExchanges: [] };
    for (const { action, definition } of changes) {
      if (action === 'put' && definition.kind === 'queue' && !definition.hidden) reservation.queues.push(definition);
      if (action === 'remove' && definition.kind === 'exchange') reservation.removedExchanges.push(definition);
    }
    this.reservations.set(key, reservation);
  }

  releaseChanges(key: object): void {
    this.reservations.delete(key);
  }

  hasConflict(operation: Operation): boolean {
    if (this.table.isBlocked(operation)) return true;
    if (operation.type === 'declare') return this.hasDeclareConflict(this.table.queues.get(operation.id)!);
    if (operation.type !== 'bind') return false;
    const { vhost, source } = operation.binding;
    return this.reservations
      .values()
      .some(({ removedExchanges }) =>
        removedExchanges.some((exchange) => exchange.vhost === vhost && exchange.name === source),
      );
  }

  private hasDeclareConflict(queue: ScopedQueue): boolean {
    const [definition] = queue.definitions;
    const vhost = this.vhosts.get(definition.vhost)!;
    const reserved = [...this.reservations.values()].flatMap(({ queues }) =>
      queues.filter((other) => other.vhost === vhost.name),
    );
    if (reserved.some(({ name }) => name === definition.name)) return true;
    const freeCount = getMaxQueues(vhost) - reserved.filter(({ name }) => !vhost.queues.has(name)).length;
    if (vhost.queues.size <= freeCount) return false;
    // Of the claims that race for the last slots under the limit, the oldest get them.
    const precedingQueues = [...vhost.queues.values()].filter(({ definition: { id } }) => {
      const other = this.table.queues.get(id);
      return !other || isOlderClaim(other, queue);
    });
    return precedingQueues.length >= freeCount;
  }
}
