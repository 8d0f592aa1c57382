import { EventEmitter } from 'node:events';
import type { Server } from 'node:net';
import type { ByteSource } from '../../net/byte-source.ts';
import type { RecordRef } from '../../storage/record.ts';
import { getErrorCode, getErrorMessage } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { Clock } from '../../runtime/clock.ts';
import type { Incarnation } from '../replication/assignment.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { CAPABILITIES } from './capabilities.ts';
import { PeerHandshake, IncompatiblePeerError, type PeerIdentity, type LinkSide } from './peer-handshake.ts';
import { Link, type LinkOwner, type Substream, type SubstreamHandler } from './link.ts';
import { PendingHandshakes } from './pending-handshakes.ts';
import type { LinkTransport } from './transport.ts';

const HEARTBEAT_MS = 200;
/** A node that sends nothing for this long is stalled or partitioned. */
const HEARTBEAT_TIMEOUT_MS = 2000;
/** A node closes its links once storage backpressure has paused one for this long, so that its queues fail over. */
const MAX_READ_PAUSE_MS = 10_000;
/** Counted from the connect, so that a client cannot extend it by sending a byte at a time. */
const HANDSHAKE_TIMEOUT_MS = 3000;

/** Handles the substreams that other nodes open under one service name. */
type Service<OpenRequest, In, Out> = (
  substream: Substream<Out>,
  openRequest: OpenRequest,
  records: RecordRef[],
) => SubstreamHandler<In> | undefined;

type PeerState = {
  address: string;
  link?: Link;
  peer?: PeerIdentity;
  isUnreachable: boolean;
  isConnectionRefused?: boolean;
  lastIncarnationId?: string;
  /** Why the latest handshake failed, if a version or a setting differs. */
  incompatibility?: string;
};
type Dependencies = { self: Incarnation; key: Buffer; transport: LinkTransport; clock: Clock; log: Logger };

/**
 * The links to the other nodes. Each node dials every other and sends requests over its own link, so a node can pause
 * incoming requests under storage backpressure and still receive responses and heartbeats.
 */
export class Peers extends EventEmitter<{ change: []; dead: []; closed: [node: string] }> {
  readonly server: Server;
  /** Notified with each `change` event. */
  readonly changed = new AsyncCondition();
  private readonly dependencies: Dependencies;
  private readonly peerStates = new Map<string, PeerState>();
  private readonly links = new Set<Link>();
  private readonly services = new Map<string, Service<never, never, unknown>>();
  private readonly pendingHandshakes = new PendingHandshakes();
  private isServing = false;

  constructor(dependencies: Dependencies) {
    super();
    this.dependencies = dependencies;
    this.server = dependencies.transport.createServer((source, remoteAddress) => this.accept(source, remoteAddress));
    this.on('change', () => this.changed.notifyAll());
    dependencies.clock.scheduleInterval(HEARTBEAT_MS, () => this.sendHeartbeats());
  }

  get self(): Incarnation {
    return this.dependencies.self;
  }

  /** The nodes whose links are up. */
  get nodes(): string[] {
    return [...this.peerStates.keys()].filter((node) => this.getPeer(node));
  }

  getPeer(node: string): PeerIdentity | undefined {
    return this.peerStates.get(node)?.peer;
  }

  getLink(node: string): Link | undefined {
    const peerState = this.peerStates.get(node);
    return peerState?.peer && peerState.link;
  }

  isUnreachable(node: string): boolean {
    return node !== this.dependencies.self.node && (this.peerStates.get(node)?.isUnreachable ?? true);
  }

  /** Whether the latest connection attempt to `node` failed with ECONNREFUSED. */
  isConnectionRefused(node: string): boolean {
    const peerState = this.peerStates.get(node);
    return peerState?.isConnectionRefused === true && peerState.isUnreachable;
  }

  /** The difference in version or settings that prevents a link to the node, if there is one. */
  getIncompatibility(node: string): string | undefined {
    return this.peerStates.get(node)?.incompatibility;
  }

  /** Returns the incarnation id of the process that was last connected as `node`. */
  getLastIncarnationId(node: string): string | undefined {
    return this.peerStates.get(node)?.lastIncarnationId;
  }

  serve<OpenRequest, In, Out>(name: string, service: Service<OpenRequest, In, Out>): void {
    this.services.set(name, service);
  }

  start(): void {
    this.isServing = true;
  }

  /** Sets the address of `node`. An undefined `address` removes the node. */
  setAddress(node: string, address: string | undefined): void {
    if (node === this.dependencies.self.node) return;
    const previous = this.peerStates.get(node);
    if (previous?.address === address) return;
    if (address === undefined) this.peerStates.delete(node);
    else this.peerStates.set(node, { address, isUnreachable: false });
    previous?.link?.close('its address has changed');
    this.reconnect(node);
  }

  /** Clears an earlier connection failure and dials `node`. Call when there is evidence that it is running. */
  reconnect(node: string): void {
    const peerState = this.peerStates.get(node);
    if (!peerState || peerState.peer) return;
    peerState.isUnreachable = false;
    if (!peerState.link) this.dial(node, peerState);
  }

  async close(): Promise<void> {
    this.isServing = false;
    this.removeAllListeners();
    this.peerStates.clear();
    const serverClosed = new Promise((resolve) => this.server.close(resolve));
    await Promise.all([serverClosed, ...Array.from(this.links, (link) => link.closeGracefully())]);
  }

  private sendHeartbeats(): void {
    const { now } = this.dependencies.clock;
    // All links close together, since no replica takes over from a leader that another replica still reaches.
    const isDiskStalled = this.links.values().some(({ pausedAt }) => now - (pausedAt ?? now) > MAX_READ_PAUSE_MS);
    for (const link of this.links) {
      if (link.pausedAt !== undefined) link.lastReceivedAt = now;
      if (now - link.lastReceivedAt > HEARTBEAT_TIMEOUT_MS)
        link.close(`heartbeat timeout: no data for ${HEARTBEAT_TIMEOUT_MS} ms`);
      else if (isDiskStalled) link.close(`reads paused by storage backpressure for more than ${MAX_READ_PAUSE_MS} ms`);
      else if (link.isAuthenticated) link.sendControl({ type: 'heartbeat' });
      else if (now - link.createdAt > HANDSHAKE_TIMEOUT_MS) link.close(`no handshake in ${HANDSHAKE_TIMEOUT_MS} ms`);
    }
    for (const [node, peerState] of this.peerStates) if (!peerState.link) this.dial(node, peerState);
  }

  private dial(node: string, peerState: PeerState): void {
    const { transport, log } = this.dependencies;
    const { hostname, port } = new URL(`tcp://${peerState.address}`);
    peerState.link = this.connect(transport.dial(hostname.replace(/^\[|]$/g, ''), Number(port)), 'dialler', {
      onAuthenticated: (peer) => {
        if (peer.node !== node) throw new Error(`expected node '${node}' at ${peerState.address}, got '${peer.node}'`);
        peerState.peer = peer;
        peerState.lastIncarnationId = peer.run;
        peerState.incompatibility = undefined;
        peerState.isUnreachable = false;
        log.info({ peer: node }, 'linked to a node');
        this.emit('change');
      },
      closed: (reason) => {
        const { peer, isUnreachable, isConnectionRefused } = peerState;
        peerState.link = peerState.peer = undefined;
        peerState.isUnreachable = true;
        peerState.isConnectionRefused = getErrorCode(reason) === 'ECONNREFUSED';
        this.recordIncompatibility(node, peerState, reason);
        if (isUnreachable && peerState.isConnectionRefused && !isConnectionRefused) this.emit('dead');
        if (isUnreachable || !this.isServing) return;
        // A node that is still starting rejects links.
        const level = peer ? 'warn' : 'info';
        log[level](
          { peer: node, address: peerState.address },
          `${peer ? 'lost the' : 'no'} link to a node: ${getErrorMessage(reason)}`,
        );
        this.emit('closed', node);
        this.emit('change');
      },
    });
  }

  private recordIncompatibility(node: string, peerState: PeerState, reason: unknown): void {
    const incompatibility = reason instanceof IncompatiblePeerError ? reason.message : undefined;
    if (incompatibility !== undefined && incompatibility !== peerState.incompatibility) {
      this.dependencies.log.error(
        { peer: node, address: peerState.address },
        `cannot link to node '${node}': ${incompatibility}`,
      );
    }
    peerState.incompatibility = incompatibility;
  }

  private accept(source: ByteSource, remoteAddress: string | undefined): void {
    const link = this.connect(source, 'listener', {
      onAuthenticated: ({ node }) => {
        this.pendingHandshakes.delete(link);
        this.reconnect(node);
      },
      closed: (reason) => {
        this.pendingHandshakes.delete(link);
        const level = link.isAuthenticated && reason instanceof Error && !('code' in reason) ? 'error' : 'debug';
        this.dependencies.log[level]({ err: reason }, 'a link from another node has closed');
      },
    });
    if (this.isServing) this.pendingHandshakes.add(link, remoteAddress);
    else link.close('not ready');
  }

  private connect(
    source: ByteSource,
    side: LinkSide,
    events: { onAuthenticated(peer: PeerIdentity): void; closed(reason: unknown): void },
  ): Link {
    const { self, key, clock } = this.dependencies;
    const owner: LinkOwner = {
      onHandshakeMessage: (message) => {
        const peer = handshake.receive(message);
        if (!peer) return;
        link.markAuthenticated();
        events.onAuthenticated(peer);
      },
      onSubstreamOpen: (substream, openRequest, records) => {
        const service = this.services.get((openRequest as { service: string }).service);
        return service ? service(substream, openRequest as never, records) : 'unsupported';
      },
      onClose: (reason) => {
        this.links.delete(link);
        events.closed(reason);
      },
    };
    const link = new Link(source, clock, owner);
    const { startTls } = this.dependencies.transport;
    const handshake = new PeerHandshake(side, { ...self, capabilities: CAPABILITIES }, key, {
      send: (message) => link.sendHandshake(message),
      startTls: startTls && (() => link.startEncryption((socket) => startTls(socket, side))),
    });
    this.links.add(link);
    return link;
  }
}
