import type { Socket } from 'node:net';
import { isLoopbackAddress } from '../../auth/loopback.ts';
import type { Endpoint } from '../../broker/clients.ts';
import { getVerifiedCommonName } from '../../net/tls.ts';
import type { ProxyHeader } from './proxy-protocol.ts';

/** The endpoints, transport and TLS identity of a connection. */
export type PeerInfo = {
  peer: Endpoint;
  local: Endpoint;
  protocol: string;
  secure: boolean;
  /** From a client certificate that the configured CA signed. */
  commonName?: string;
  isLoopback: boolean;
};

/** With `proxyHeader`, the peer is on loopback only if both the proxy and its client are. */
export function getPeerInfo(socket: Socket, proxyHeader?: ProxyHeader): PeerInfo {
  const host = socket.remoteAddress ?? '';
  const clientHost = proxyHeader ? (proxyHeader.endpoints?.peer.host ?? '') : host;
  return {
    peer: { host, port: socket.remotePort ?? 0 },
    local: { host: socket.localAddress ?? '', port: socket.localPort ?? 0 },
    ...proxyHeader?.endpoints,
    protocol: 'AMQP 0-9-1',
    secure: 'encrypted' in socket,
    commonName: getVerifiedCommonName(socket),
    isLoopback: isLoopbackAddress(host) && isLoopbackAddress(clientHost),
  };
}
