import {
  type Change,
  type Definition,
  DEFINITION_KINDS,
  getDefinitionKey,
  createPutChange,
  type QueueDefinition,
  createRemoveChange,
} from '../../broker/definitions/types.ts';
import type { KeyValue, KeyWrite } from '../etcd/keyspace.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { DEFINITION_KEY_PREFIX, HEAD_KEY } from '../etcd/keys.ts';
import type { WatchCache } from './etcd-watcher.ts';

const CATCH_UP_TIMEOUT_MS = 10_000;

type StoredDefinition = { definition: Definition; revision: number };

const compareByKind = ({ definition: a }: StoredDefinition, { definition: b }: StoredDefinition): number =>
  DEFINITION_KINDS.indexOf(a.kind) - DEFINITION_KINDS.indexOf(b.kind);

/** Whether the stored definition was deleted and `current` was created under the same name. */
function isReplaced({ definition: old, revision }: StoredDefinition, current: StoredDefinition): boolean {
  if (old.kind === 'queue') return current.definition.kind === 'queue' && current.definition.id !== old.id;
  return (old.kind === 'exchange' || old.kind === 'binding') && current.revision !== revision;
}

/** The cluster's definitions as this node has applied them. */
export class DefinitionTable implements WatchCache {
  /** The revision of the latest change applied. */
  head = 0;
  private readonly advanced = new AsyncCondition();
  private stored = new Map<string, StoredDefinition>();
  private onChange: ((change: Change) => void) | undefined = undefined;

  private readonly onAdvance: (head: number) => void;

  constructor(onAdvance: (head: number) => void) {
    this.onAdvance = onAdvance;
  }

  /** Returns the revision at which `definition` was last written, or 0. */
  getRevision(definition: Definition): number {
    return this.stored.get(DEFINITION_KEY_PREFIX + getDefinitionKey(definition))?.revision ?? 0;
  }

  listQueues(): QueueDefinition[] {
    return Array.from(this.stored.values(), ({ definition }) => definition).filter((entry) => entry.kind === 'queue');
  }

  /** Returns the writes that move one definition whose key has U+FFFD in place of binary arguments, if there is one. */
  findKeyMigration(): KeyWrite[] | undefined {
    for (const [key, { definition }] of this.stored) {
      const currentKey = key.includes('\uFFFD') ? DEFINITION_KEY_PREFIX + getDefinitionKey(definition) : key;
      if (currentKey !== key) return [{ key }, { key: currentKey, value: definition }];
    }
    return undefined;
  }

  /** Calls `onChange` with every existing definition, and then with every change. */
  subscribe(onChange: (change: Change) => void): void {
    this.onChange = onChange;
    for (const { definition } of [...this.stored.values()].sort(compareByKind)) onChange(createPutChange(definition));
  }

  /** Resolves to whether `head` reaches `revision` within `CATCH_UP_TIMEOUT_MS`. */
  waitForRevision(revision: number): Promise<boolean> {
    return this.advanced.waitUntil(() => this.head >= revision, CATCH_UP_TIMEOUT_MS);
  }

  apply(items: KeyValue[]): void {
    for (const { key, value, revision } of items) {
      if (revision <= this.head) continue;
      if (key === HEAD_KEY) this.advanceTo(revision);
      else if (key.startsWith(DEFINITION_KEY_PREFIX)) this.set(key, value as Definition | undefined, revision);
    }
  }

  reset(items: KeyValue[]): void {
    const head = items.find(({ key }) => key === HEAD_KEY)?.revision ?? 0;
    if (head <= this.head) return;
    const before = this.stored;
    const definitions = items.filter(({ key }) => key.startsWith(DEFINITION_KEY_PREFIX));
    const current = new Map(
      definitions.map(({ key, value, revision }) => [key, { definition: value as Definition, revision }]),
    );
    const removed = [...before].filter(([key, old]) => !current.has(key) || isReplaced(old, current.get(key)!));
    const updated = [...current].filter(([key, { revision }]) => before.get(key)?.revision !== revision);
    this.stored = current;
    for (const { definition } of removed.map(([, old]) => old).sort((a, b) => compareByKind(b, a)))
      this.onChange?.(createRemoveChange(definition));
    for (const { definition } of updated.map(([, entry]) => entry).sort(compareByKind))
      this.onChange?.(createPutChange(definition));
    this.advanceTo(head);
  }

  private set(key: string, definition: Definition | undefined, revision: number): void {
    const old = this.stored.get(key);
    if (definition) {
      const current = { definition, revision };
      if (old?.definition.kind === 'queue' && isReplaced(old, current))
        this.onChange?.(createRemoveChange(old.definition));
      this.stored.set(key, current);
      this.onChange?.(createPutChange(definition));
    } else if (old) {
      this.stored.delete(key);
      this.onChange?.(createRemoveChange(old.definition));
    }
  }

  private advanceTo(head: number): void {
    this.head = head;
    this.onAdvance(head);
    this.advanced.notifyAll();
  }
}
