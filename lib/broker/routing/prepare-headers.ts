import { AmqpError } from '../../message/amqp-error.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { canonicalizeField, getIntegerValue, createStringField, getStringValue } from '../../message/field-values.ts';
import { integer, createInvalidHeaderError, MAX_TTL_MS, nonEmptyString, readHeader } from '../arguments.ts';
import { getHeaders, type Message } from '../../message/message.ts';
import type { PublishTarget } from '../confirm-tracker.ts';
import type { VhostSession } from '../session.ts';
import { createDeferredTarget } from './deferred-target.ts';
import { PREPARED_EXCHANGE } from './deferred-names.ts';

export const PREPARE_ID = 'x-prepare-id';
const CHECK_HEADER = 'x-prepare-check';
const TIMEOUT_HEADER = 'x-prepare-timeout';
/** Written by the broker: who prepared a message, or who settles one. Absent if they may settle any. */
const USER_HEADER = 'x-prepare-user';

const DEFAULT_TIMEOUT_MS = 60_000;
const MIN_TIMEOUT_MS = 10;

/** Removed on commit, or a consumer that republishes the message would prepare it again. */
export const PREPARE_HEADER_REMOVALS = {
  [PREPARE_ID]: null,
  [CHECK_HEADER]: null,
  [TIMEOUT_HEADER]: null,
  [USER_HEADER]: null,
};

export type PrepareOptions = {
  id: string;
  user: string | undefined;
  checkQueue: string | undefined;
  timeoutMs: number;
};

/** Parses the headers of a message that `resolvePreparedTarget` has validated. */
export function parsePrepareOptions(headers: FieldTable): PrepareOptions {
  return {
    id: getStringValue(headers[PREPARE_ID]) ?? canonicalizeField(headers[PREPARE_ID]),
    user: getStringValue(headers[USER_HEADER]),
    checkQueue: getStringValue(headers[CHECK_HEADER]),
    timeoutMs: getIntegerValue(headers[TIMEOUT_HEADER]) ?? DEFAULT_TIMEOUT_MS,
  };
}

const createPreconditionError = (reason: string): AmqpError => new AmqpError('PRECONDITION_FAILED', reason);

function validateCheckHeaders(session: VhostSession, headers: FieldTable): void {
  readHeader(headers, TIMEOUT_HEADER, integer(MIN_TIMEOUT_MS, MAX_TTL_MS));
  const checkQueue = readHeader(headers, CHECK_HEADER, nonEmptyString);
  if (checkQueue === undefined) return;
  if (!session.hasPermission('write', 'amq.default')) session.requirePermission('write', 'queue', checkQueue);
  if (session.vhost.queues.has(checkQueue)) return;
  throw createInvalidHeaderError(CHECK_HEADER, `expected the name of a queue that exists, got '${checkQueue}'`);
}

/** Returns undefined if the session may settle every user's prepared messages. */
export function getSettlingUser({ user, broker }: VhostSession): string | undefined {
  return user !== undefined && broker.userStore.users.get(user)?.tags.includes('administrator') ? undefined : user;
}

/**
 * Returns the target that replaces the route if the publish prepares or settles a message. Throws if its headers or
 * routing key are invalid.
 */
export function resolvePreparedTarget(
  session: VhostSession,
  exchange: string,
  routingKeys: readonly string[],
  message: Message,
): PublishTarget | undefined {
  const headers = getHeaders(message) ?? {};
  const isSettlement = exchange === PREPARED_EXCHANGE;
  if ((headers[PREPARE_ID]?.type ?? 'V') === 'V') {
    if (isSettlement)
      throw createPreconditionError(`a publish to '${PREPARED_EXCHANGE}' needs the header '${PREPARE_ID}'`);
    return undefined;
  }
  if (getIntegerValue(headers[PREPARE_ID]) === undefined) readHeader(headers, PREPARE_ID, nonEmptyString);
  const [key] = routingKeys;
  if (!isSettlement) validateCheckHeaders(session, headers);
  else if (key !== 'commit' && key !== 'rollback') {
    throw createPreconditionError(
      `invalid routing key for '${PREPARED_EXCHANGE}': expected commit or rollback, got '${key}'`,
    );
  }
  const { vhost } = session;
  const user = isSettlement ? getSettlingUser(session) : session.user;
  const deferredQueue = vhost.internalQueues.get(PREPARED_EXCHANGE);
  if (!deferredQueue) throw new AmqpError('NOT_FOUND', `vhost '${vhost.name}' is deleted`);
  return createDeferredTarget(deferredQueue, routingKeys, {
    [USER_HEADER]: user === undefined ? null : createStringField(user),
  });
}
