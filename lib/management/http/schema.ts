import { Ajv, type ErrorObject, type SchemaObject, type ValidateFunction } from 'ajv';
import { createBadRequestError } from './api-error.ts';

const SHORT_STRING_BYTES = 255;

// Coercion lets "true" and "5" through, as RabbitMQ's own tools send them.
// Optimizing the generated code takes more memory than it saves.
const ajv = new Ajv({
  meta: false,
  validateSchema: false,
  coerceTypes: true,
  allowUnionTypes: true,
  verbose: true,
  code: { optimize: false },
});
ajv.addFormat('short', (text) => Buffer.byteLength(text) <= SHORT_STRING_BYTES && text.isWellFormed());
ajv.addFormat('well-formed', (text) => text.isWellFormed());

export const stringValue: SchemaObject = { type: 'string' };
export const wellFormedString: SchemaObject = {
  ...stringValue,
  format: 'well-formed',
  description: 'valid UTF-8 text',
};
/** The choices come first, or null would be coerced to false. */
export const booleanValue: SchemaObject = {
  allOf: [{ enum: [true, false, 'true', 'false'], description: 'boolean' }, { type: 'boolean' }],
};
export const shortString: SchemaObject = {
  type: 'string',
  format: 'short',
  description: `text of at most ${SHORT_STRING_BYTES} bytes of valid UTF-8`,
};
export const name: SchemaObject = {
  ...shortString,
  minLength: 1,
  description: `text of 1 to ${SHORT_STRING_BYTES} bytes of valid UTF-8`,
};
export const tags: SchemaObject = {
  type: ['string', 'array'],
  items: stringValue,
  description: 'a list, or text with commas',
};

/** RabbitMQ writes an empty table as `[]`. */
export function objectOrEmpty(keywords: SchemaObject = {}): SchemaObject {
  return { type: ['object', 'array'], maxItems: 0, description: 'an object', ...keywords };
}

/** `parseFieldTable` checks the names of a table, which may hold escaped bytes. */
export const table = objectOrEmpty();

export function integer(minimum: number, maximum = Number.MAX_SAFE_INTEGER): SchemaObject {
  const range = maximum === Number.MAX_SAFE_INTEGER ? `${minimum} or more` : `from ${minimum} to ${maximum}`;
  return { type: 'integer', minimum, maximum, description: `a whole number, ${range}` };
}

export function enumeration(...values: string[]): SchemaObject {
  return { enum: values, description: `one of ${values.join(', ')}` };
}

/** Other fields are ignored, since clients send back whole objects that they read. */
export function object(properties: Record<string, SchemaObject>, required: string[] = []): SchemaObject {
  return { type: 'object', properties, required, description: 'an object' };
}

function formatValidationError(
  { instancePath, keyword, params, parentSchema, message }: ErrorObject,
  description: string,
): string {
  const path = instancePath.split('/').slice(1);
  if (keyword === 'required') path.push(params.missingProperty);
  const field = [description, ...path].filter(Boolean).join('.') || 'the body';
  if (keyword === 'required') return `${field} is required`;
  return `${field} ${parentSchema?.description ? `must be ${parentSchema.description}` : message}`;
}

/** Returns `value` if it is valid, and otherwise throws a 400 that names the field, prefixed with `description`. */
export type RequestValidator<Value> = { (value: unknown, description?: string): Value; schema: SchemaObject };

/** The schema is compiled on first use, which keeps the broker's start short. */
export function createValidator<Value>(schema: SchemaObject): RequestValidator<Value> {
  let validate: ValidateFunction<Value> | undefined;
  const check = (value: unknown, description = ''): Value => {
    validate ??= ajv.compile<Value>(schema);
    if (validate(value)) return value;
    throw createBadRequestError(formatValidationError(validate.errors![0], description));
  };
  return Object.assign(check, { schema });
}
