import type { IncomingMessage } from 'node:http';
import { isIP, SocketAddress } from 'node:net';
import type { AddressRanges } from '../../net/address-ranges.ts';
import { isLoopbackAddress } from '../../auth/loopback.ts';

/** `isLocal` is true for a client on this machine, which may log in as guest and read the metrics without a login. */
export type HttpClient = { address: string; isLocal: boolean };

const FORWARDED_FOR = 'x-forwarded-for';
const OTHER_PROXY_HEADERS = ['forwarded', 'via', 'x-forwarded-host', 'x-forwarded-proto', 'x-real-ip'];

/** Some proxies append the client's port. */
const parseAddress = (entry: string): string | undefined => (isIP(entry) ? entry : SocketAddress.parse(entry)?.address);

/** Reads X-Forwarded-For from the right, since a client can forge every entry left of the first untrusted address. */
function followForwardedFor({ socket, headersDistinct }: IncomingMessage, trustedProxies: AddressRanges) {
  const entries = headersDistinct[FORWARDED_FOR]?.flatMap((line) => line.split(',')) ?? [];
  let address = socket.remoteAddress ?? '';
  let isLoopbackOnly = isLoopbackAddress(address);
  for (const entry of entries.toReversed()) {
    const previousHop = trustedProxies.has(address) ? parseAddress(entry.trim()) : undefined;
    if (previousHop === undefined) return { address, isLoopbackOnly: false };
    address = previousHop;
    isLoopbackOnly &&= isLoopbackAddress(address);
  }
  return { address, isLoopbackOnly };
}

/**
 * A loopback socket does not prove a local client. A proxy shows in its headers or, like nginx's default `proxy_pass`,
 * only by speaking HTTP/1.0. A page whose domain was rebound to 127.0.0.1 shows only in `Host`.
 */
export function identifyClient(request: IncomingMessage, trustedProxies: AddressRanges): HttpClient {
  const { headers, httpVersion } = request;
  const { address, isLoopbackOnly } = followForwardedFor(request, trustedProxies);
  const host = URL.parse(`http://${headers.host}`)?.hostname.replace(/^\[|\]$/g, '') ?? '';
  const isLocal =
    isLoopbackOnly &&
    httpVersion === '1.1' &&
    (host === 'localhost' || isLoopbackAddress(host)) &&
    !OTHER_PROXY_HEADERS.some((name) => name in headers);
  return { address, isLocal };
}
