import { connect, createServer, type Server, type Socket } from 'node:net';
import { connect as connectTls, createSecureContext, TLSSocket, type TlsOptions } from 'node:tls';
import { Slab } from '../../memory/slab.ts';
import { type ByteSource, READ_BYTES, createSocketSource } from '../../net/byte-source.ts';
import { type LinkSide, computeHmac } from './peer-handshake.ts';
import { createTlsSource } from './tls-source.ts';

export interface LinkTransport {
  createServer(accept: (source: ByteSource, remoteAddress?: string) => void): Server;
  dial(host: string, port: number): ByteSource;
  /** Starts TLS on a connected socket, of whose TLS handshake nothing has been read. Absent for clear text. */
  startTls?: (socket: Socket, side: LinkSide) => ByteSource;
}

/** Each read is copied out before the next begins, so dialled sockets can share one buffer. */
const input = Slab.wrap(Buffer.allocUnsafeSlow(READ_BYTES));

export const plainTransport: LinkTransport = {
  createServer: (accept) =>
    createServer({ pauseOnConnect: true, noDelay: true }, (socket) =>
      accept(createSocketSource(socket), socket.remoteAddress),
    ),
  dial: (host, port) => (onRead) => {
    const callback = (length: number): boolean => (onRead(input, length), true);
    return connect({ host, port, noDelay: true, onread: { buffer: input.bytes, callback } });
  },
};

/** TLS 1.3 with a pre-shared key made from the cluster's secret, so there are no certificates to issue or renew. */
export function createEncryptedTransport(key: Buffer): LinkTransport {
  const psk = Buffer.from(computeHmac(key, 'tls'), 'base64url');
  // With an empty `ca`, a server that presents a certificate instead of the pre-shared key is rejected.
  const secureContext = createSecureContext({ minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256', ca: [] });
  const serverOptions: TlsOptions & { isServer: true } = { secureContext, isServer: true, pskCallback: () => psk };
  const clientOptions = {
    secureContext,
    rejectUnauthorized: true,
    pskCallback: () => ({ psk, identity: 'leveret' }),
    checkServerIdentity: () => undefined,
  };
  return {
    ...plainTransport,
    startTls: (socket, side) =>
      createTlsSource(
        side === 'listener' ? new TLSSocket(socket, serverOptions) : connectTls({ ...clientOptions, socket }),
      ),
  };
}
