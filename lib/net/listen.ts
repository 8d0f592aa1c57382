import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { getErrorCode, getErrorMessage } from '../support/errors.ts';
import { StartupError } from '../support/startup-error.ts';

/** Large enough for all clients to reconnect at once. The kernel may cap it. */
const ACCEPT_BACKLOG = 16_384;

function describeListenError(error: unknown, host: string, port: number, option: string): string {
  switch (getErrorCode(error)) {
    case 'EADDRINUSE':
      return `port ${port} on ${host} is in use: stop what listens there, or choose another with ${option}`;
    case 'EACCES':
      return `this user may not listen on port ${port}: choose one above 1023 with ${option}`;
    case 'EADDRNOTAVAIL':
    case 'ENOTFOUND':
    case 'EAI_AGAIN':
      return `${host} is not an address of this machine: set --host to one that is, or to 0.0.0.0 for all`;
    default:
      return `cannot listen on ${host}:${port} (${getErrorMessage(error)}): check --host and ${option}`;
  }
}

/** Resolves to the bound port. `optionName` is the flag that sets it, such as `--amqp-port`. */
export async function listen(server: Server, host: string, port: number, optionName: string): Promise<number> {
  try {
    await once(server.listen({ host, port, backlog: ACCEPT_BACKLOG }), 'listening');
  } catch (cause) {
    throw new StartupError(describeListenError(cause, host, port, optionName), { cause });
  }
  return (server.address() as AddressInfo).port;
}
