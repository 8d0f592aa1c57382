import type { Slab } from '../memory/slab.ts';
import type { FieldTable } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import type { ConfirmTracker, PublishTarget } from './confirm-tracker.ts';
import type { Queue } from './queue.ts';

/** The narrow interface between channels and queues, wherever a queue is led and whatever its type. */

/**
 * Both `requeue` (basic.nack, basic.recover) and `fail` (basic.reject, a closed channel) requeue the message; only
 * `delayed-retry-type` distinguishes them. `reject` discards it. `unseen` requeues a message that never reached the
 * client, and does not count as a delivery attempt.
 */
export type DeliveryOutcome = 'ack' | 'requeue' | 'fail' | 'reject' | 'unseen';

/** One unacknowledged delivery. */
export interface Delivery {
  readonly consumer: Consumer;
  /**
   * Call exactly once; harmless after the queue has stopped.
   * A transaction passes its tracker, to wait until the outcome is stored.
   */
  settle(outcome: DeliveryOutcome, tracker?: ConfirmTracker): void;
}

/** Lets a queue on another node reserve a share of a prefetch limit that several consumers have in common. */
export interface SharedCredit {
  /** Reserves all available credit, and returns it as a count of deliveries. */
  reserve(): number;
  /** Releases `count` credits. `useCredit` may use them before the other consumers are notified. */
  release(count: number, useCredit: () => void): void;
}

export interface Consumer {
  readonly tag: string;
  readonly noAck: boolean;
  readonly exclusive: boolean;
  readonly arguments: FieldTable;
  /** The maximum number of unsettled deliveries; 0 is unlimited. A change is followed by `wake`. */
  readonly prefetch: number;
  /** Present while it shares a prefetch limit with other consumers. A change is followed by `wake`. */
  readonly sharedCredit?: SharedCredit;
  /** Called by a stream with the offset at which this consumer starts. */
  onOffsetResolved?(offset: number): void;
  /** After returning false, the consumer calls the engine's `wake` once it has credit again. */
  hasCredit(): boolean;
  /**
   * `delivery` is absent for a no-ack consumer. `headers` are encoded fields to add to the message's own.
   * Never calls back into the engine.
   */
  deliver(message: Message, delivery: Delivery | undefined, redelivered: boolean, headers?: Slab): void;
  /** The queue has ended this subscription. */
  onCancel(): void;
}

export type QueueStats = {
  ready: number;
  unacknowledged: number;
  readyBytes: number;
  unacknowledgedBytes: number;
  consumers: number;
  /** Messages that wait for a retry, and so are not ready. Only queues that retry have it. */
  delayed?: number;
  /** Dead letters that `at-least-once` retains until they have a route. They are not ready. */
  deadLetters?: number;
  /** Why the queue has stopped, while it is failed. */
  failure?: string;
  /** Running totals since the engine started. */
  published: number;
  delivered: number;
  redelivered: number;
  acknowledged: number;
};

export const createEmptyStats = (): QueueStats => ({
  ready: 0,
  unacknowledged: 0,
  readyBytes: 0,
  unacknowledgedBytes: 0,
  consumers: 0,
  published: 0,
  delivered: 0,
  redelivered: 0,
  acknowledged: 0,
});

/** A consumer group in a stream, or in one partition of it. */
export type GroupState = {
  name: string;
  partition?: number;
  /** The oldest offset that the group has not settled. */
  offset: number;
  firstOffset: number;
  nextOffset: number;
  unacknowledged: number;
  consumers: number;
};

/** A position in a stream. `time` is in milliseconds since 1970. */
export type OffsetSpec = 'first' | 'last' | 'next' | { offset: number } | { time: number };

export type BrowsedMessage = {
  /** Stable for as long as the message is in the queue. */
  id: string;
  sequence: number;
  partition?: number;
  exchange: string;
  routingKey: string;
  time: number;
  redelivered: boolean;
  /** Base64 of the encoded properties, and of the body as far as it was asked for. */
  properties: string;
  body: string;
  bodyBytes: number;
};

/** The ready messages of one moment: their count and, by log name, the sequence numbers that they lie within. */
export type QueueSnapshot = { readyCount: number; ranges: Record<string, [start: number, end: number]> };

export type MessageAction = { action: 'delete' } | { action: 'move'; queue: string } | { action: 'redrive' };

/** The other operations of a queue. Inputs and outputs are JSON-serializable, so that another node can execute them. */
export interface QueueOperations {
  /** Current stats. `use` counts as use of the queue, as a declare does for `x-expires`. */
  inspect: { input: { use: boolean }; output: QueueStats };
  purge: { input: null; output: number };
  /** Starts a failed queue's engine again. It has no effect on a running one. */
  restart: { input: null; output: null };
  /**
   * Ready messages in delivery order, from behind the one named, or `inclusive` of it, with no effect on them.
   * Without `after`, a stream begins at `from`. With `retrying`, the messages that wait for a retry instead.
   */
  browse: {
    input: {
      after?: string;
      inclusive?: boolean;
      from?: OffsetSpec;
      retrying?: boolean;
      limit: number;
      bodyStart?: number;
      bodyLimit: number;
    };
    output: BrowsedMessage[];
  };
  /**
   * Deletes or moves ready messages: those in `ids`, or else up to `limit` after the id `after`. `skipped` messages had
   * no destination or were nacked by it, and stay. `last` is the last id examined. With `user`, a redrive skips the
   * queues that this user may not write to. Without `ids`, only messages within `ranges`. A request that repeats a
   * `batchId` gets the first one's result.
   */
  relocate: {
    input: MessageAction & {
      ids?: string[];
      after?: string;
      limit: number;
      user?: string;
      ranges?: QueueSnapshot['ranges'];
      batchId?: string;
    };
    output: { done: number; skipped: number; last?: string };
  };
  snapshot: { input: null; output: QueueSnapshot };
  /**
   * Commits or rolls back a prepare id. `user` is absent for one who may settle any. `conflict`: it had the other
   * outcome.
   */
  settlePrepared: {
    input: { id: string; outcome: 'commit' | 'rollback'; user?: string };
    output: 'settled' | 'conflict' | 'unknown' | 'forbidden';
  };
  groups: { input: null; output: GroupState[] };
  /** The output of these two is whether the group exists. */
  rewindGroup: { input: { group: string; to: OffsetSpec; partition?: number }; output: boolean };
  deleteGroup: { input: { group: string }; output: boolean };
  /** The output is whether the message was still delayed. */
  cancelDelayed: { input: { id: string }; output: boolean };
}

export type OperationName = keyof QueueOperations;
export type OperationInput<Name extends OperationName> = QueueOperations[Name]['input'];
export type OperationOutput<Name extends OperationName> = QueueOperations[Name]['output'];
export type OperationHandlers = {
  [Name in OperationName]?: (input: OperationInput<Name>) => OperationOutput<Name> | Promise<OperationOutput<Name>>;
};

export interface QueueEngine extends PublishTarget {
  /** Present only on the engine of a partitioned queue: the internal queues that store its messages. */
  readonly partitionQueues?: readonly Queue[];
  /** Rejects if the consumer is rejected. Deliveries begin with the first `wake`. */
  consume(consumer: Consumer): Promise<void>;
  /** No delivery follows the call. Unsettled ones stay with the consumer. */
  cancel(consumer: Consumer): Promise<void>;
  wake(consumer: Consumer): void;
  /**
   * Whether the consumer waits for the single active one to leave. Only a leader on another node makes it a promise.
   */
  isInactive?(consumer: Consumer): boolean | Promise<boolean>;
  /** Delivers one message to `consumer` if there is one, and resolves to whether it did. */
  get(consumer: Consumer): Promise<boolean>;
  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>>;
  /** The latest stats known on this node. */
  getStats(): QueueStats;
  /** The queue's settings or definition have changed. Also the first call, which starts the engine's timers. */
  reconfigure(): void;
  /**
   * Ends all activity and leaves the stored messages as they are. Consumers are told only if the queue is `deleted`.
   */
  stop(reason: 'deleted' | 'stopped'): void;
}
