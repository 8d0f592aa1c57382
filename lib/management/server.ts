import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { loadLazily } from '../support/lazy-load.ts';
import { listen } from '../net/listen.ts';
import type { Handlers } from './handlers.ts';
import type { Management, ManagementDependencies } from './management.ts';
import { JobManager } from './messages/jobs.ts';
import { ConsoleSessionStore } from './security/sessions.ts';
import { Statistics } from './stats/statistics.ts';

// An import would read every export, and `WebSocket` among them loads all of `fetch`, which takes 4 MB.
const { createServer } = process.getBuiltinModule('node:http');

const HTTP_OPTIONS = {
  headersTimeout: 20_000,
  requestTimeout: 120_000,
  keepAliveTimeout: 65_000,
  // RFC 9110 §7.8: a server may ignore an upgrade, such as the h2c that Java's HttpClient offers.
  shouldUpgradeCallback: ({ headers }: IncomingMessage) => headers.upgrade?.toLowerCase() === 'websocket',
};

const loadRpcModule = loadLazily(() => import('./nodes/rpc.ts'));

/** The HTTP listeners. Their handlers are loaded on the first request, which reduces startup cost. */
export class ManagementServer {
  private readonly management: Management;
  private readonly servers: Server[] = [];
  private readonly loadHandlers = loadLazily(async () =>
    (await import('./handlers.ts')).createHandlers(this.management),
  );
  /** Set by the first request. */
  private handlers: Promise<Handlers> | undefined;

  constructor(dependencies: ManagementDependencies) {
    const sessions = loadLazily(() => ConsoleSessionStore.load(dependencies.broker.store));
    this.management = {
      ...dependencies,
      statistics: new Statistics(dependencies),
      jobs: new JobManager(),
      listeners: [],
      loadSessions: sessions,
    };
    dependencies.cluster.setRequestHandler(async (request) => {
      const { handleRpc } = await loadRpcModule();
      return handleRpc(this.management, request);
    });
  }

  /** Resolves to the port. */
  listen(port: number): Promise<number> {
    return this.startServer(createServer(HTTP_OPTIONS), 'http', port);
  }

  async listenTls(port: number): Promise<number> {
    const { certificates } = this.management;
    const https = await import('node:https');
    const server = https.createServer({ ...HTTP_OPTIONS, ...certificates.getServerOptions() });
    certificates.registerServer(server);
    return this.startServer(server, 'https', port);
  }

  /** Lists a port of this node in the overview. */
  registerListener(protocol: string, port: number): void {
    const { broker, config, listeners } = this.management;
    listeners.push({ node: broker.node, protocol, ip_address: config.host, port });
  }

  /** Ends all but the AMQP connections, which close as those on any other port do. */
  async close(): Promise<void> {
    for (const server of this.servers) server.close().closeAllConnections();
    this.management.statistics.stop();
    this.management.jobs.stop();
    // `dispatchRequest` has logged a failure to load.
    (await this.handlers?.catch(() => undefined))?.close();
  }

  private async startServer(server: Server, protocol: 'http' | 'https', port: number): Promise<number> {
    const { broker, config, connectionBudget } = this.management;
    connectionBudget.guardServer(server, 'http');
    server.on('request', (request: IncomingMessage, response: ServerResponse) => {
      this.dispatchRequest(request, (handlers) => handlers.handleRequest(request, response));
    });
    server.on('upgrade', (request: IncomingMessage, socket: Duplex, head: Buffer) => {
      socket.on('error', () => socket.destroy());
      this.dispatchRequest(request, (handlers) => handlers.handleUpgrade(request, socket, head));
    });
    const boundPort = await listen(server, config.host, port, `--${protocol}-port`);
    server.on('error', (error) => broker.log.error(`cannot accept an HTTP connection: ${error.message}`));
    this.servers.push(server);
    this.registerListener(protocol, boundPort);
    return boundPort;
  }

  private dispatchRequest(request: IncomingMessage, use: (handlers: Handlers) => Promise<void>): void {
    this.handlers = this.loadHandlers();
    this.handlers.then(use).catch((error: unknown) => {
      this.management.broker.log.error({ err: error }, 'dropping an HTTP connection after an internal error');
      request.socket.destroy();
    });
  }
}
