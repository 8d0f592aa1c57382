import type { FieldTable } from '../../message/field-table.ts';
import { getIntegerValue, type Json, type JsonObject } from '../../message/field-values.ts';
import {
  getArgumentValue,
  booleanValue,
  integer,
  interval,
  createInvalidArgumentError,
  MAX_TTL_MS,
  enumeration,
  readArgument,
  type Validator,
  shortString,
} from '../arguments.ts';

const multiplier: Validator<number> = {
  expected: 'a number from 1 to 1000',
  accepts: (value): value is number => typeof value === 'number' && value >= 1 && value <= 1000,
};

const nodesOrCount: Validator<number | string[]> = {
  expected: 'a replica count, or a list of node names',
  accepts: (value): value is number | string[] =>
    integer(1).accepts(value) ||
    (Array.isArray(value) && value.length > 0 && value.every((name) => typeof name === 'string')),
};

type Setting = {
  validator: Validator<unknown>;
  /** Where it may be given, if not both as the argument `x-<key>` and in a policy. */
  only?: 'argument' | 'policy';
  /** With an argument and a policy, the lower number counts. Otherwise the argument does. */
  lowerWins?: true;
  /** A redeclare may give another value, which is ignored. */
  uncompared?: true;
};

const locator = enumeration('client-local', 'balanced', 'min-masters', 'random', 'least-leaders');
const promotion = enumeration('always', 'when-synced');

/** Every setting of a queue, by its policy key. */
const queueSettings = {
  'message-ttl': { validator: integer(0, MAX_TTL_MS), lowerWins: true },
  expires: { validator: integer(1, MAX_TTL_MS), lowerWins: true },
  'max-length': { validator: integer(0, 2 ** 63), lowerWins: true },
  'max-length-bytes': { validator: integer(0, 2 ** 63), lowerWins: true },
  overflow: { validator: enumeration('drop-head', 'reject-publish', 'reject-publish-dlx') },
  'dead-letter-exchange': { validator: shortString },
  'dead-letter-routing-key': { validator: shortString },
  'dead-letter-strategy': { validator: enumeration('at-most-once', 'at-least-once') },
  'delivery-limit': { validator: integer(-1), lowerWins: true },
  'max-priority': { validator: integer(0, 255), only: 'argument' },
  'single-active-consumer': { validator: booleanValue, only: 'argument' },
  'consumer-timeout': { validator: integer(0), lowerWins: true, uncompared: true },
  'delayed-retry-type': { validator: enumeration('disabled', 'all', 'failed', 'returned') },
  'delayed-retry-min': { validator: integer(0, MAX_TTL_MS) },
  'delayed-retry-max': { validator: integer(0, MAX_TTL_MS) },
  'delayed-retry-multiplier': { validator: multiplier },
  'message-deduplication': { validator: booleanValue },
  'cache-size': { validator: integer(1, 10_000_000), lowerWins: true },
  'cache-ttl': { validator: integer(1, MAX_TTL_MS), lowerWins: true },
  'max-age': { validator: interval },
  partitions: { validator: integer(1, 256), only: 'argument' },

  'ha-mode': { validator: enumeration('all', 'exactly', 'nodes'), only: 'policy' },
  'ha-params': { validator: nodesOrCount, only: 'policy' },
  'ha-min-in-sync': { validator: integer(1), only: 'policy' },
  'quorum-initial-group-size': { validator: integer(1), only: 'argument' },
  'initial-cluster-size': { validator: integer(1) },
  'target-group-size': { validator: integer(1), only: 'policy' },
  'quorum-target-group-size': { validator: integer(1), only: 'argument', uncompared: true },

  // RabbitMQ's tuning options that have no effect in Leveret. They are only validated.
  'queue-mode': { validator: enumeration('default', 'lazy') },
  'queue-version': { validator: integer(1, 2) },
  'queue-master-locator': { validator: locator },
  'queue-leader-locator': { validator: locator },
  'max-in-memory-length': { validator: integer(0), uncompared: true },
  'max-in-memory-bytes': { validator: integer(0), uncompared: true },
  'stream-max-segment-size-bytes': { validator: integer(0) },
  'stream-filter-size-bytes': { validator: integer(16, 255) },
  'ha-sync-mode': { validator: enumeration('manual', 'automatic'), only: 'policy' },
  'ha-sync-batch-size': { validator: integer(1), only: 'policy' },
  'ha-promote-on-shutdown': { validator: promotion, only: 'policy' },
  'ha-promote-on-failure': { validator: promotion, only: 'policy' },
} satisfies Record<string, Setting>;

export type SettingKey = keyof typeof queueSettings;
export type QueueSettings = {
  readonly [Key in SettingKey]?: (typeof queueSettings)[Key]['validator'] extends Validator<infer Value>
    ? Value
    : never;
};

export const settingsByKey = new Map<string, Setting>(Object.entries(queueSettings));
const settingsByArgument = new Map(
  [...settingsByKey].filter(([, { only }]) => only !== 'policy').map(([key, setting]) => [`x-${key}`, setting]),
);

export const comparedArguments = [...settingsByArgument]
  .filter(([, { uncompared }]) => !uncompared)
  .map(([name]) => name);

export function validateQueueArguments(args: FieldTable, resourceDescription: string): void {
  for (const name of Object.keys(args)) {
    const setting = settingsByArgument.get(name);
    if (setting) readArgument(args, name, setting.validator, resourceDescription);
  }
  if ('x-dead-letter-routing-key' in args && !('x-dead-letter-exchange' in args)) {
    throw createInvalidArgumentError(
      'x-dead-letter-routing-key',
      resourceDescription,
      'routing_key_but_no_dlx_defined',
    );
  }
  if ('x-partitions' in args && args['x-single-active-consumer']?.value === true) {
    throw createInvalidArgumentError(
      'x-single-active-consumer',
      resourceDescription,
      'each partition has a single active consumer already',
    );
  }
  const [min, max] = [getIntegerValue(args['x-delayed-retry-min']), getIntegerValue(args['x-delayed-retry-max'])];
  if (min !== undefined && max !== undefined && max < min) {
    throw createInvalidArgumentError(
      'x-delayed-retry-max',
      resourceDescription,
      `expected x-delayed-retry-min (${min}) or more, got ${max}`,
    );
  }
}

/** A negative number means "no limit", so it loses to any other. */
function mergeSetting(key: string, preferred: Json | undefined, other: Json): Json {
  if (!settingsByKey.get(key)?.lowerWins || typeof preferred !== 'number' || typeof other !== 'number')
    return preferred ?? other;
  return preferred < 0 || other < 0 ? Math.max(preferred, other) : Math.min(preferred, other);
}

/** Merges the definitions of a policy and an operator policy. */
export function combinePolicies(policy: JsonObject = {}, operatorPolicy: JsonObject = {}): JsonObject {
  const combined = { ...operatorPolicy };
  for (const [key, value] of Object.entries(policy)) combined[key] = mergeSetting(key, combined[key], value);
  return combined;
}

/** By type of queue, the keys for which a policy overrides the argument. */
const POLICY_FIRST: Partial<Record<string, SettingKey[]>> = {
  quorum: ['overflow'],
  stream: ['max-age', 'max-length-bytes'],
};

const NO_SETTINGS: QueueSettings = {};

export function resolveSettings(args: FieldTable, policy: JsonObject, queueType: string): QueueSettings {
  const settings = { ...policy };
  for (const [name, field] of Object.entries(args)) {
    const key = name.slice(2);
    if (settingsByArgument.has(name))
      settings[key] = key in policy ? mergeSetting(key, getArgumentValue(field), policy[key]) : getArgumentValue(field);
  }
  for (const key of POLICY_FIRST[queueType] ?? []) if (key in policy) settings[key] = policy[key];
  return Object.keys(settings).length > 0 ? (settings as QueueSettings) : NO_SETTINGS;
}
