import { RETAINED_LOG_NAME } from '../common/log-names.ts';
import type { DurabilityGate } from './durability-gate.ts';
import type { PrioritySubQueues } from '../common/priority-sub-queues.ts';
import type { QueueSettings } from '../../broker/policies/queue-settings.ts';

/** `max-length` and `max-length-bytes`, which count ready messages only, less those that a `DurabilityGate` exempts. */
export class LengthLimit {
  readonly overflow: NonNullable<QueueSettings['overflow']>;
  private readonly maxCount: number;
  private readonly maxBytes: number;
  private readonly gate: DurabilityGate | undefined;

  private constructor(settings: QueueSettings, gate: DurabilityGate | undefined) {
    this.gate = gate;
    this.overflow = settings.overflow ?? 'drop-head';
    this.maxCount = settings['max-length'] ?? Infinity;
    this.maxBytes = settings['max-length-bytes'] ?? Infinity;
  }

  static fromSettings(settings: QueueSettings, gate: DurabilityGate | undefined): LengthLimit | undefined {
    return (settings['max-length'] ?? settings['max-length-bytes']) === undefined
      ? undefined
      : new LengthLimit(settings, gate);
  }

  rejectsPublish(subQueues: PrioritySubQueues, bodyBytes: number): boolean {
    return this.overflow !== 'drop-head' && this.isExceeded(subQueues, 1, bodyBytes);
  }

  dropsHead(subQueues: PrioritySubQueues): boolean {
    return this.overflow === 'drop-head' && this.isExceeded(subQueues, 0, 0);
  }

  isExceeded(subQueues: PrioritySubQueues, addedCount: number, addedBytes: number): boolean {
    const { gate } = this;
    // As on RabbitMQ, the dead letters that `at-least-once` retains count against the limit.
    const retained = this.overflow === 'drop-head' ? undefined : subQueues.store.logs.get(RETAINED_LOG_NAME);
    const count = subQueues.sum('ready') + (retained?.count ?? 0) - (gate?.exemptCount ?? 0);
    const bytes = subQueues.sum('readyBytes') + (retained?.bodyBytes ?? 0) - (gate?.exemptBytes ?? 0);
    return count + addedCount > this.maxCount || bytes + addedBytes > this.maxBytes;
  }
}
