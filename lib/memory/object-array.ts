/**
 * For objects on the fast path. A plain `[]` has V8's small-integer elements kind, and its transition can deoptimize
 * code.
 */
export function createObjectArray<Item>(): Item[] {
  return [undefined as Item].slice(1);
}
