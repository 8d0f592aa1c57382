import type { GroupState } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import type { GroupInfo, GroupPosition } from '../api-types.ts';

function serializePosition({ partition, offset, firstOffset, nextOffset, unacknowledged }: GroupState): GroupPosition {
  const lag = nextOffset - offset;
  return { partition, offset, first_offset: firstOffset, next_offset: nextOffset, lag, unacknowledged };
}

/** Each group of a stream once, with its positions in all partitions. Other queues have none. */
export async function listGroups({ engine, definition }: Queue): Promise<GroupInfo[]> {
  if (definition.type !== 'stream') return [];
  const stream = { vhost: definition.vhost, queue: definition.name };
  const groups = new Map<string, GroupInfo>();
  for (const state of await engine.runOperation('groups', null)) {
    const { name, consumers } = state;
    const group = groups.getOrInsert(name, { ...stream, name, consumers, lag: 0, unacknowledged: 0, positions: [] });
    const position = serializePosition(state);
    group.lag += position.lag;
    group.unacknowledged += position.unacknowledged;
    group.positions.push(position);
  }
  return [...groups.values()];
}
