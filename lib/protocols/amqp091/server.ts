import { createServer, type Server, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { AddressRanges } from '../../net/address-ranges.ts';
import type { Broker } from '../../broker/broker.ts';
import type { Config } from '../../config/index.ts';
import { Slab } from '../../memory/slab.ts';
import { type ByteSource, createSocketSource, createStreamSource } from '../../net/byte-source.ts';
import { ReadBudget } from '../../net/read-budget.ts';
import type { ConnectionBudget } from '../../net/connection-budget.ts';
import { getErrorMessage } from '../../support/errors.ts';
import { listen } from '../../net/listen.ts';
import { type Certificates, getTcpSocket } from '../../net/tls.ts';
import { BusyPoll } from './busy-poll.ts';
import { Connection, type IoScheduler } from './connection.ts';
import { type PeerInfo, getPeerInfo } from './peer.ts';
import { type ProxyHeader, readProxyHeader } from './proxy-protocol.ts';

/** How long to wait at shutdown for clients to reply to connection.close. */
const SHUTDOWN_TIMEOUT_MS = 1000;
/** TCP keep-alive detects dead clients that have disabled heartbeats. */
const SOCKET_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000, allowHalfOpen: true };

/** Like `createSocketSource`, and first delivers the bytes that were read together with a PROXY header. */
function createPlainSource(socket: Socket): ByteSource {
  if (socket.readableLength === 0) return createSocketSource(socket);
  const buffered = socket.read(socket.readableLength) as Buffer;
  return (onRead) => {
    process.nextTick(onRead, Slab.wrap(buffered), buffered.length);
    return createSocketSource(socket)(onRead);
  };
}

/** The AMQP listeners and every connection, logged in or not. */
export class AmqpServer {
  private readonly broker: Broker;
  private readonly config: Config;
  private readonly ioScheduler: IoScheduler;
  private readonly budget: ConnectionBudget;
  private readonly trustedProxies: AddressRanges;
  private readonly proxyHeaders = new WeakMap<Socket, ProxyHeader | undefined>();
  private readonly socketsAwaitingHeader = new Set<Socket>();
  private readonly listeners: Server[] = [];
  private readonly connections = new Set<Connection>();
  private onEmpty: (() => void) | undefined = undefined;
  private isClosing = false;

  constructor(broker: Broker, config: Config, budget: ConnectionBudget) {
    this.broker = broker;
    this.budget = budget;
    this.trustedProxies = new AddressRanges(config.trustedProxies);
    this.config = config;
    this.ioScheduler = {
      publisherReadBudget: new ReadBudget(() => broker.store.getBackpressure()),
      defaultReadBudget: new ReadBudget(),
      poll: new BusyPoll(config.pollMicroseconds / 1000),
    };
  }

  /** Resolves to the port. */
  listen(port: number): Promise<number> {
    const server = createServer({ ...SOCKET_OPTIONS, pauseOnConnect: true }, (socket) => {
      this.createConnection(createPlainSource(socket), this.getPeer(socket), this.budget.detachSocket(socket));
    });
    return this.startListener(server, port, '--amqp-port');
  }

  async listenSecurely(port: number, certificates: Certificates): Promise<number> {
    const tls = await import('node:tls');
    // A half-open socket would count against the budget until the TLS handshake times out.
    const options = { ...SOCKET_OPTIONS, ...certificates.getServerOptions(), allowHalfOpen: false };
    const server = tls.createServer(options, (socket) => {
      socket.allowHalfOpen = true;
      this.accept(socket, this.getPeer(socket));
    });
    server.on('tlsClientError', (error, socket) => {
      this.broker.log.info({ peer: this.getPeer(socket).peer }, `a TLS handshake failed: ${error.message}`);
      socket.destroy();
    });
    certificates.registerServer(server);
    return this.startListener(server, port, '--amqps-port');
  }

  /** Serves AMQP on any stream, such as a WebSocket's. */
  accept(stream: Duplex, peer: PeerInfo): void {
    this.createConnection(createStreamSource(stream), peer);
  }

  /** Call after `Broker.stop`, which sends connection.close. Resolves once all connections have closed. */
  async close(): Promise<void> {
    this.isClosing = true;
    for (const listener of this.listeners) listener.close();
    for (const socket of this.socketsAwaitingHeader) socket.destroy();
    if (this.connections.size === 0) return;
    const abortMatching = (predicate: (connection: Connection) => boolean): void => {
      for (const connection of this.connections) if (predicate(connection)) connection.abort('the broker is stopping');
    };
    abortMatching(({ state }) => state !== 'closing');
    const timer = setTimeout(() => abortMatching(() => true), SHUTDOWN_TIMEOUT_MS);
    await new Promise<void>((resolve) => (this.onEmpty = resolve));
    clearTimeout(timer);
  }

  private async startListener(server: Server, port: number, option: string): Promise<number> {
    this.budget.guardServer(server, 'amqp', (socket, serve) => {
      if (this.trustedProxies.has(socket.remoteAddress)) void this.serveProxy(socket, serve);
      else serve();
    });
    const boundPort = await listen(server, this.config.host, port, option);
    server.on('error', (error) => this.broker.log.error(`cannot accept a connection: ${error.message}`));
    this.listeners.push(server);
    return boundPort;
  }

  private getPeer(socket: Socket): PeerInfo {
    return getPeerInfo(socket, this.proxyHeaders.get(getTcpSocket(socket)));
  }

  private async serveProxy(socket: Socket, serve: () => void): Promise<void> {
    const address = socket.remoteAddress;
    this.socketsAwaitingHeader.add(socket.on('error', () => socket.destroy()));
    try {
      this.proxyHeaders.set(socket, await readProxyHeader(socket, this.config.handshakeTimeout));
    } catch (error) {
      this.broker.log.warn({ address }, `dropping a connection: PROXY protocol: ${getErrorMessage(error)}`);
      socket.destroy();
    }
    this.socketsAwaitingHeader.delete(socket);
    if (!socket.destroyed) serve();
  }

  private createConnection(source: ByteSource, peer: PeerInfo, onClose?: () => void): void {
    const connection: Connection = new Connection(this.broker, this.config, this.ioScheduler, source, peer, () => {
      onClose?.();
      this.connections.delete(connection);
      if (this.connections.size === 0) this.onEmpty?.();
    });
    this.connections.add(connection);
    if (this.isClosing) connection.abort('the broker is stopping');
  }
}
