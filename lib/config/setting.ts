import type { SchemaObject } from 'ajv';
import { getUsableMemoryBytes } from '../memory/system-limits.ts';

/** One option: its JSON schema, parser and help text. */
export type Setting<Value> = {
  description: string;
  /** The value's placeholder in `--help`. A boolean flag has none. */
  placeholder?: string;
  /** Completes the sentence "It must be …". */
  allowed: string;
  schema: SchemaObject;
  /** Returns the parsed value, or `text` unchanged if it is invalid, for the schema to reject. */
  parse(text: string): unknown;
  default: Value;
  isPath?: boolean;
  isSecret?: boolean;
};

/** A setting with no default may be left out. */
type Defaulted<Value, Default> = Setting<Default extends undefined ? Value | undefined : Value>;
type SettingFactory<Value> = <Default extends Value | undefined = undefined>(
  description: string,
  defaultValue?: Default,
) => Defaulted<Value, Default>;

function createSettingFactory<Value>(
  properties: Omit<Setting<Value>, 'description' | 'default'>,
): SettingFactory<Value> {
  return (description, defaultValue) => ({ ...properties, description, default: defaultValue }) as never;
}

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

/** The container's limit, if that is lower than the machine's memory. */
export const USABLE_MEMORY_BYTES = getUsableMemoryBytes();

type Units = Readonly<Record<string, number>>;
const DECIMAL_UNITS = { b: 1, kb: 1e3, mb: 1e6, gb: 1e9, tb: 1e12 };
const BYTE_UNITS = { ...DECIMAL_UNITS, kib: KIB, mib: MIB, gib: GIB, tib: 1024 * GIB };
const MILLISECOND_UNITS = { ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000 };

function createQuantityFactory(placeholder: string, allowed: string, range: [number, number], units: Units) {
  return createSettingFactory<number>({
    placeholder,
    allowed,
    schema: { type: 'integer', minimum: range[0], maximum: range[1] },
    parse(text) {
      const [, amount, unit] = /^(\d+(?:\.\d+)?) *([a-z%]*)$/.exec(text.trim().toLowerCase()) ?? [];
      if (unit === '') return Number(amount);
      return Object.hasOwn(units, unit) ? Math.round(Number(amount) * units[unit]) : text;
    },
  });
}

export function integer(minimum: number, maximum: number): SettingFactory<number> {
  return createQuantityFactory('n', `a whole number from ${minimum} to ${maximum}`, [minimum, maximum], {});
}

export function bytes(minimum = 0, maximum = Number.MAX_SAFE_INTEGER): SettingFactory<number> {
  const range = maximum < Number.MAX_SAFE_INTEGER ? ` from ${minimum} to ${maximum}` : '';
  const allowed = `a number of bytes${range}, which may have a unit such as KiB, MB or GiB`;
  return createQuantityFactory('size', allowed, [minimum, maximum], BYTE_UNITS);
}

export function milliseconds(minimum: number): SettingFactory<number> {
  const maxTimerMs = 2 ** 31 - 1;
  const allowed = `milliseconds from ${minimum} to ${maxTimerMs}, or a time such as 30s, 15m or 2h`;
  return createQuantityFactory('time', allowed, [minimum, maxTimerMs], MILLISECOND_UNITS);
}

export const port = createQuantityFactory('port', 'a port from 0 (any free one) to 65535', [0, 65_535], {});

export const portOrOff = createSettingFactory<number | 'off'>({
  placeholder: 'port|off',
  allowed: 'a port from 0 (any free one) to 65535, or off',
  schema: { anyOf: [port('').schema, { const: 'off' }] },
  parse: (value) => (value.trim().toLowerCase() === 'off' ? 'off' : port('').parse(value)),
});

export const memory = createQuantityFactory(
  'size',
  'a size of at least 1MB, such as 2GiB, or a share of the memory, such as 60%',
  [1e6, Number.MAX_SAFE_INTEGER],
  { ...BYTE_UNITS, '%': USABLE_MEMORY_BYTES / 100 },
);

const STRING_PROPERTIES = {
  placeholder: 'text',
  allowed: 'text that is not empty',
  schema: { type: 'string', minLength: 1 },
  parse: (value: string) => value,
};

export const stringValue = createSettingFactory<string>(STRING_PROPERTIES);
export const secret = createSettingFactory<string>({ ...STRING_PROPERTIES, isSecret: true });
export const path = createSettingFactory<string>({
  ...STRING_PROPERTIES,
  placeholder: 'path',
  allowed: 'a path',
  isPath: true,
});

export function matching(placeholder: string, allowed: string, pattern: RegExp): SettingFactory<string> {
  const schema = { type: 'string', pattern: pattern.source };
  return createSettingFactory({ placeholder, allowed, schema, parse: (value) => value.trim() });
}

export function enumeration<const Choice extends string>(choices: readonly Choice[]): SettingFactory<Choice> {
  return createSettingFactory({
    placeholder: choices.join('|'),
    allowed: `one of ${choices.join(', ')}`,
    schema: { enum: choices },
    parse: (value) => value.trim().toLowerCase(),
  });
}

const splitList = (value: string): string[] => value.split(',').map((item) => item.trim());

export const httpUrls = createSettingFactory<string[]>({
  placeholder: 'url,…',
  allowed: 'one or more http:// or https:// URLs, separated by commas',
  schema: { type: 'array', minItems: 1, items: { type: 'string', pattern: '^https?://[^\\s,]+$' } },
  parse: splitList,
  isSecret: true, // A URL may hold a password.
});

export const addressRanges = createSettingFactory<string[]>({
  placeholder: 'address,…',
  allowed: 'one or more IP addresses or CIDR ranges such as 10.0.0.0/8, separated by commas',
  schema: { type: 'array', minItems: 1, items: { type: 'string', format: 'address-range' } },
  parse: splitList,
});

export const booleanValue = createSettingFactory<boolean>({
  allowed: 'true or false',
  schema: { type: 'boolean' },
  parse: (value) => (/^(true|false|1|0)$/i.test(value) ? /^[t1]/i.test(value) : value),
});
