import type { Store } from '../../storage/store.ts';
import { type Change, type Definition, DEFINITION_KINDS, getDefinitionKey, createPutChange } from './types.ts';

/** Reads the broker's state and returns the changes to make, or throws. It has no side effects, and may be retried. */
export type DefinitionTransaction = () => Change[];

/** A transaction runs synchronously, so a large job is split into transactions of at most this many definitions. */
export const MAX_DEFINITIONS_PER_TRANSACTION = 250;

/** Where definitions are kept: on this node's disk, or in a cluster's etcd. */
export interface DefinitionStore {
  /** Applies what is stored. From then on every change, whoever made it, goes to `apply` in order. */
  load(apply: (change: Change) => void): Promise<void>;
  /** Runs `transaction` on the latest state. Resolves once its changes are durable, and applied on every node. */
  runTransaction(transaction: DefinitionTransaction): Promise<void>;
}

export const DEFINITION_PREFIX = 'definition/';
export const getStorageKey = (definition: Definition): string => DEFINITION_PREFIX + getDefinitionKey(definition);
/** Set in a directory whose definitions are in a cluster's etcd. */
export const MEMBERSHIP_KEY = 'membership';

/** With a queue's id, the key of a value that keeps that queue's messages although it has no definition. */
export const QUARANTINE_PREFIX = 'quarantine/';

export class LocalDefinitionStore implements DefinitionStore {
  private readonly store: Store;
  private apply: ((change: Change) => void) | undefined = undefined;

  constructor(store: Store) {
    this.store = store;
  }

  async load(apply: (change: Change) => void): Promise<void> {
    this.apply = apply;
    // Release 0.1.0 keyed a binding by a lossy decoding of its binary arguments. Under that key it could not be
    // removed.
    const migrations: [string, Definition | undefined][] = [];
    for (const kind of DEFINITION_KINDS) {
      await this.store.readMetadata(`${DEFINITION_PREFIX}${kind}/`, (key, value) => {
        const definition = value as Definition;
        const currentKey = key.includes('\uFFFD') ? getStorageKey(definition) : key;
        if (currentKey !== key) migrations.push([key, undefined], [currentKey, definition]);
        apply(createPutChange(definition));
      });
    }
    if (migrations.length > 0) await this.store.writeMetadata(migrations);
  }

  async runTransaction(transaction: DefinitionTransaction): Promise<void> {
    const changes = transaction();
    const stored = changes
      .filter(({ durable }) => durable)
      .map(({ action, definition }) => [getStorageKey(definition), action === 'put' ? definition : undefined] as const);
    // Even without changes, the caller depends on a concurrent declaration that may not be flushed yet.
    const written = stored.length > 0 || changes.length === 0 ? this.store.writeMetadata(stored) : undefined;
    for (const change of changes) this.apply!(change);
    await written;
  }
}
