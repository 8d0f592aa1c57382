import type { BodySizeHistogram, ChurnCounters, MessageCounters } from '../broker/counters.ts';
import type { Queue } from '../broker/queue.ts';
import { getDroppedLogLineCount } from '../support/log-output.ts';
import { filterYielding, iterateBatches } from '../runtime/time-slicing.ts';
import { LEVERET_VERSION, RABBITMQ_VERSION } from '../support/version.ts';
import type { Management } from './management.ts';
import { QueueTotals } from './stats/queue-totals.ts';
import { countDeliveries } from './stats/statistics.ts';
import { countClients, getLocalNodeInfo } from './views/node.ts';
import { getQueueLeader } from './views/queues.ts';

// This node's metrics in Prometheus's text format, under the names that RabbitMQ's dashboards use.

type Labels = Record<string, string>;

/** The dashboards select and group message counters by these. */
const AMQP: Labels = { protocol: 'amqp091' };

const CHURN_COUNTERS: Record<string, keyof ChurnCounters> = {
  connections_opened: 'connectionsOpened',
  connections_closed: 'connectionsClosed',
  channels_opened: 'channelsOpened',
  channels_closed: 'channelsClosed',
  queues_declared: 'queuesDeclared',
  queues_created: 'queuesCreated',
  queues_deleted: 'queuesDeleted',
};

const MESSAGE_COUNTERS: Record<string, keyof MessageCounters> = {
  received: 'published',
  received_confirm: 'publishedForConfirm',
  confirmed: 'confirmed',
  routed: 'routed',
  unroutable_dropped: 'dropped',
  unroutable_returned: 'returned',
  redelivered: 'redelivered',
  acknowledged: 'acked',
  get_empty: 'gotNothing',
  delivered_consume_auto_ack: 'deliveredNoAck',
  delivered_consume_manual_ack: 'delivered',
  delivered_get_auto_ack: 'gotNoAck',
  delivered_get_manual_ack: 'got',
};

const QUEUE_GAUGES: Record<string, (totals: QueueTotals) => number> = {
  queue_messages: ({ counts }) => counts.messages,
  queue_messages_ready: ({ ready }) => ready,
  queue_messages_unacked: ({ unacknowledged }) => unacknowledged,
  queue_messages_bytes: ({ bytes }) => bytes,
  queue_consumers: ({ consumers }) => consumers,
};
const QUEUES_PER_CHUNK = 1000;

function formatSample(name: string, value: number, labels: Labels = {}): string {
  const escape = (text: string) => text.replace(/[\\"]/g, '\\$&').replaceAll('\n', '\\n');
  const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escape(text)}"`);
  return `rabbitmq_${name}${pairs.length > 0 ? `{${pairs.join()}}` : ''} ${value}\n`;
}

function formatFamily(type: 'gauge' | 'counter' | 'histogram', name: string, samples: string): string {
  return `# TYPE rabbitmq_${name} ${type}\n${samples}`;
}

const formatGauge = (name: string, value: number, labels?: Labels) =>
  formatFamily('gauge', name, formatSample(name, value, labels));
const formatCounter = (name: string, value: number, labels?: Labels) =>
  formatFamily('counter', `${name}_total`, formatSample(`${name}_total`, value, labels));

function formatSizeHistogram({ counts, totalBytes }: BodySizeHistogram): string {
  const name = 'message_size_bytes';
  let total = 0;
  const buckets = Array.from(counts, (count, power) => {
    const le = power === counts.length - 1 ? '+Inf' : String(2 ** power - 1);
    return formatSample(`${name}_bucket`, (total += count), { ...AMQP, le });
  });
  return formatFamily(
    'histogram',
    name,
    buckets.join('') + formatSample(`${name}_count`, total, AMQP) + formatSample(`${name}_sum`, totalBytes, AMQP),
  );
}

async function* generateQueueGauges(queues: Queue[], perQueue: boolean): AsyncGenerator<string> {
  const total = perQueue ? undefined : await QueueTotals.sumQueues(queues);
  for (const [name, read] of Object.entries(QUEUE_GAUGES)) {
    yield formatFamily('gauge', name, total ? formatSample(name, read(total)) : '');
    if (total) continue;
    const formatQueueSample = (queue: Queue) =>
      formatSample(name, read(new QueueTotals().add(queue.engine.getStats())), {
        vhost: queue.vhost.name,
        queue: queue.name,
      });
    for await (const batch of iterateBatches(queues, QUEUES_PER_CHUNK)) yield batch.map(formatQueueSample).join('');
  }
}

/** With `perQueue`, each queue's depth has a line of its own. */
export async function* generateMetrics(management: Management, perQueue: boolean): AsyncGenerator<string> {
  const { broker, cluster } = management;
  const node = await getLocalNodeInfo(management, null);
  const clients = await countClients(broker, {});
  const localLeaders = await filterYielding(
    broker.getQueues(),
    (queue) => getQueueLeader(cluster, queue) === broker.node,
  );
  const gauges = {
    erlang_uptime_seconds: Math.floor(node.uptime / 1000),
    process_resident_memory_bytes: node.mem_used,
    resident_memory_limit_bytes: node.mem_limit,
    disk_space_available_bytes: node.disk_free,
    disk_space_available_limit_bytes: node.disk_free_limit,
    alarms_memory_used_watermark: Number(node.mem_alarm),
    alarms_free_disk_space_watermark: Number(node.disk_free_alarm),
    unreachable_cluster_peers_count: cluster.listOtherNodes().filter(({ running }) => !running).length,
    process_open_fds: node.fd_used,
    process_max_fds: node.fd_total,
    connections: clients.connections,
    channels: clients.channels,
    consumers: clients.consumers,
    queues: localLeaders.length,
  };
  yield [
    formatGauge('identity_info', 1, {
      rabbitmq_cluster: broker.clusterName,
      rabbitmq_node: broker.node,
      rabbitmq_endpoint: perQueue ? 'per-object' : 'aggregated',
    }),
    formatGauge('build_info', 1, {
      rabbitmq_version: RABBITMQ_VERSION,
      erlang_version: process.versions.node,
      leveret_version: LEVERET_VERSION,
    }),
    ...Object.entries(gauges).map(([name, value]) => formatGauge(name, value)),
    formatGauge('global_consumers', clients.consumers, AMQP),
    formatGauge('global_publishers', clients.publishers, AMQP),
    ...Object.entries(CHURN_COUNTERS).map(([name, key]) => formatCounter(name, broker.churn[key])),
    ...Object.entries(MESSAGE_COUNTERS).map(([name, key]) =>
      formatCounter(`global_messages_${name}`, broker.messageCounters[key], AMQP),
    ),
    formatCounter('global_messages_delivered', countDeliveries(broker.messageCounters), AMQP),
    formatFamily(
      'counter',
      'connections_refused_total',
      Object.entries(management.connectionBudget.rejectedCounts)
        .map(([protocol, count]) => formatSample('connections_refused_total', count, { protocol }))
        .join(''),
    ),
    formatCounter('log_lines_dropped', getDroppedLogLineCount()),
    formatSizeHistogram(broker.bodySizes),
  ].join('');
  yield* generateQueueGauges(localLeaders, perQueue);
}
