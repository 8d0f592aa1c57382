import { CHURN, directReplies, type IterationWorkload, runIterations } from './iteration-workloads.ts';
import { type MessageRates, runWorkload } from './run.ts';
import { completeWorkload, type RunDurations, type Workload } from './workload.ts';

/** A row of the table. Its label follows the benchmark's name. */
export type BenchmarkRow = { label: string; isLatency?: boolean };
export type Benchmark = {
  rows: BenchmarkRow[];
  /** Runs once, and gives a value for each row. */
  measure(urls: URL[], times: RunDurations, signal: AbortSignal): Promise<number[]>;
};
type Measurement = BenchmarkRow & { getValue: (rates: MessageRates) => number };

const PUBLISHED: Measurement = { label: '', getValue: (rates) => rates.published };
const DELIVERED: Measurement = { label: '', getValue: (rates) => rates.delivered };
const FILL: Measurement = { label: ', fill', getValue: (rates) => rates.confirmed };
const DRAIN: Measurement = { ...DELIVERED, label: ', drain' };
const P99: Measurement = { label: ', p99 in ms', getValue: (rates) => rates.latency!.p99, isLatency: true };

function createThroughputBenchmark(workload: Partial<Workload>, measurements = [DELIVERED]): Benchmark {
  return {
    rows: measurements,
    async measure(urls, times, signal) {
      const rates = await runWorkload(urls, completeWorkload({ ...workload, ...times }), { signal });
      return measurements.map(({ getValue }) => getValue(rates));
    },
  };
}

export function createIterationBenchmark(workload: IterationWorkload, clients: number): Benchmark {
  return {
    rows: [{ label: '' }],
    measure: async (urls, times, signal) => [await runIterations(urls, workload, { clients, ...times }, signal)],
  };
}

// Quorum queues, because RabbitMQ's classic queues confirm before they have flushed.
export const FLUSHED = { persistent: true, queueType: 'quorum' } as const;
const BACKLOG = { persistent: true, confirm: 5000, backlog: 500_000, prefetch: 1000 };
const CONFIRMED = { persistent: true, confirm: 1000, prefetch: 200 };
const withQueuesAndConsumers = (count: number) => ({ queues: count, consumers: count });
const withPublishersAndConsumers = (count: number) => ({ publishers: count, consumers: count });

export const DURABLE = { ...FLUSHED, ...withPublishersAndConsumers(4), headers: true, confirm: 1000, prefetch: 500 };
export const ONE_BY_ONE = { ...FLUSHED, confirm: 1, prefetch: 10 };

export const THROUGHPUT: Record<string, Benchmark> = {
  small: createThroughputBenchmark({ size: 16 }),
  'work-queue': createThroughputBenchmark({ headers: true, consumers: 4, prefetch: 250 }),
  durable: createThroughputBenchmark(DURABLE),
  'durable-100-queues': createThroughputBenchmark({
    ...FLUSHED,
    ...withPublishersAndConsumers(10),
    size: 512,
    queues: 100,
    confirm: 500,
    prefetch: 100,
  }),
  'one-by-one': createThroughputBenchmark(ONE_BY_ONE),
  fanout: createThroughputBenchmark({ size: 256, exchange: 'fanout', queues: 10, consumers: 10 }),
  topic: createThroughputBenchmark({
    size: 256,
    exchange: 'topic',
    queues: 100,
    consumers: 4,
    idleBindings: 2000,
    keys: 100_000,
  }),
  large: createThroughputBenchmark({ size: 262_144, prefetch: 20, inFlight: 100 }),
  'priority-ttl': createThroughputBenchmark({
    size: 256,
    headers: true,
    priorities: 5,
    deadLetter: true,
    prefetch: 500,
  }),
  connections: createThroughputBenchmark({
    ...withPublishersAndConsumers(250),
    size: 256,
    queues: 250,
    confirm: 10,
    prefetch: 10,
  }),
  latency: createThroughputBenchmark({ rate: 20_000, prefetch: 500 }, [P99]),
  backlog: createThroughputBenchmark(BACKLOG, [FILL, DRAIN]),
  stream: createThroughputBenchmark({ ...BACKLOG, size: 256, queueType: 'stream', ackEvery: 100 }, [FILL, DRAIN]),
};

export const PATTERNS: Record<string, Benchmark> = {
  'size-333': createThroughputBenchmark({ size: 333, prefetch: 200 }),
  'size-4096': createThroughputBenchmark({ size: 4096, prefetch: 200 }),
  'size-20001': createThroughputBenchmark({ size: 20_001, prefetch: 200, inFlight: 2000 }),
  'size-140001': createThroughputBenchmark({ size: 140_001, prefetch: 50, inFlight: 200 }),
  'prefetch-1': createThroughputBenchmark({ prefetch: 1 }),
  'prefetch-1-shared': createThroughputBenchmark({ consumers: 20, prefetch: 1 }),
  'slow-beside-fast': createThroughputBenchmark({ consumers: 501, slowConsumers: 500, pause: 100, prefetch: 20 }),
  'slow-on-many-queues': createThroughputBenchmark({
    ...withQueuesAndConsumers(500),
    slowConsumers: 500,
    pause: 20,
    prefetch: 20,
  }),
  'many-queues': createThroughputBenchmark({ ...CONFIRMED, queues: 2000, consumers: 10 }),
  'durable-fanout': createThroughputBenchmark({
    ...CONFIRMED,
    ...FLUSHED,
    ...withQueuesAndConsumers(10),
    exchange: 'fanout',
  }),
  headers: createThroughputBenchmark({ exchange: 'headers', headers: true, queues: 100, consumers: 4 }),
  get: createThroughputBenchmark({ ...BACKLOG, backlog: 50_000, consumers: 4, consume: 'get' }),
  transactions: createThroughputBenchmark({ persistent: true, publishers: 4, transaction: 10 }),
  requeue: createThroughputBenchmark({ consume: 'requeue', prefetch: 500 }),
  'shuffled-acks': createThroughputBenchmark({ persistent: true, consume: 'shuffle', prefetch: 4000 }),
  'dead-letters': createThroughputBenchmark({ persistent: true, consume: 'reject', prefetch: 1000 }, [PUBLISHED]),
  rpc: createIterationBenchmark(directReplies, 8),
  'connection-churn': createIterationBenchmark(CHURN.connections, 8),
  'channel-churn': createIterationBenchmark(CHURN.channels, 4),
  'queue-churn': createIterationBenchmark(CHURN.durableQueues, 4),
  'exclusive-queue-churn': createIterationBenchmark(CHURN.exclusiveQueues, 4),
};
