import { AmqpError } from '../message/amqp-error.ts';
import type { Field, FieldTable } from '../message/field-table.ts';
import { fieldToJson, fieldTypeNames, getIntegerValue, type Json } from '../message/field-values.ts';
import { encodeLossless, isLosslessText } from '../message/lossless-text.ts';

// Reads and validates the values that clients pass in arguments and headers.

/** RabbitMQ's limit: ten years. */
export const MAX_TTL_MS = 315_360_000_000;

/** Accepts a set of values, which `expected` describes for error messages. */
export type Validator<Value> = { expected: string; isInteger?: true; accepts(value: Json): value is Value & Json };

export const integer = (min: number, max = Number.MAX_SAFE_INTEGER): Validator<number> => ({
  expected: max >= Number.MAX_SAFE_INTEGER ? `an integer of ${min} or more` : `an integer from ${min} to ${max}`,
  isInteger: true,
  accepts: (value): value is number =>
    typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max,
});

export const enumeration = <const Value extends string>(...values: Value[]): Validator<Value> => ({
  expected: `one of ${values.join(', ')}`,
  accepts: (value): value is Value => values.includes(value as Value),
});

export const shortString: Validator<string> = {
  expected: 'a string of up to 255 bytes',
  accepts: (value): value is string =>
    typeof value === 'string' && isLosslessText(value) && encodeLossless(value).length <= 255,
};

export const nonEmptyString: Validator<string> = {
  expected: 'a string of 1 to 255 bytes',
  accepts: (value): value is string => value !== '' && shortString.accepts(value),
};

const DAY_MS = 86_400_000;
const UNITS_MS: Record<string, number> = {
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  D: DAY_MS,
  M: 30 * DAY_MS,
  Y: 365 * DAY_MS,
};

export const interval: Validator<string> = {
  expected: 'an interval such as 7D: a whole number and one of the units s, m, h, D, M, Y',
  accepts: (value): value is string => typeof value === 'string' && /^\d{1,12}[smhDMY]$/.test(value),
};

export const parseIntervalMs = (text: string): number => Number(text.slice(0, -1)) * UNITS_MS[text.slice(-1)];

export const booleanValue: Validator<boolean> = {
  expected: 'true or false',
  accepts: (value): value is boolean => typeof value === 'boolean',
};

export const getArgumentValue = (field: Field): Json => getIntegerValue(field) ?? fieldToJson(field);

export function createInvalidArgumentError(name: string, resourceDescription: string, reason: string): AmqpError {
  return new AmqpError('PRECONDITION_FAILED', `invalid arg '${name}' for ${resourceDescription}: ${reason}`);
}

/** Returns the argument `name`, or undefined if it is absent. Throws if `validator` rejects it. */
export function readArgument<Value>(
  args: FieldTable,
  name: string,
  validator: Validator<Value>,
  resourceDescription: string,
): Value | undefined {
  return readField(args, name, validator, (reason) => createInvalidArgumentError(name, resourceDescription, reason));
}

export function createInvalidHeaderError(name: string, reason: string): AmqpError {
  return new AmqpError('PRECONDITION_FAILED', `invalid header '${name}': ${reason}`);
}

/** As `readArgument`, for a message's header. */
export function readHeader<Value>(headers: FieldTable, name: string, validator: Validator<Value>): Value | undefined {
  return readField(headers, name, validator, (reason) => createInvalidHeaderError(name, reason));
}

function readField<Value>(
  args: FieldTable,
  name: string,
  validator: Validator<Value>,
  createError: (reason: string) => AmqpError,
): Value | undefined {
  if (!Object.hasOwn(args, name)) return undefined;
  const value = getArgumentValue(args[name]);
  const { type } = args[name];
  // RabbitMQ does not accept 10.0 as the integer 10.
  const isFloating = validator.isInteger && 'fdD'.includes(type) && Number.isSafeInteger(value);
  if (validator.accepts(value) && !isFloating) return value;
  const actual = `${isFloating ? `the ${fieldTypeNames[type]} ` : ''}${JSON.stringify(value)}`;
  throw createError(`expected ${validator.expected}, got ${actual}`);
}
