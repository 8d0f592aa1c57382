import type { QueueEngine } from '../../broker/queue-engine.ts';
import type { RecordRef } from '../../storage/record.ts';
import type { PublishBatch } from './publish-batch.ts';

/** The handle through which this node's clients reach one epoch's leader. */
export interface LeaderHandle extends Omit<QueueEngine, 'getStats' | 'reconfigure' | 'stop'> {
  readonly hasEnded: boolean;
  /** Publishes a batch that was buffered while there was no leader. */
  publishBatch(batch: PublishBatch): void;
  /** Only for a vhost's transaction coordinator queue. With `isRetry`, the messages are marked redelivered. */
  commit(record: RecordRef, isRetry: boolean): Promise<boolean>;
  /** Stores one part of a large transaction for a later `commit` on this handle, and resolves to its sequence number. */
  stagePart(record: RecordRef): Promise<number>;
  end(reason: 'deleted' | 'stopped'): void;
}

/** The leader ended before it responded. The caller should retry on the next leader. */
export class LeaderChangedError extends Error {
  /** Whether the request may have taken effect. */
  readonly isInDoubt: boolean;

  constructor(isInDoubt = false) {
    super('the leader changed before it responded');
    this.isInDoubt = isInDoubt;
  }
}
