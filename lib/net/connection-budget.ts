import type { Server, Socket } from 'node:net';
import { readDescriptorLimit } from '../support/descriptor-limit.ts';
import type { Logger } from '../support/logger.ts';
import { StartupError } from '../support/startup-error.ts';

export type ConnectionKind = 'amqp' | 'http';

/** For Node itself, the listeners, lazily loaded modules and the files that the HTTP API reads. */
const RESERVED_RUNTIME_DESCRIPTORS = 64;
/** For 64 unauthenticated sockets on the cluster port, two links to each other node, and etcd. */
const RESERVED_CLUSTER_DESCRIPTORS = 128;
/** AMQP clients cannot use these, so that the HTTP API stays reachable. */
const RESERVED_HTTP_CONNECTIONS = 64;
const LOG_INTERVAL_MS = 5000;

type BudgetConfig = { maxConnections?: number; etcd?: string[] };

function computeMaxConnections(
  { maxConnections, etcd }: BudgetConfig,
  descriptorLimit: number,
  storageDescriptorCount: number,
): number {
  const reservedCount =
    storageDescriptorCount + RESERVED_RUNTIME_DESCRIPTORS + (etcd ? RESERVED_CLUSTER_DESCRIPTORS : 0);
  const availableCount = Math.max(descriptorLimit - reservedCount, Math.floor(descriptorLimit / 2));
  if (maxConnections === undefined || maxConnections <= availableCount) return maxConnections ?? availableCount;
  throw new StartupError(
    `--max-connections ${maxConnections} exceeds the ${availableCount} that the limit of ${descriptorLimit} open files allows: raise that limit (ulimit -n, LimitNOFILE) to ${maxConnections + reservedCount}`,
  );
}

/** Counts the client connections of all listeners, from `accept` to close, and rejects those past the limits. */
export class ConnectionBudget {
  readonly descriptorLimit: number;
  readonly maxConnections: number;
  readonly rejectedCounts: Record<ConnectionKind, number> = { amqp: 0, http: 0 };
  private readonly openCounts: Record<ConnectionKind, number> = { amqp: 0, http: 0 };
  private readonly maxCounts: Record<ConnectionKind, number>;
  private readonly nextLogTimes: Record<ConnectionKind, number> = { amqp: 0, http: 0 };
  /** The kind under which each socket is counted. */
  private readonly socketKinds = new WeakMap<Socket, ConnectionKind>();
  private readonly log: Logger;

  constructor(config: BudgetConfig, storageDescriptorCount: number, log: Logger) {
    const descriptorLimit = readDescriptorLimit();
    const maxConnections = computeMaxConnections(config, descriptorLimit, storageDescriptorCount);
    this.descriptorLimit = descriptorLimit;
    this.maxConnections = maxConnections;
    this.maxCounts = {
      amqp: maxConnections - Math.min(RESERVED_HTTP_CONNECTIONS, Math.ceil(maxConnections / 4)),
      http: Math.ceil(maxConnections / 2),
    };
    this.log = log;
  }

  /**
   * Counts each socket that `server` accepts until it closes, and destroys it if it is past a limit. The server's own
   * 'connection' listeners, which start TLS or HTTP, run only for an admitted socket, once `prepare` has called
   * `serve`.
   */
  guardServer(
    server: Server,
    kind: ConnectionKind,
    prepare = (_socket: Socket, serve: () => void): void => serve(),
  ): void {
    const listeners = server.listeners('connection');
    server.removeAllListeners('connection').on('connection', (socket) => {
      const totalCount = this.openCounts.amqp + this.openCounts.http;
      if (totalCount >= this.maxConnections || !this.hasCapacity(kind)) return this.rejectSocket(socket, kind);
      this.countSocket(socket, kind);
      socket.once('close', () => this.releaseSocket(socket));
      prepare(socket, () => listeners.forEach((listener) => listener.call(server, socket)));
    });
  }

  /**
   * Counts an HTTP socket that upgrades to AMQP as an AMQP connection. Returns false, having destroyed it, if past the
   * limit.
   */
  transferToAmqp(socket: Socket): boolean {
    if (!this.hasCapacity('amqp')) this.rejectSocket(socket, 'amqp');
    else if (this.releaseSocket(socket)) this.countSocket(socket, 'amqp');
    return !socket.destroyed;
  }

  /**
   * For a `socket` whose descriptor moves to another object: it stays counted until the returned function is called.
   */
  detachSocket(socket: Socket): () => void {
    const kind = this.socketKinds.get(socket)!;
    this.socketKinds.delete(socket);
    return () => this.openCounts[kind]--;
  }

  private hasCapacity(kind: ConnectionKind): boolean {
    return this.openCounts[kind] < this.maxCounts[kind];
  }

  private countSocket(socket: Socket, kind: ConnectionKind): void {
    this.socketKinds.set(socket, kind);
    this.openCounts[kind]++;
  }

  /** Returns whether `socket` was counted. */
  private releaseSocket(socket: Socket): boolean {
    const kind = this.socketKinds.get(socket);
    if (kind !== undefined) this.openCounts[kind]--;
    return this.socketKinds.delete(socket);
  }

  private rejectSocket(socket: Socket, kind: ConnectionKind): void {
    const refusedCount = ++this.rejectedCounts[kind];
    const now = performance.now();
    if (now >= this.nextLogTimes[kind]) {
      this.nextLogTimes[kind] = now + LOG_INTERVAL_MS;
      const { maxConnections, descriptorLimit } = this;
      this.log.warn(
        { address: socket.remoteAddress, refusedCount, open: this.openCounts, descriptorLimit },
        `refused an ${kind.toUpperCase()} connection: max-connections is ${maxConnections}, of which ${this.maxCounts[kind]} may be ${kind.toUpperCase()}`,
      );
    }
    socket.destroy();
  }
}
