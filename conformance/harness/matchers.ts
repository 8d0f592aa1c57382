import assert from 'node:assert/strict';

export const isString = (value: unknown): boolean => typeof value === 'string';
export const isNumber = (value: unknown): boolean => typeof value === 'number';
export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null;

/** Reduces `actual` to the keys of `expected`, so that a failure diff shows only the compared fields. */
function projectOntoExpected(actual: unknown, expected: unknown): unknown {
  if (expected instanceof RegExp) return typeof actual === 'string' && expected.test(actual) ? expected : actual;
  if (typeof expected === 'function') return expected(actual) ? expected : actual;
  if (!isObject(actual) || !isObject(expected) || Buffer.isBuffer(expected)) return actual;
  if (Array.isArray(expected))
    return Array.isArray(actual) ? actual.map((item, index) => projectOntoExpected(item, expected[index])) : actual;
  return Object.fromEntries(Object.keys(expected).map((key) => [key, projectOntoExpected(actual[key], expected[key])]));
}

/** Deep equality in which objects may have further keys, and a pattern or a predicate may stand for a value. */
export function assertMatches(actual: unknown, expected: unknown): void {
  assert.deepEqual(projectOntoExpected(actual, expected), expected);
}
