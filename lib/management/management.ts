import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Broker } from '../broker/broker.ts';
import type { Endpoint } from '../broker/clients.ts';
import type { Config } from '../config/index.ts';
import type { ConnectionBudget } from '../net/connection-budget.ts';
import type { ResourceMonitor } from '../runtime/resource-monitor.ts';
import type { Certificates } from '../net/tls.ts';
import type { Listener } from './api-types.ts';
import type { JobManager } from './messages/jobs.ts';
import type { ClusterView } from '../cluster/admin/cluster-view.ts';
import type { ConsoleSessionStore } from './security/sessions.ts';
import type { Statistics } from './stats/statistics.ts';

export type ManagementDependencies = {
  broker: Broker;
  config: Config;
  resources: ResourceMonitor;
  certificates: Certificates;
  connectionBudget: ConnectionBudget;
  cluster: ClusterView;
  /** Serves AMQP on a WebSocket over `socket`. Behind a trusted proxy, `client` is the proxy's client. */
  acceptAmqp(stream: Duplex, socket: Socket, client: { peer: Endpoint; isLoopback: boolean }): void;
};

/** The dependencies available to routes. */
export type Management = ManagementDependencies & {
  statistics: Statistics;
  jobs: JobManager;
  listeners: Listener[];
  /** Loaded on first use. */
  loadSessions: () => Promise<ConsoleSessionStore>;
};
