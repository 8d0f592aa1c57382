import type { Broker } from '../../broker/broker.ts';
import { DEFINITION_PREFIX, getStorageKey } from '../../broker/definitions/store.ts';
import type { Change, Definition } from '../../broker/definitions/types.ts';
import { isDurableQueue } from '../../broker/queue.ts';
import type { CatalogChange } from '../../storage/catalog/catalog.ts';

/** A metadata write delays confirms, so changes are batched. */
const SAVE_DELAY_MS = 200;

function isDurable({ vhosts }: Broker, definition: Definition): boolean {
  if (definition.kind === 'queue') return isDurableQueue(definition);
  if (definition.kind === 'exchange') return definition.durable;
  return definition.kind !== 'binding' || (vhosts.get(definition.vhost)?.findBinding(definition)?.isDurable ?? false);
}

/**
 * Saves the definitions in the data directory in a single node's format. The cluster never reads them: they allow the
 * directory to be detached if etcd is lost. Resolves to a function that stops the saving.
 */
export async function maintainDefinitionSnapshot(broker: Broker): Promise<() => void> {
  const { store } = broker;
  const stored = new Map<string, string>();
  await store.readMetadata(DEFINITION_PREFIX, (key, value) => stored.set(key, JSON.stringify(value)));
  const keys = new Set(stored.keys());
  const unsaved = new Map<string, Definition | undefined>(Array.from(keys, (key) => [key, undefined]));
  for (const { definition, durable } of broker.createSnapshot()) {
    const key = getStorageKey(definition);
    if (stored.get(key) === JSON.stringify(definition)) unsaved.delete(key);
    else if (durable) unsaved.set(key, definition);
  }
  stored.clear();
  let timer: NodeJS.Timeout | undefined;

  function saveChanges(): void {
    const changes: CatalogChange[] = [...unsaved];
    for (const [key, definition] of unsaved) keys[definition ? 'add' : 'delete'](key);
    unsaved.clear();
    clearTimeout(timer);
    timer = undefined;
    // The store reports its own failure, which ends the node.
    if (changes.length > 0) store.writeMetadata(changes).catch(() => {});
  }

  function recordChange({ action, definition }: Change): void {
    const key = getStorageKey(definition);
    if (action === 'put' && isDurable(broker, definition)) unsaved.set(key, definition);
    else if (keys.has(key)) unsaved.set(key, undefined);
    else unsaved.delete(key);
    if (unsaved.size > 0) timer ??= setTimeout(saveChanges, SAVE_DELAY_MS);
  }

  broker.on('change', recordChange);
  saveChanges();
  return () => {
    broker.off('change', recordChange);
    saveChanges();
  };
}
