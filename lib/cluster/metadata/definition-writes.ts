import { getPartitionCount } from '../../broker/definitions/internal-queues.ts';
import { type Change, getDefinitionKey, type QueueDefinition } from '../../broker/definitions/types.ts';
import { MAX_TRANSACTION_OPERATIONS, type KeyWrite } from '../etcd/keyspace.ts';
import type { Assignment } from '../replication/assignment.ts';
import { ASSIGNMENT_PREFIX, DEFINITION_KEY_PREFIX, TOMBSTONE_PREFIX, type Tombstone } from '../etcd/keys.ts';

const MAX_TRANSACTION_BYTES = 1 << 20;

/** Returns the initial assignment of a new queue, or undefined if the queue has one. */
export type Placer = (definition: QueueDefinition) => Assignment | undefined;

/** Returns the revision at which the definition was last written. */
type RevisionLookup = (definition: QueueDefinition) => number;

function createWrites({ action, definition }: Change, assignQueue: Placer, getRevision: RevisionLookup): KeyWrite[] {
  const definitionWrite = {
    key: DEFINITION_KEY_PREFIX + getDefinitionKey(definition),
    value: action === 'put' ? definition : undefined,
  };
  if (definition.kind !== 'queue' || getPartitionCount(definition) !== undefined) return [definitionWrite];
  const key = ASSIGNMENT_PREFIX + definition.id;
  if (action === 'remove') {
    const tombstone: Tombstone = { created: getRevision(definition) };
    return [definitionWrite, { key }, { key: TOMBSTONE_PREFIX + definition.id, value: tombstone }];
  }
  const assignment = assignQueue(definition);
  return assignment ? [{ key, value: assignment }, definitionWrite] : [definitionWrite];
}

/** Groups each change with those of its internal queues: a retried transaction would not recreate missing ones. */
export function groupAtomicChanges(changes: Change[]): Change[][] {
  const isHidden = (change: Change | undefined, action: Change['action']): boolean =>
    change?.action === action && change.definition.kind === 'queue' && change.definition.hidden !== undefined;
  const groups: Change[][] = [];
  for (const change of changes) {
    const last = groups.at(-1);
    if (last && (isHidden(change, 'put') || isHidden(last.at(-1), 'remove'))) last.push(change);
    else groups.push([change]);
  }
  return groups;
}

/** Splits `groups`, in order, into transactions within etcd's limits. A group is never split. */
export function* splitIntoTransactions(
  groups: Change[][],
  assignQueue: Placer,
  getRevision: RevisionLookup,
): Iterable<KeyWrite[]> {
  let batch = new Map<string, KeyWrite>();
  let bytes = 0;
  for (const group of groups) {
    const writes = group.flatMap((change) => createWrites(change, assignQueue, getRevision));
    const size = Buffer.byteLength(JSON.stringify(writes));
    const isFull = batch.size >= MAX_TRANSACTION_OPERATIONS || (batch.size > 0 && bytes + size > MAX_TRANSACTION_BYTES);
    if (isFull || writes.some(({ key }) => batch.has(key))) {
      yield [...batch.values()];
      batch = new Map();
      bytes = 0;
    }
    for (const write of writes) batch.set(write.key, write);
    bytes += size;
  }
  if (batch.size > 0) yield [...batch.values()];
}
