import { createHmac, randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { promisify } from 'node:util';
import type { Incarnation } from '../replication/assignment.ts';

/** Final: later versions negotiate with capabilities, and ignore the fields and messages that they do not know. */
export const PROTOCOL_VERSION = 3;

export type LinkSide = 'dialler' | 'listener';

/** The only message that is never encrypted. Both proofs sign it as received, unknown fields included. */
type Hello = { node: string; protocol: number; tls: boolean; nonce: string };

/** What a node tells an authenticated peer about itself. */
export type PeerIdentity = Incarnation & { capabilities: readonly string[] };
type Proof = { identity: PeerIdentity; signature: string };

export interface HandshakeChannel {
  send(message: unknown): void;
  /** Encrypts everything after the messages sent so far. Absent with `cluster-tls = false`. */
  startTls: (() => void) | undefined;
}

/** The two nodes cannot link until an operator changes the version or the settings of one. */
export class IncompatiblePeerError extends Error {}

/** Uses scrypt, so that an observed signature does not make a brute-force search for `secret` cheap. */
export const deriveKey = (secret: string, clusterId: string): Promise<Buffer> =>
  promisify<string, string, number, Buffer>(scrypt)(secret, clusterId, 32);

export const computeHmac = (key: Buffer, payload: unknown): string =>
  createHmac('sha256', key).update(JSON.stringify(payload)).digest('base64url');

function parseHello(message: unknown): Hello {
  const hello = Object(message) as Hello;
  if (typeof hello.node !== 'string' || typeof hello.protocol !== 'number') throw new Error('not a Leveret node');
  return hello;
}

/**
 * The sides exchange hellos, start TLS, and sign both hellos with the cluster's key. The dialler signs first, so an
 * unauthenticated client gets no signature for an offline attack.
 */
export class PeerHandshake {
  private readonly side: LinkSide;
  private readonly identity: PeerIdentity;
  private readonly key: Buffer;
  private readonly channel: HandshakeChannel;
  private readonly localHello: Hello;
  private remoteHello: Hello | undefined = undefined;

  constructor(side: LinkSide, identity: PeerIdentity, key: Buffer, channel: HandshakeChannel) {
    const nonce = randomBytes(16).toString('base64url');
    this.side = side;
    this.identity = identity;
    this.key = key;
    this.channel = channel;
    this.localHello = { node: identity.node, protocol: PROTOCOL_VERSION, tls: channel.startTls !== undefined, nonce };
    if (side === 'dialler') channel.send(this.localHello);
  }

  /** Returns the peer's identity once it is authenticated. Throws if authentication fails. */
  receive(message: unknown): PeerIdentity | undefined {
    if (this.remoteHello) return this.receiveProof(Object(message) as Proof);
    this.remoteHello = parseHello(message);
    // The listener sends its hello second, so that no TLS record can arrive in the same read as a hello.
    if (this.side === 'listener') this.channel.send(this.localHello);
    this.checkCompatibility(this.remoteHello);
    this.channel.startTls?.();
    if (this.side === 'dialler') this.sendProof();
    return undefined;
  }

  private checkCompatibility({ protocol, tls }: Hello): void {
    const { localHello } = this;
    if (protocol !== localHello.protocol) {
      throw new IncompatiblePeerError(
        `it uses link protocol ${protocol} and node '${localHello.node}' uses ${localHello.protocol}; stop all nodes and upgrade them together`,
      );
    }
    if (tls !== localHello.tls) {
      throw new IncompatiblePeerError(
        `it has cluster-tls = ${!localHello.tls} and node '${localHello.node}' has cluster-tls = ${localHello.tls}; set the same value on all nodes`,
      );
    }
  }

  private receiveProof({ identity, signature }: Proof): PeerIdentity {
    const expected = Buffer.from(this.computeSignature(this.side === 'dialler' ? 'listener' : 'dialler', identity));
    const actual = Buffer.from(typeof signature === 'string' ? signature : '');
    if (actual.length !== expected.length || !timingSafeEqual(actual, expected)) {
      throw new Error("it does not have this cluster's secret");
    }
    if (this.side === 'listener') this.sendProof();
    return identity;
  }

  private sendProof(): void {
    const { identity, side } = this;
    this.channel.send({ identity, signature: this.computeSignature(side, identity) } satisfies Proof);
  }

  private computeSignature(signer: LinkSide, identity: PeerIdentity): string {
    const hellos = this.side === 'dialler' ? [this.localHello, this.remoteHello] : [this.remoteHello, this.localHello];
    return computeHmac(this.key, [signer, ...hellos, identity]);
  }
}
