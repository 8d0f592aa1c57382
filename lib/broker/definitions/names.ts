import { randomUUID } from 'node:crypto';
import { AmqpError } from '../../message/amqp-error.ts';

/** 22 random characters of base64url. */
export const createRandomToken = (): string =>
  Buffer.from(randomUUID().replaceAll('-', ''), 'hex').toString('base64url');

/** RabbitMQ drops line breaks from the names in declare, bind and delete. */
export const stripLineBreaks = (name: string): string => name.replace(/[\r\n]/g, '');

/** Describes a queue or an exchange for error messages. */
export const describeResource = (kind: 'queue' | 'exchange', name: string, vhost: string): string =>
  `${kind} '${name}' in vhost '${vhost}'`;

export function checkNewName(kind: 'queue' | 'exchange', name: string): void {
  if (name.startsWith('amq.'))
    throw new AmqpError('ACCESS_REFUSED', `${kind} name '${name}' contains reserved prefix 'amq.*'`);
  if (!name.isWellFormed()) throw new AmqpError('PRECONDITION_FAILED', `${kind} name '${name}' is not valid UTF-8`);
  if (Buffer.byteLength(name) > 255)
    throw new AmqpError('PRECONDITION_FAILED', `${kind} name '${name}' is over 255 bytes long`);
}

export function rejectDefaultExchange(name: string): void {
  if (name === '') throw new AmqpError('ACCESS_REFUSED', 'operation not permitted on the default exchange');
}
