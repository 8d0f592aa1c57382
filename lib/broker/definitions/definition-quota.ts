import type { MemoryBudget } from '../../runtime/memory-budget.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { Change } from './types.ts';

/** Enough for some thousand consumers to declare and bind their queues, and so to drain the node. */
const QUOTA_BYTES = 1 << 20;

const CLIENT_KINDS = new Set(['queue', 'exchange', 'binding']);

/** Negative for a removal. */
function getAddedBytes({ action, definition }: Change): number {
  return CLIENT_KINDS.has(definition.kind) ? (action === 'put' ? 1 : -1) * JSON.stringify(definition).length : 0;
}

/** Limits the growth of clients' definitions while memory is critical. No alarm stops a declare or a bind. */
export class DefinitionQuota {
  private readonly memory: MemoryBudget;
  /** The JSON bytes of the definitions added since memory became critical, less those removed. */
  private usedBytes = 0;

  constructor(memory: MemoryBudget) {
    this.memory = memory;
  }

  /** Throws RESOURCE_ERROR if `changes` would exceed `QUOTA_BYTES`. Removals always pass. */
  requireCapacity(changes: readonly Change[]): void {
    if (!this.memory.isCritical) return;
    const addedBytes = changes.reduce((sum, change) => sum + getAddedBytes(change), 0);
    if (addedBytes <= 0 || this.usedBytes + addedBytes <= QUOTA_BYTES) return;
    throw new AmqpError(
      'RESOURCE_ERROR',
      `memory use is above memory-limit, and ${QUOTA_BYTES} bytes of queues, exchanges and bindings were added since; delete some, or raise the limit`,
    );
  }

  recordChange(change: Change): void {
    this.usedBytes = this.memory.isCritical ? Math.max(0, this.usedBytes + getAddedBytes(change)) : 0;
  }
}
