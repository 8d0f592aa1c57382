import type { Consumer, OperationName, DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { RpcResponse } from '../transport/rpc.ts';
import type { VersionedAssignment } from '../replication/assignment.ts';

/** The protocol between a queue's leader and a node whose clients use the queue. One ordered substream carries it. */

export const QUEUE_SERVICE = 'queue';

/** The process whose clients use the queue, and a number that rises with each session that it opens for the queue. */
export type SessionOrigin = { run: string; session: number };

/** With `isRelayed`, the receiver relays the session to the assignment's leader. */
export type SessionOpenRequest = {
  service: typeof QUEUE_SERVICE;
  id: string;
  origin: SessionOrigin;
  isRelayed: boolean;
} & VersionedAssignment;

export type RemoteConsumerOptions = Pick<Consumer, 'tag' | 'exclusive' | 'arguments'>;

/** Each consumer's deliveries are numbered from 0. */
export type SettlementRange = { consumer: number; first: number; count: number; outcome: DeliveryOutcome };

/**
 * With `isRationed`, the consumer shares a channel prefetch limit: the leader requests credit (`offer`) and the
 * consumer's node grants it (`ration`). `passedBytes` is the window increment.
 */
export type FlowUpdate = { prefetch: number; isRationed: boolean; passedBytes: number };

export type LeaderRequest =
  | { type: 'publish'; requiresConfirm: boolean }
  | { type: 'consume'; consumer: number; terms: RemoteConsumerOptions; room: FlowUpdate }
  | { type: 'get'; consumer: number; terms: RemoteConsumerOptions }
  | { type: 'cancel' | 'standing'; consumer: number }
  | { type: 'ration'; consumer: number; count: number }
  | { type: 'operate'; name: OperationName; input: unknown }
  /** A transaction's settlements, whose response follows once they are durable; and the record of its publishes. */
  | { type: 'settle safely'; settlements: SettlementRange[] }
  | { type: 'commit'; isRetry: boolean }
  /** One part of a large transaction. The response is its sequence number. */
  | { type: 'stage' };

export type LeaderNotification =
  | { type: 'settle'; settlements: SettlementRange[] }
  | ({ type: 'room'; consumer: number } & FlowUpdate)
  /** Asks the leader to accept no further request, and to send `end` once it has responded to the earlier ones. */
  | { type: 'drain' };

/** Requests are numbered from 1. */
export type ForwardRequest = LeaderNotification | (LeaderRequest & { request: number });

/** `redelivered` and `headers` refer to the records by index. `headers` are in base64. */
export type DeliveryBatch = { type: 'deliver'; consumer: number; redelivered: number[]; headers: (string | null)[] };

export type ForwardResponse =
  | ({ type: 'answer'; request: number } & RpcResponse)
  | DeliveryBatch
  | { type: 'cancelled' | 'offer'; consumer: number }
  | { type: 'placed'; consumer: number; offset: number }
  | { type: 'brake'; isOn: boolean }
  /** The requests after `taken` had no effect, and can be sent to the next leader. */
  | { type: 'end'; taken: number }
  /** The node is not the leader in that epoch and has processed no request. `current` is its latest assignment. */
  | { type: 'refusal'; current: VersionedAssignment | undefined };

/** The initial limit on delivery bytes in flight to one consumer. Its node raises the limit through `passedBytes`. */
export const INITIAL_WINDOW_BYTES = 64 << 10;
