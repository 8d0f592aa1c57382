/** A key with its new value, or with `undefined` to delete it. Values are anything that survives JSON. */
export type CatalogChange = readonly [key: string, value: unknown];

export type CatalogItem = [key: string, json: string];

/** A key-value store for small values. */
export interface Catalog {
  read(prefix: string, visit: (key: string, value: unknown) => void): Promise<void>;
  /** A snapshot of the items under `prefix` at the time it resolves, in batches. */
  createSnapshot(prefix: string): Promise<AsyncIterable<CatalogItem[]>>;
  /** Atomic, and flushed when it resolves. Writes that overlap in time must not share a key. */
  write(changes: readonly CatalogChange[]): Promise<void>;
  close(): Promise<void>;
}
