import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { createCertificateAuthority } from './certificates.ts';
import { launchProcess, LEVERET } from './command.ts';

export const ADMIN = { defaultUser: 'admin', defaultPassword: 'secret' };

/** A CA certificate for clients, and the broker options of both TLS ports. */
export function createTlsOptions() {
  const authority = createCertificateAuthority();
  const { certFile, keyFile } = authority.issue('server');
  return { ca: authority.cert, options: { amqpsPort: 0, httpsPort: 0, tlsCert: certFile, tlsKey: keyFile } };
}

export async function openTcpSocket(port: number): Promise<Socket> {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true });
  await once(socket, 'connect');
  return socket.on('error', () => {});
}

export const waitForClose = (socket: Socket) => new Promise((resolve) => socket.resume().on('close', resolve));

/** Sends a request with exactly these header lines, and returns the whole response. */
export async function sendRawRequest(port: number, lines: string[], body = '') {
  const socket = await openTcpSocket(port);
  socket.write([...lines, `Host: 127.0.0.1:${port}`, 'Connection: close', '', body].join('\r\n'));
  return text(socket);
}

/** Runs `leveret …args` to its end with `input` on standard input. */
export function runCommand(args: string[], env: Record<string, string> = {}, input = '') {
  const { child, finished } = launchProcess([...LEVERET, ...args], { env });
  child.stdin.on('error', () => {}).end(input);
  return finished;
}
