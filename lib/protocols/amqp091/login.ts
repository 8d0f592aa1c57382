import { setTimeout as sleep } from 'node:timers/promises';
import { LOOPBACK_USER } from '../../auth/loopback.ts';
import { verifyPassword } from '../../auth/passwords.ts';
import type { UserStore } from '../../auth/user-store.ts';
import { ByteReader } from '../../message/byte-reader.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { readFields } from '../../message/field-table.ts';
import { getStringValue } from '../../message/field-values.ts';
import { decodeLossless, formatForDisplay } from '../../message/lossless-text.ts';
import type { PeerInfo } from './peer.ts';

export const getMechanisms = ({ commonName }: PeerInfo): string[] =>
  commonName === undefined ? ['PLAIN', 'AMQPLAIN'] : ['PLAIN', 'AMQPLAIN', 'EXTERNAL'];

function parseCredentials(mechanism: string, response: Buffer, peer: PeerInfo): { name?: string; password?: string } {
  if (mechanism === 'EXTERNAL') return { name: peer.commonName };
  if (mechanism === 'AMQPLAIN') {
    const fields = readFields(new ByteReader(response));
    return { name: getStringValue(fields.LOGIN), password: getStringValue(fields.PASSWORD) };
  }
  const [, name, password] = decodeLossless(response).split('\0', 3);
  return { name, password };
}

async function verifyUserPassword(
  accounts: UserStore,
  name: string,
  password: string,
  peer: PeerInfo,
): Promise<boolean> {
  const credential = accounts.users.get(name)?.credential;
  return !!credential && (await verifyPassword(credential, password, peer.peer.host));
}

async function findRejectionReason(
  accounts: UserStore,
  { name, password, mechanism }: { name: string; password: string; mechanism: string },
  peer: PeerInfo,
): Promise<string | undefined> {
  if (!accounts.users.has(name)) return 'there is no such user';
  if (name === LOOPBACK_USER && !peer.isLoopback) return 'this user may connect from loopback only';
  if (mechanism === 'EXTERNAL' || (await verifyUserPassword(accounts, name, password, peer))) return undefined;
  return 'the password is wrong';
}

/** Resolves to the user name. The reason for a rejection goes to `onRejected`, not to the client. */
export async function logIn(
  accounts: UserStore,
  { mechanism, response }: { mechanism: string; response: Buffer },
  peer: PeerInfo,
  maxDelayMs: number,
  onRejected: (user: string, reason: string) => void,
): Promise<string> {
  if (!getMechanisms(peer).includes(mechanism)) {
    throw new AmqpError('COMMAND_INVALID', `unknown authentication mechanism '${mechanism}'`);
  }
  const { name = '', password = '' } = parseCredentials(mechanism, response, peer);
  const reason = await findRejectionReason(accounts, { name, password, mechanism }, peer);
  if (reason) onRejected(formatForDisplay(name), reason);
  const delayMs = accounts.loginThrottles.amqp.computeDelayMs(peer.peer.host, name, !reason, performance.now());
  if (delayMs > 0) await sleep(Math.min(delayMs, maxDelayMs), undefined, { ref: false });
  if (!reason) return name;
  throw new AmqpError(
    'ACCESS_REFUSED',
    `Login was refused using authentication mechanism ${mechanism}. For details see the broker logfile.`,
  );
}
