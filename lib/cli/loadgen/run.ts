import { setTimeout as sleep } from 'node:timers/promises';
import type { LoadConsumer } from './consumer.ts';
import { getConsumerClass } from './consumer-kinds.ts';
import { type Counts, type Latency, RunStats } from './run-stats.ts';
import { LoadPublisher } from './publisher.ts';
import { withSession, type LoadSession } from './session.ts';
import { LoadTopology } from './topology.ts';
import { countDeliveriesPerMessage, getConsumerQueueIndexes, type Workload } from './workload.ts';

/** Messages a second. A backlog has no latency, since its messages wait on purpose. */
export type MessageRates = Counts & { latency?: Latency };
export type RunOptions = { onSecond?: (rates: MessageRates) => void; signal?: AbortSignal; declareUrl?: URL };
type Sample = Counts & { timeMs: number };

const STALL_TIMEOUT_MS = 30_000;
const LATENCY_SAMPLES_PER_SECOND = 50_000;

function computeRates(from: Sample, to: Sample): Counts {
  const rate = (key: keyof Counts) => ((to[key] - from[key]) * 1000) / (to.timeMs - from.timeMs);
  return {
    published: rate('published'),
    confirmed: rate('confirmed'),
    refused: rate('refused'),
    delivered: rate('delivered'),
  };
}

class WorkloadRun {
  private readonly workload: Workload;
  private readonly stats: RunStats;
  private readonly topology: LoadTopology;
  private readonly publishers: LoadPublisher[];
  private readonly consumers: LoadConsumer[];
  private readonly signal: AbortSignal;

  constructor(session: LoadSession, workload: Workload, topology: LoadTopology) {
    const inFlight = workload.backlog > 0 ? Infinity : workload.inFlight;
    this.workload = workload;
    this.stats = new RunStats(countDeliveriesPerMessage(workload), inFlight);
    this.topology = topology;
    this.signal = session.signal;
    this.publishers = Array.from({ length: workload.publishers }, (_, index) => session.connect(LoadPublisher, index));
    this.consumers = Array.from({ length: workload.consumers }, (_, index) =>
      session.connect(getConsumerClass(workload, index), index),
    );
  }

  async execute(onSecond: RunOptions['onSecond']): Promise<MessageRates> {
    await this.connect();
    void this.reportEachSecond(onSecond).catch(() => {}); // It ends by being aborted.
    return this.workload.backlog > 0 ? this.fillAndDrain() : this.measureSteadyState();
  }

  private async connect(): Promise<void> {
    const { workload, stats, publishers } = this;
    const publishFrames = this.topology.encodePublishFrames();
    const getMessageCount = (index: number) => Math.ceil((workload.backlog - index) / publishers.length);
    await Promise.all([
      ...this.consumers.map((consumer) => consumer.prepare(workload, stats)),
      ...publishers.map((publisher, index) =>
        publisher.prepare({
          workload,
          stats,
          publishFrames,
          firstKey: Math.floor((index * publishFrames.length) / publishers.length),
          total: workload.backlog > 0 ? getMessageCount(index) : Infinity,
        }),
      ),
    ]);
  }

  private async measureSteadyState(): Promise<MessageRates> {
    const { stats, signal } = this;
    await this.startConsumers();
    for (const publisher of this.publishers) publisher.start();
    await sleep(this.workload.warmup, undefined, { signal });
    stats.overallLatency.readAndReset();
    const start = this.takeSample();
    await sleep(this.workload.duration, undefined, { signal });
    const rates = { ...computeRates(start, this.takeSample()), latency: stats.overallLatency.readAndReset() };
    for (const publisher of this.publishers) publisher.stop();
    for (const consumer of this.consumers) consumer.disablePause();
    await this.awaitDeliveries();
    return rates;
  }

  private async fillAndDrain(): Promise<MessageRates> {
    const { stats, workload } = this;
    const empty = this.takeSample();
    for (const publisher of this.publishers) publisher.start();
    await this.waitUntilZero(() => workload.backlog - stats.confirmed - stats.refused, 'confirms');
    const full = this.takeSample();
    await this.startConsumers();
    await this.awaitDeliveries();
    return { ...computeRates(empty, full), delivered: computeRates(full, this.takeSample()).delivered };
  }

  private async startConsumers(): Promise<void> {
    const { queues, deadLetterQueues } = this.topology;
    const getQueueNames = (consumer: number) =>
      getConsumerQueueIndexes(this.workload, consumer)
        .map((index) => queues[index])
        .concat(deadLetterQueues);
    await Promise.all(this.consumers.map((consumer, index) => consumer.consume(getQueueNames(index))));
  }

  /** Throws if deliveries are missing, so a broker that loses messages gets no result. */
  private awaitDeliveries(): Promise<void> {
    return this.waitUntilZero(() => this.stats.pendingDeliveries, 'deliveries');
  }

  private async waitUntilZero(remaining: () => number, itemName: string): Promise<void> {
    let lastProgressMs = performance.now();
    for (let remainingCount = remaining(); remainingCount > 0; remainingCount = remaining()) {
      await sleep(1, undefined, { signal: this.signal });
      if (remaining() !== remainingCount) lastProgressMs = performance.now();
      if (performance.now() - lastProgressMs > STALL_TIMEOUT_MS) {
        throw new Error(`${remainingCount} ${itemName} did not arrive in ${STALL_TIMEOUT_MS / 1000} s`);
      }
    }
  }

  private async reportEachSecond(onSecond: RunOptions['onSecond']): Promise<void> {
    for (let previous = this.takeSample(); ;) {
      await sleep(1000, undefined, { signal: this.signal });
      const current = this.takeSample();
      const rates = computeRates(previous, current);
      previous = current;
      this.stats.sampleStride = Math.ceil(rates.delivered / LATENCY_SAMPLES_PER_SECOND);
      const latency = this.workload.backlog > 0 ? undefined : this.stats.recentLatency.readAndReset();
      onSecond?.({ ...rates, latency });
    }
  }

  private takeSample(): Sample {
    return { ...this.stats.getCounts(), timeMs: performance.now() };
  }
}

export function runWorkload(
  urls: URL[],
  workload: Workload,
  { onSecond, signal, declareUrl }: RunOptions = {},
): Promise<MessageRates> {
  const topology = new LoadTopology(workload, declareUrl);
  return withSession(urls, topology, signal, (session) =>
    new WorkloadRun(session, workload, topology).execute(onSecond),
  );
}
