import { getPartitionCount } from '../../broker/definitions/internal-queues.ts';
import type { Queue } from '../../broker/queue.ts';
import { tableToJson } from '../../message/field-values.ts';
import type { QueueInfo } from '../api-types.ts';
import type { Fields } from '../http/listing.ts';
import type { Management } from '../management.ts';
import type { ClusterView } from '../../cluster/admin/cluster-view.ts';

/** For a partitioned queue, the leader of its first partition. */
export const getQueueLeader = (cluster: ClusterView, { partitions }: Queue): string =>
  partitions.length > 0 ? cluster.getLeader(partitions[0]) : '';

export const isDown = (cluster: ClusterView, { partitions }: Queue): boolean =>
  partitions.some((partition) => cluster.isDown(partition));

function getState(cluster: ClusterView, queue: Queue): QueueInfo['state'] {
  if (isDown(cluster, queue)) return 'down';
  if (queue.engine.getStats().failure !== undefined) return 'failed';
  return queue.definition.paused ? 'paused' : 'running';
}

export function createQueueFields({ cluster, statistics }: Management): Fields<Queue, QueueInfo> {
  return {
    name: ({ name }) => name,
    vhost: ({ definition }) => definition.vhost,
    type: ({ definition }) => definition.type,
    node: (queue) => getQueueLeader(cluster, queue),
    state: (queue) => getState(cluster, queue),
    failure_reason: ({ engine }) => engine.getStats().failure,
    durable: ({ definition }) => definition.durable,
    auto_delete: ({ definition }) => definition.autoDelete,
    exclusive: ({ definition }) => definition.owner !== undefined,
    arguments: ({ definition }) => tableToJson(definition.arguments),
    consumers: ({ engine }) => engine.getStats().consumers,
    messages: ({ engine }) => {
      const { ready, unacknowledged, delayed = 0, deadLetters = 0 } = engine.getStats();
      return ready + unacknowledged + delayed + deadLetters;
    },
    messages_ready: ({ engine }) => engine.getStats().ready,
    messages_unacknowledged: ({ engine }) => engine.getStats().unacknowledged,
    message_bytes: ({ engine }) => {
      const { readyBytes, unacknowledgedBytes } = engine.getStats();
      return readyBytes + unacknowledgedBytes;
    },
    message_bytes_ready: ({ engine }) => engine.getStats().readyBytes,
    message_bytes_unacknowledged: ({ engine }) => engine.getStats().unacknowledgedBytes,
    policy: ({ policy }) => policy?.name,
    operator_policy: ({ operatorPolicy }) => operatorPolicy?.name,
    effective_policy_definition: ({ effectivePolicy }) => effectivePolicy,
    delivery_limit: ({ settings }) => settings['delivery-limit'],
    messages_delayed: ({ engine }) => engine.getStats().delayed,
    messages_dlx: ({ engine }) => engine.getStats().deadLetters,
    partitions: ({ definition }) => getPartitionCount(definition),
    message_stats: (queue) => statistics.queues.getCounters(queue, queue.engine.getStats()),
  };
}
