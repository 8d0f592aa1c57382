import type { ClientConnection } from '../../broker/clients.ts';
import type { ChurnCounters, MessageCounters } from '../../broker/counters.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import type { QueueStats } from '../../broker/queue-engine.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import type { ManagementDependencies } from '../management.ts';
import { getQueueLeader } from '../views/queues.ts';
import { QueueTotals } from './queue-totals.ts';
import { SampleHistory } from './history.ts';
import { RateTracker, roundRate, type SamplingRound } from './rates.ts';

const MIN_SAMPLE_INTERVAL_MS = 1000;
const MAX_SAMPLE_INTERVAL_MS = 5000;
/** With very many objects the rounds come less often, so that they stay a small share of the time. */
const INTERVAL_MS_PER_OBJECT = 0.05;

export const countDeliveries = (traffic: MessageCounters): number =>
  traffic.delivered + traffic.deliveredNoAck + traffic.got + traffic.gotNoAck;

/** Samples every counter about once a second, for rates and for the history. */
export class Statistics {
  readonly queues = new RateTracker({
    publish: (stats: QueueStats) => stats.published,
    deliver_get: (stats: QueueStats) => stats.delivered,
    ack: (stats: QueueStats) => stats.acknowledged,
    redeliver: (stats: QueueStats) => stats.redelivered,
  });
  readonly exchanges = new RateTracker({
    publish_in: (exchange: Exchange) => exchange.messagesIn,
    publish_out: (exchange: Exchange) => exchange.messagesOut,
  });
  readonly connections = new RateTracker({
    recv_oct: (connection: ClientConnection) => connection.bytesReceived,
    send_oct: (connection: ClientConnection) => connection.bytesSent,
  });
  /** Of a channel, or of the node. */
  readonly traffic = new RateTracker({
    publish: (traffic: MessageCounters) => traffic.published,
    deliver_get: countDeliveries,
    ack: (traffic: MessageCounters) => traffic.acked,
    redeliver: (traffic: MessageCounters) => traffic.redelivered,
    confirm: (traffic: MessageCounters) => traffic.confirmed,
    return_unroutable: (traffic: MessageCounters) => traffic.returned,
    drop_unroutable: (traffic: MessageCounters) => traffic.dropped,
  });
  readonly churn = new RateTracker({
    connection_created: (churn: ChurnCounters) => churn.connectionsOpened,
    connection_closed: (churn: ChurnCounters) => churn.connectionsClosed,
    channel_created: (churn: ChurnCounters) => churn.channelsOpened,
    channel_closed: (churn: ChurnCounters) => churn.channelsClosed,
    queue_declared: (churn: ChurnCounters) => churn.queuesDeclared,
    queue_created: (churn: ChurnCounters) => churn.queuesCreated,
    queue_deleted: (churn: ChurnCounters) => churn.queuesDeleted,
  });
  /** Of a vhost. */
  readonly queueTotals = new RateTracker(
    {
      messages: (totals: QueueTotals) => totals.counts.messages,
      messages_ready: (totals: QueueTotals) => totals.ready,
      messages_unacknowledged: (totals: QueueTotals) => totals.unacknowledged,
    },
    'levels',
  );
  readonly history = new SampleHistory();
  readonly startedAt = Date.now();
  private readonly dependencies: ManagementDependencies;
  private previous: { timeMs: number; publish: number; deliver: number; ack: number } | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(dependencies: ManagementDependencies) {
    this.dependencies = dependencies;
    this.scheduleSampling(0);
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private scheduleSampling(delayMs: number): void {
    this.timer = setTimeout(() => void this.sampleCounters(), delayMs).unref();
  }

  private async sampleCounters(): Promise<void> {
    const { broker, cluster, resources } = this.dependencies;
    // Otherwise a remote queue's rate would be 0 until a request, then spike. On failure the cached stats are used.
    await cluster.refreshQueueStats().catch(() => {});
    const { messageCounters, churn } = broker;
    const now = {
      timeMs: performance.now(),
      publish: messageCounters.published,
      deliver: countDeliveries(messageCounters),
      ack: messageCounters.acked,
    };
    const before = this.previous;
    const round = { timeMs: now.timeMs, previousMs: before?.timeMs };
    this.previous = now;
    this.traffic.recordSample(messageCounters, messageCounters, round);
    this.churn.recordSample(churn, churn, round);

    const localTotals = new QueueTotals();
    let objectCount = broker.connections.size;
    await forEachYielding(broker.connections.values(), (connection) => {
      this.connections.recordSample(connection, connection, round);
      for (const channel of connection.channels.values())
        this.traffic.recordSample(channel, channel.messageCounters, round);
      objectCount += connection.channels.size;
    });
    for (const vhost of broker.vhosts.values()) {
      await this.sampleVhost(vhost, round, localTotals);
      objectCount += vhost.queues.size + vhost.exchanges.size;
    }

    const computeRate = (name: 'publish' | 'deliver' | 'ack'): number =>
      before ? roundRate(((now[name] - before[name]) * 1000) / (now.timeMs - before.timeMs)) : 0;
    this.history.add({
      time: Date.now(),
      publish: computeRate('publish'),
      deliver: computeRate('deliver'),
      ack: computeRate('ack'),
      ready: localTotals.ready,
      unacknowledged: localTotals.unacknowledged,
      memory: resources.memoryUsed,
      disk_free: resources.diskFree,
    });
    const intervalMs = Math.min(
      MAX_SAMPLE_INTERVAL_MS,
      Math.max(MIN_SAMPLE_INTERVAL_MS, objectCount * INTERVAL_MS_PER_OBJECT),
    );
    if (this.timer) this.scheduleSampling(intervalMs);
  }

  private async sampleVhost(vhost: Vhost, round: SamplingRound, localTotals: QueueTotals): Promise<void> {
    const { broker, cluster } = this.dependencies;
    const totals = new QueueTotals();
    await forEachYielding(vhost.exchanges.values(), (exchange) =>
      this.exchanges.recordSample(exchange, exchange, round),
    );
    await forEachYielding(vhost.queues.values(), (queue) => {
      const stats = queue.engine.getStats();
      this.queues.recordSample(queue, stats, round);
      totals.add(stats);
      if (getQueueLeader(cluster, queue) === broker.node) localTotals.add(stats);
    });
    this.queueTotals.recordSample(vhost, totals, round);
  }
}
