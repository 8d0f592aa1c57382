import { AmqpError } from '../../message/amqp-error.ts';
import {
  type BrowsedMessage,
  createEmptyStats,
  type OperationHandlers,
  type OperationInput,
  type OperationOutput,
  type QueueEngine,
  type QueueSnapshot,
  type QueueStats,
} from '../../broker/queue-engine.ts';
import { MAX_BYTES_PER_REQUEST, createInvalidIdError } from '../common/message-admin.ts';

type PartitionEngines = readonly QueueEngine[];
type CounterName = {
  [Name in keyof QueueStats]-?: QueueStats[Name] extends number | undefined ? Name : never;
}[keyof QueueStats];
type MessageLocation = { partition: number; id?: string };

export function sumStats(partitionStats: readonly QueueStats[]): QueueStats {
  const sum = createEmptyStats();
  for (const stats of partitionStats) {
    for (const [name, value] of Object.entries(stats) as [CounterName, unknown][])
      if (typeof value === 'number') sum[name] = (sum[name] ?? 0) + value;
  }
  // Every consumer subscribes to every partition.
  return { ...sum, consumers: Math.max(0, ...partitionStats.map(({ consumers }) => consumers)) };
}

/** A message's id is its partition's number and its id there. */
function parseMessageId(id: string | undefined): MessageLocation {
  if (id === undefined) return { partition: 0 };
  const match = /^(\d+):(.+)$/.exec(id);
  if (!match) throw createInvalidIdError(id);
  return { partition: Number(match[1]), id: match[2] };
}

async function browsePartitions(
  engines: PartitionEngines,
  request: OperationInput<'browse'>,
): Promise<BrowsedMessage[]> {
  const page: BrowsedMessage[] = [];
  let { partition, id: after } = parseMessageId(request.after);
  let { inclusive } = request;
  for (let bytes = 0; partition < engines.length && page.length < request.limit && bytes < MAX_BYTES_PER_REQUEST;) {
    const found = await engines[partition].runOperation('browse', {
      ...request,
      after,
      inclusive,
      limit: request.limit - page.length,
    });
    inclusive = false;
    for (const message of found) {
      page.push({ ...message, partition, id: `${partition}:${message.id}` });
      bytes += message.properties.length + message.body.length;
    }
    after = found.at(-1)?.id;
    if (after === undefined) partition++;
  }
  return page;
}

/** The name of a range is its partition's number and its name there. */
function mergeSnapshots(snapshots: QueueSnapshot[]): QueueSnapshot {
  const merged: QueueSnapshot = { readyCount: 0, ranges: {} };
  for (const [partition, { readyCount, ranges }] of snapshots.entries()) {
    merged.readyCount += readyCount;
    for (const [name, range] of Object.entries(ranges)) merged.ranges[`${partition}:${name}`] = range;
  }
  return merged;
}

function selectRanges(ranges: QueueSnapshot['ranges'], partition: number): QueueSnapshot['ranges'] {
  const prefix = `${partition}:`;
  return Object.fromEntries(
    Object.entries(ranges).flatMap(([name, range]) =>
      name.startsWith(prefix) ? [[name.slice(prefix.length), range]] : [],
    ),
  );
}

async function moveOrDeleteInPartitions(
  engines: PartitionEngines,
  request: OperationInput<'relocate'>,
): Promise<OperationOutput<'relocate'>> {
  const total: OperationOutput<'relocate'> = { done: 0, skipped: 0 };
  const locations = request.ids?.map(parseMessageId);
  const start = parseMessageId(request.after);
  for (let { partition } = start; partition < engines.length && (locations || total.last === undefined); partition++) {
    const ids = locations?.flatMap((location) => (location.partition === partition ? location.id! : []));
    if (ids?.length === 0) continue;
    const after = partition === start.partition ? start.id : undefined;
    const ranges = request.ranges && selectRanges(request.ranges, partition);
    const { done, skipped, last } = await engines[partition].runOperation('relocate', {
      ...request,
      ids,
      after,
      ranges,
    });
    total.done += done;
    total.skipped += skipped;
    if (last !== undefined) total.last = `${partition}:${last}`;
  }
  return total;
}

/** A queue's operations, carried out on all of its partitions. */
export function createPartitionedHandlers(engines: PartitionEngines): OperationHandlers {
  const runOnAll = <Result>(operation: (engine: QueueEngine) => Promise<Result>): Promise<Result[]> =>
    Promise.all(engines.map(operation));
  return {
    inspect: async (input) => sumStats(await runOnAll((engine) => engine.runOperation('inspect', input))),
    purge: async () =>
      (await runOnAll((engine) => engine.runOperation('purge', null))).reduce((sum, purged) => sum + purged, 0),
    browse: (request) => browsePartitions(engines, request),
    snapshot: async () => mergeSnapshots(await runOnAll((engine) => engine.runOperation('snapshot', null))),
    relocate: (request) => moveOrDeleteInPartitions(engines, request),
    groups: async () =>
      (await runOnAll((engine) => engine.runOperation('groups', null))).flatMap((groups, partition) =>
        groups.map((group) => ({ ...group, partition })),
      ),
    rewindGroup: async (request) => {
      const { partition } = request;
      if (partition === undefined)
        return (await runOnAll((engine) => engine.runOperation('rewindGroup', request))).includes(true);
      if (partition < engines.length) return engines[partition].runOperation('rewindGroup', request);
      throw new AmqpError('PRECONDITION_FAILED', `partition must be from 0 to ${engines.length - 1}, got ${partition}`);
    },
    deleteGroup: async (request) =>
      (await runOnAll((engine) => engine.runOperation('deleteGroup', request))).includes(true),
  };
}
