import type { AmqpError } from '../message/amqp-error.ts';
import type { FieldTable } from '../message/field-table.ts';
import type { MessageCounters } from './counters.ts';
import type { Consumer } from './queue-engine.ts';

/** The view of this node's clients that the broker and the management API use. */

export type Endpoint = { host: string; port: number };

export interface ClientConnection {
  /** Unique in the cluster; exclusive queues name their owner by it. */
  readonly id: string;
  /** `ip:port -> ip:port`. */
  readonly name: string;
  readonly peer: Endpoint;
  readonly local: Endpoint;
  readonly protocol: string;
  readonly secure: boolean;
  readonly connectedAt: number;
  readonly login: {
    user: string;
    vhost: string;
    mechanism: string;
    clientProperties: FieldTable;
    channelMax: number;
    frameMax: number;
    heartbeat: number;
  };
  readonly state: 'running' | 'flow' | 'blocking' | 'blocked' | 'closing';
  readonly bytesReceived: number;
  readonly bytesSent: number;
  readonly channels: ReadonlyMap<number, ClientChannel>;
  close(reason: AmqpError): void;
  /** The user's permissions have changed. */
  recheckAccess(): void;
  onAlarmsChanged(): void;
  /** The policies of its vhost have changed, and have reached the queues. */
  onPoliciesChanged(): void;
}

export interface ClientChannel {
  readonly number: number;
  readonly mode: 'plain' | 'confirm' | 'transactional';
  readonly prefetch: number;
  readonly globalPrefetch: number;
  readonly unacknowledged: number;
  readonly unconfirmed: number;
  readonly uncommitted: number;
  readonly messageCounters: MessageCounters;
  readonly consumers: ReadonlyMap<string, Consumer & { readonly queueName: string }>;
}
