import type { Field, FieldTable } from '../../message/field-table.ts';
import { type JsonObject, tableFromJson, tableToLosslessJson } from '../../message/field-values.ts';

// `JSON.parse` rounds an integer beyond 2^53, which would merge distinct 64-bit ids in headers and arguments.

/** Matches every document that has such an integer. Other documents skip the reviver, which is slow. */
const LONG_NUMBER = /[:,[]\s*-?\d{16}/;
const INTEGER = /^-?\d{16,19}$/;

/** By the object or array that holds it and then by key, the source text of each rounded 64-bit integer. */
const integerSources = new WeakMap<object, Map<string, string>>();

function recordIntegerSource(this: object, key: string, value: unknown, { source = '' }: { source?: string } = {}) {
  if (!Number.isSafeInteger(value) && INTEGER.test(source) && BigInt.asIntN(64, BigInt(source)) === BigInt(source)) {
    integerSources.getOrInsert(this, new Map()).set(key, source);
  }
  return value;
}

/** Returns what `JSON.parse` does, and records the integers that it rounded for `tableFromExactJson`. */
export const parseExactJson = (text: string): unknown =>
  JSON.parse(text, LONG_NUMBER.test(text) ? recordIntegerSource : undefined);

/** Calls `visit` for each scalar of `fields`, with the object or array of `json` that holds the same value. */
function visitScalars(
  json: object,
  fields: FieldTable | Field[],
  visit: (field: Field, container: object, key: string) => void,
): void {
  for (const [key, field] of Object.entries<Field>(fields)) {
    if (field.type === 'A' || field.type === 'F') visitScalars(Reflect.get(json, key) as object, field.value, visit);
    else visit(field, json, key);
  }
}

/** Like `tableFromJson`, and exact for the 64-bit integers of an object from `parseExactJson`. */
export function tableFromExactJson(json: JsonObject): FieldTable {
  const table = tableFromJson(json);
  visitScalars(json, table, (field, container, key) => {
    const source = integerSources.get(container)?.get(key);
    if (source !== undefined) Object.assign(field, { type: 'l', value: source });
  });
  return table;
}

/** Like `tableToLosslessJson`, but `JSON.stringify` writes every 64-bit integer as a number and not as a string. */
export function tableToExactJson(table: FieldTable): object {
  const json = tableToLosslessJson(table);
  visitScalars(json, table, ({ type, value }, container, key) => {
    if ('lLT'.includes(type) && typeof value === 'string') Reflect.set(container, key, JSON.rawJSON(value));
  });
  return json;
}
