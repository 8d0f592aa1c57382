import { X509Certificate } from 'node:crypto';
import type { Socket } from 'node:net';
import type { SecureContextOptions, Server, TlsOptions, TLSSocket } from 'node:tls';
import { readPemFiles } from './pem-files.ts';

type TlsConfig = {
  tlsCert?: string;
  tlsKey?: string;
  tlsCa?: string;
  tlsClientCerts: 'none' | 'optional' | 'required';
  handshakeTimeout: number;
};

function readContext({ tlsCert: cert, tlsKey: key, tlsCa: ca }: TlsConfig): SecureContextOptions {
  return cert === undefined ? {} : { ...readPemFiles('--tls', { cert, key, ca }), minVersion: 'TLSv1.2' };
}

/** The certificate files of every TLS listener. */
export class Certificates {
  private readonly config: TlsConfig;
  private readonly servers = new Set<Server>();
  private readonly sockets = new Set<Socket>();
  private context: SecureContextOptions;

  constructor(config: TlsConfig) {
    this.config = config;
    this.context = readContext(config);
  }

  /** The expiry of the loaded certificate, even if its file has changed since. */
  get validUntil(): Date | undefined {
    const { cert } = this.context;
    return typeof cert === 'string' ? new X509Certificate(cert).validToDate : undefined;
  }

  getServerOptions(): TlsOptions {
    const { tlsClientCerts, handshakeTimeout } = this.config;
    return {
      ...this.context,
      handshakeTimeout,
      requestCert: tlsClientCerts !== 'none',
      rejectUnauthorized: tlsClientCerts === 'required',
    };
  }

  /** Keeps `server` on the newest certificates until it closes. */
  registerServer(server: Server): void {
    this.servers.add(server);
    server.once('close', () => this.servers.delete(server));
    server.on('connection', (socket: Socket) => {
      this.sockets.add(socket);
      socket.once('close', () => this.sockets.delete(socket));
    });
  }

  /** Call once the servers have closed: they do not track sockets that are still in the TLS handshake. */
  destroyRemainingSockets(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  /** Reads the files again. If they are invalid it throws a StartupError and the old ones stay. */
  reload(): void {
    this.context = readContext(this.config);
    for (const server of this.servers) server.setSecureContext(this.context);
  }
}

/** The TCP socket that a server accepted, which a TLS socket wraps. */
export function getTcpSocket(socket: Socket): Socket {
  return 'encrypted' in socket ? (socket as TLSSocket & { socket: Socket }).socket : socket;
}

/** The common name of the client's certificate, only if the configured CA signed it. */
export function getVerifiedCommonName(socket: Socket | TLSSocket): string | undefined {
  if (!('authorized' in socket) || !socket.authorized) return undefined;
  const name: unknown = socket.getPeerCertificate().subject?.CN;
  return typeof name === 'string' ? name : undefined;
}
