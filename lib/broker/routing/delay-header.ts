import { fieldToJson } from '../../message/field-values.ts';
import { createInvalidHeaderError, MAX_TTL_MS } from '../arguments.ts';
import { getHeader, type Message } from '../../message/message.ts';

const DECIMAL = /^-?\d+(\.\d+)?$/;

/** A message's `x-delay` in whole milliseconds: 0 or less for none, NaN for a value that is not allowed. */
export function getDelayMs(message: Message): number {
  const field = getHeader(message, 'x-delay');
  const value = field ? (fieldToJson(field) ?? 0) : 0;
  // Clients that can only send text headers give it in digits.
  const delay = typeof value === 'number' || (typeof value === 'string' && DECIMAL.test(value)) ? Number(value) : NaN;
  return delay <= MAX_TTL_MS ? Math.ceil(delay) : NaN;
}

export function validateDelay(message: Message): void {
  if (!Number.isNaN(getDelayMs(message))) return;
  const actual = JSON.stringify(fieldToJson(getHeader(message, 'x-delay')!));
  throw createInvalidHeaderError('x-delay', `expected a number of milliseconds up to ${MAX_TTL_MS}, got ${actual}`);
}
