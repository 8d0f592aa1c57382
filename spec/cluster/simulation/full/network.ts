import { Duplex } from 'node:stream';
import { createSystemError } from '../../../storage/support/simulated-storage.ts';
import type { VirtualClock } from '../virtual-clock.ts';
import type { Sandbox } from './sandbox.ts';

const RETRANSMISSION_MS = 300;

/** One direction of a connection. As with TCP, a partition delays data, and neither drops nor reorders it. */
export class OrderedChannel {
  private readonly network: Network;
  private readonly sourceHost: string;
  private readonly target: Sandbox;
  private readonly deliveries: (() => void)[] = [];

  constructor(network: Network, sourceHost: string, target: Sandbox) {
    this.network = network;
    this.sourceHost = sourceHost;
    this.target = target;
  }

  send(deliver: () => void) {
    if (this.deliveries.push(deliver) === 1) this.target.schedule(this.network.getLatency(), () => this.deliver());
  }

  private deliver() {
    if (this.network.isPartitioned(this.sourceHost, this.target.host)) {
      return this.target.schedule(RETRANSMISSION_MS, () => this.deliver());
    }
    // The rest stays in flight, so that a failure can separate two writes.
    const count = this.network.clock.random.integer(1, 2 * this.deliveries.length);
    const due = this.deliveries.splice(0, count);
    if (this.deliveries.length > 0) this.target.schedule(this.network.getLatency(), () => this.deliver());
    for (const deliver of due) deliver();
  }
}

export class SimulatedSocket extends Duplex {
  readonly owner: Sandbox;
  private peer: { socket: SimulatedSocket; channel: OrderedChannel } | undefined;

  constructor(owner: Sandbox) {
    super({ read() {} });
    this.owner = owner;
  }

  get peerHost() {
    return this.peer?.socket.owner.host;
  }

  attach(socket: SimulatedSocket, network: Network) {
    this.peer = { socket, channel: new OrderedChannel(network, this.owner.host, socket.owner) };
  }

  /** Runs `deliver` on the other side, after all that was written before. */
  transmit(deliver: (socket: SimulatedSocket) => void) {
    const peer = this.peer;
    peer?.channel.send(() => peer.socket.destroyed || deliver(peer.socket));
  }

  reset() {
    this.transmit((socket) => socket.destroy(createSystemError('ECONNRESET')));
  }

  setNoDelay() {}

  override _writev(chunks: { chunk: Buffer }[], callback: () => void) {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    this.transmit((socket) => socket.push(bytes));
    this.owner.schedule(0, callback);
  }

  override _final(callback: () => void) {
    this.transmit((socket) => socket.push(null));
    callback();
  }

  override _destroy(error: Error | null, callback: (error: Error | null) => void) {
    this.reset();
    callback(error);
  }
}

type Listener = { owner: Sandbox; accept: (socket: SimulatedSocket) => void };

export class Network {
  readonly clock: VirtualClock;
  /** `SOURCE TARGET`, for each direction that delivers nothing. */
  readonly partitions = new Set<string>();
  private readonly listeners = new Map<string, Listener>();
  private readonly sockets = new Set<SimulatedSocket>();

  constructor(clock: VirtualClock) {
    this.clock = clock;
  }

  getLatency() {
    const { random } = this.clock;
    return random.fraction() * random.pick([1, 1, 1, 1, 5, 5, 40]);
  }

  isPartitioned(sourceHost: string, targetHost: string) {
    return this.partitions.has(`${sourceHost} ${targetHost}`);
  }

  partitionLink(host: string, otherHost: string) {
    this.partitions.add(`${host} ${otherHost}`).add(`${otherHost} ${host}`);
  }

  listen(owner: Sandbox, port: number, accept: Listener['accept']) {
    this.listeners.set(`${owner.host}:${port}`, { owner, accept });
  }

  connect(owner: Sandbox, host: string, port: number) {
    const socket = this.createSocket(owner);
    const listener = this.listeners.get(`${host}:${port}`);
    if (!listener?.owner.isAlive) {
      new OrderedChannel(this, host, owner).send(() => socket.destroy(createSystemError('ECONNREFUSED')));
      return socket;
    }
    const accepted = this.createSocket(listener.owner);
    socket.attach(accepted, this);
    accepted.attach(socket, this);
    socket.transmit(() => {
      accepted.transmit(() => socket.emit('connect'));
      listener.accept(accepted);
    });
    return socket;
  }

  /** Resets the connections of a process, as the kernel does when it ends, or only those with `peerHost`. */
  resetConnections(owner: Sandbox, peerHost?: string) {
    for (const socket of this.sockets) {
      if (socket.owner === owner && socket.peerHost === (peerHost ?? socket.peerHost)) socket.reset();
    }
  }

  private createSocket(owner: Sandbox) {
    const socket = new SimulatedSocket(owner);
    this.sockets.add(socket);
    return socket.on('error', () => {}).on('close', () => this.sockets.delete(socket));
  }
}
