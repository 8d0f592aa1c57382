import { Ajv, type ValidateFunction } from 'ajv';
import { closest, distance } from 'fastest-levenshtein';
import { inspect } from 'node:util';
import { isAddressRange } from '../support/address-range-syntax.ts';
import { StartupError } from '../support/startup-error.ts';
import { type BrokerOptions, type Key, KEYS, SETTING_DEPENDENCIES, getSetting } from './settings.ts';

/** Formats `key` as the flag, variable or file key that set it, or that would set it. */
export type KeyFormatter = (key: Key) => string;

const MAX_EDIT_DISTANCE = 2;
const TLS_ALTERNATIVES = [
  ['amqpPort', 'amqpsPort'],
  ['httpPort', 'httpsPort'],
] as const;

let matchesSchema: ValidateFunction<BrokerOptions> | undefined;

function compileSchema(): ValidateFunction<BrokerOptions> {
  const formats = { 'address-range': isAddressRange };
  // Checking our own schema against the meta-schema would double the time this takes at start.
  return new Ajv({ meta: false, validateSchema: false, code: { optimize: false }, formats }).compile({
    type: 'object',
    properties: Object.fromEntries(KEYS.map((key) => [key, getSetting(key).schema])),
    dependencies: SETTING_DEPENDENCIES,
    additionalProperties: false,
  });
}

/** Returns the closest of `knownNames`, if it is within `MAX_EDIT_DISTANCE` of `name`. */
export function findClosestName(name: string, knownNames: string[]): string | undefined {
  const nearest = closest(name, knownNames);
  return distance(name, nearest) <= MAX_EDIT_DISTANCE ? nearest : undefined;
}

export function describeUnknownSetting(name: string, knownNames: string[]): string {
  const suggestion = findClosestName(name, knownNames);
  const advice = suggestion ? `did you mean ${suggestion}?` : `the settings are ${knownNames.join(', ')}`;
  return `${JSON.stringify(name)} is not a setting: ${advice}`;
}

function describeMismatch(options: Record<string, unknown>, formatKey: KeyFormatter): string {
  const [{ keyword, params, instancePath }] = matchesSchema!.errors!;
  if (keyword === 'additionalProperties') return describeUnknownSetting(params.additionalProperty, KEYS);
  if (keyword === 'dependencies') {
    return `${formatKey(params.property)} also needs ${formatKey(params.missingProperty)}`;
  }
  const key = instancePath.split('/')[1] as Key;
  const { allowed, isSecret } = getSetting(key);
  const actualValue = isSecret ? '' : `, not ${inspect(options[key], { breakLength: Infinity })}`;
  return `${formatKey(key)} must be ${allowed}${actualValue}`;
}

export function validateOptions(options: Record<string, unknown>, formatKey: KeyFormatter): BrokerOptions {
  const definedOptions = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  matchesSchema ??= compileSchema();
  if (!matchesSchema(definedOptions)) throw new StartupError(describeMismatch(definedOptions, formatKey));
  if (definedOptions.temporary && definedOptions.dataDir !== undefined) {
    throw new StartupError(`choose either ${formatKey('temporary')} or ${formatKey('dataDir')}`);
  }
  if ((definedOptions.tlsClientCerts ?? 'none') !== 'none' && definedOptions.tlsCa === undefined) {
    throw new StartupError(`${formatKey('tlsClientCerts')} also needs ${formatKey('tlsCa')}`);
  }
  for (const [plainPort, tlsPort] of TLS_ALTERNATIVES) {
    if (definedOptions[plainPort] === 'off' && definedOptions[tlsPort] === undefined) {
      throw new StartupError(`${formatKey(plainPort)} can be off only with ${formatKey(tlsPort)}`);
    }
  }
  // Anyone could guess the password of an administrator who is not restricted to loopback.
  if ((definedOptions.defaultUser ?? 'guest') !== 'guest' && definedOptions.defaultPassword === undefined) {
    throw new StartupError(`${formatKey('defaultUser')} also needs ${formatKey('defaultPassword')}`);
  }
  return definedOptions;
}
