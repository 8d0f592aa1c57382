import { AmqpError } from './amqp-error.ts';
import { type Field, type FieldTable, MAX_TABLE_DEPTH } from './field-table.ts';
import { decodeLossless, formatForDisplay, isLosslessText } from './lossless-text.ts';

export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [name: string]: Json };

export const createStringField = (value: string): Field => ({ type: 'S', value });
export const createIntegerField = (value: number): Field => ({ type: 'l', value });

/** The value of an integer of any width. */
export function getIntegerValue(field: Field | undefined): number | undefined {
  return field && 'bBsuIilL'.includes(field.type) ? Number(field.value) : undefined;
}

export function getStringValue(field: Field | undefined): string | undefined {
  if (field?.type === 'x') return decodeLossless(Buffer.from(field.value, 'latin1'));
  return field?.type === 'S' ? field.value : undefined;
}

/** Strings stay lossless text, unless `formatText` converts them. */
export function fieldToJson(field: Field, formatText: (text: string) => string = String): Json {
  switch (field.type) {
    case 'A':
      return field.value.map((item) => fieldToJson(item, formatText));
    case 'F':
      return tableToJson(field.value, formatText);
    case 'D':
      return field.value.digits / 10 ** field.value.scale;
    case 'S':
    case 'x':
      return formatText(getStringValue(field)!);
    default:
      return field.value;
  }
}

/** For display by default, since strict JSON parsers reject the lone surrogates of lossless text. */
export function tableToJson(table: FieldTable, formatText = formatForDisplay): JsonObject {
  return Object.fromEntries(
    Object.entries(table).map(([name, field]) => [formatText(name), fieldToJson(field, formatText)]),
  );
}

/** For output that is imported again: `tableFromJson` restores every byte of every string. */
export const tableToLosslessJson = (table: FieldTable): JsonObject => tableToJson(table, String);

function requireLosslessText(text: string): string {
  if (isLosslessText(text)) return text;
  throw new AmqpError(
    'PRECONDITION_FAILED',
    `the string ${JSON.stringify(text.slice(0, 100))} has an unpaired surrogate`,
  );
}

function fieldFromJson(value: Json, depth = 0): Field {
  if (value === null) return { type: 'V', value };
  if (typeof value === 'boolean') return { type: 't', value };
  if (typeof value === 'string') return createStringField(requireLosslessText(value));
  if (typeof value === 'number') return { type: Number.isSafeInteger(value) ? 'l' : 'd', value };
  if (depth >= MAX_TABLE_DEPTH)
    throw new AmqpError('PRECONDITION_FAILED', `tables nested deeper than ${MAX_TABLE_DEPTH}`);
  if (Array.isArray(value)) return { type: 'A', value: value.map((item) => fieldFromJson(item, depth + 1)) };
  return { type: 'F', value: tableFromJson(value, depth + 1) };
}

export function tableFromJson(object: JsonObject, depth = 0): FieldTable {
  return Object.fromEntries(
    Object.entries(object).map(([name, value]) => [requireLosslessText(name), fieldFromJson(value, depth)]),
  );
}

/** Returns the same string for equal values: integers of any width, `S` and `x`, tables in any order. */
export function canonicalizeField(field: Field): string {
  switch (field.type) {
    case 'S':
    case 'x':
      return JSON.stringify(getStringValue(field));
    case 'A':
      return `[${field.value.map(canonicalizeField).join()}]`;
    case 'F':
      return canonicalizeTable(field.value);
    case 'D':
      return `${field.value.digits}e-${field.value.scale}`;
    default:
      return `${field.value}`;
  }
}

export function canonicalizeTable(table: FieldTable): string {
  const names = Object.keys(table).sort();
  return `{${names.map((name) => `${JSON.stringify(name)}:${canonicalizeField(table[name])}`).join()}}`;
}

/** The type names in RabbitMQ's error messages. */
export const fieldTypeNames: Record<Field['type'], string> = {
  t: 'bool',
  b: 'byte',
  B: 'unsignedbyte',
  s: 'short',
  u: 'unsignedshort',
  I: 'signedint',
  i: 'unsignedint',
  l: 'long',
  L: 'long',
  f: 'float',
  d: 'double',
  D: 'decimal',
  S: 'longstr',
  x: 'binary',
  A: 'array',
  T: 'timestamp',
  F: 'table',
  V: 'void',
};
