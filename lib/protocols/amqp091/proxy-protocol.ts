import { isIP, SocketAddress, type Socket } from 'node:net';
import type { Endpoint } from '../../broker/clients.ts';

// https://www.haproxy.org/download/3.2/doc/proxy-protocol.txt

/** `endpoints` is absent when the proxy names no TCP client: v1 UNKNOWN, v2 LOCAL, or another address family. */
export type ProxyHeader = { byteLength: number; endpoints?: { peer: Endpoint; local: Endpoint } };

const V1_SIGNATURE = Buffer.from('PROXY ');
const V1_MAX_BYTES = 107;
const V1_TCP_LINE = /^PROXY TCP([46]) ([\da-fA-F.:]+) ([\da-fA-F.:]+) (\d{1,5}) (\d{1,5})$/;
const V2_SIGNATURE = Buffer.from('\r\n\r\n\0\r\nQUIT\n');
const V2_FIXED_BYTES = 16;
const V2_LOCAL_COMMAND = 0x20;
const V2_PROXY_COMMAND = 0x21;
/** By the family and transport byte: TCP over IPv4 and over IPv6. */
const V2_ADDRESS_BYTES = new Map([
  [0x11, 4],
  [0x21, 16],
]);

function parseVersion1(bytes: Buffer): ProxyHeader | 'incomplete' {
  const lineLength = bytes.subarray(0, V1_MAX_BYTES).indexOf('\r\n');
  if (lineLength < 0 && bytes.length < V1_MAX_BYTES) return 'incomplete';
  if (lineLength < 0) throw new Error(`the v1 header exceeds ${V1_MAX_BYTES} bytes`);
  const line = bytes.toString('latin1', 0, lineLength);
  const byteLength = lineLength + 2;
  if (line.startsWith('PROXY UNKNOWN')) return { byteLength };
  const [, ipVersion, peerHost = '', localHost = '', peerPort, localPort] = V1_TCP_LINE.exec(line) ?? [];
  const peer = { host: peerHost, port: Number(peerPort) };
  const local = { host: localHost, port: Number(localPort) };
  if ([peer, local].every(({ host, port }) => isIP(host) === Number(ipVersion) && port <= 0xffff)) {
    return { byteLength, endpoints: { peer, local } };
  }
  throw new Error(`invalid v1 header ${JSON.stringify(line)}`);
}

function formatAddress(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join('.');
  return new SocketAddress({ address: bytes.toString('hex').match(/.{4}/g)!.join(':'), family: 'ipv6' }).address;
}

function parseVersion2(bytes: Buffer): ProxyHeader | 'incomplete' {
  if (bytes.length < V2_FIXED_BYTES) return 'incomplete';
  const [command, family] = bytes.subarray(V2_SIGNATURE.length);
  if (command !== V2_LOCAL_COMMAND && command !== V2_PROXY_COMMAND) {
    throw new Error(`invalid v2 version and command byte 0x${command.toString(16)}`);
  }
  const byteLength = V2_FIXED_BYTES + bytes.readUInt16BE(V2_FIXED_BYTES - 2);
  if (bytes.length < byteLength) return 'incomplete';
  const addressBytes = V2_ADDRESS_BYTES.get(family);
  if (command === V2_LOCAL_COMMAND || addressBytes === undefined) return { byteLength };
  // Two addresses, two ports, and then TLVs, which are skipped.
  const payload = bytes.subarray(V2_FIXED_BYTES, byteLength);
  if (payload.length < 2 * addressBytes + 4) throw new Error(`the v2 address block has only ${payload.length} bytes`);
  const [peer, local] = [0, 1].map((index) => ({
    host: formatAddress(payload.subarray(index * addressBytes, (index + 1) * addressBytes)),
    port: payload.readUInt16BE(2 * addressBytes + 2 * index),
  }));
  return { byteLength, endpoints: { peer, local } };
}

/**
 * Parses the first `bytes` of a connection. Returns undefined if they are not a header, and throws if it is invalid.
 */
export function parseProxyHeader(bytes: Buffer): ProxyHeader | 'incomplete' | undefined {
  const matchesSignature = (signature: Buffer): boolean =>
    bytes.subarray(0, signature.length).equals(signature.subarray(0, bytes.length));
  if (matchesSignature(V1_SIGNATURE)) return parseVersion1(bytes);
  return matchesSignature(V2_SIGNATURE) ? parseVersion2(bytes) : undefined;
}

/** Consumes the header, if there is one, and leaves `socket` paused with the bytes after it in its read buffer. */
export async function readProxyHeader(socket: Socket, timeoutMs: number): Promise<ProxyHeader | undefined> {
  const { promise, resolve, reject } = Promise.withResolvers<ProxyHeader | undefined>();
  let received = Buffer.alloc(0);
  function onData(chunk: Buffer): void {
    received = Buffer.concat([received, chunk]);
    try {
      const header = parseProxyHeader(received);
      if (header === 'incomplete') return;
      socket.pause().unshift(received.subarray(header?.byteLength ?? 0));
      resolve(header);
    } catch (error) {
      reject(error);
    }
  }
  // A load balancer's health check connects and closes without sending data, which is not an error.
  const onEnd = (): void => {
    socket.destroy();
    resolve(undefined);
  };
  const timer = setTimeout(() => reject(new Error(`no complete header within ${timeoutMs} ms`)), timeoutMs);
  socket.on('data', onData).on('end', onEnd).on('close', onEnd).resume();
  try {
    return await promise;
  } finally {
    clearTimeout(timer);
    socket.off('data', onData).off('end', onEnd).off('close', onEnd);
  }
}
