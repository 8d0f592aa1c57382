import { createHistogram } from 'node:perf_hooks';

/** Milliseconds from publish to delivery. */
export type Latency = { p50: number; p95: number; p99: number; max: number };

class LatencyHistogram {
  private readonly microseconds = createHistogram();

  record(milliseconds: number): void {
    this.microseconds.record(Math.max(1, Math.round(milliseconds * 1000)));
  }

  /** Returns the percentiles, and resets the histogram. */
  readAndReset(): Latency {
    const [p50, p95, p99, max] = [50, 95, 99, 100].map((percentile) => this.microseconds.percentile(percentile) / 1000);
    this.microseconds.reset();
    return { p50, p95, p99, max };
  }
}

export type Counts = { published: number; confirmed: number; refused: number; delivered: number };

/** What all the publishers and consumers of one run have done. */
export class RunStats implements Counts {
  published = 0;
  confirmed = 0;
  refused = 0;
  delivered = 0;
  /** The latency of one delivery in this many is recorded, to keep the generator cheap. */
  sampleStride = 1;
  readonly recentLatency = new LatencyHistogram();
  readonly overallLatency = new LatencyHistogram();
  private readonly deliveriesPerMessage: number;
  private readonly maxInFlight: number;
  private readonly capacityWaiters = new Set<() => void>();

  constructor(deliveriesPerMessage: number, inFlight: number) {
    this.deliveriesPerMessage = deliveriesPerMessage;
    this.maxInFlight = inFlight;
  }

  get pendingDeliveries(): number {
    return (this.published - this.refused) * this.deliveriesPerMessage - this.delivered;
  }

  /** How many more messages may be published before the consumers have to catch up. */
  get capacity(): number {
    return Math.ceil((this.maxInFlight - this.pendingDeliveries) / this.deliveriesPerMessage);
  }

  getCounts(): Counts {
    const { published, confirmed, refused, delivered } = this;
    return { published, confirmed, refused, delivered };
  }

  waitForCapacity(resume: () => void): void {
    this.capacityWaiters.add(resume);
  }

  wakePublishers(): void {
    for (const resume of this.capacityWaiters) {
      if (this.capacity <= 0) return;
      this.capacityWaiters.delete(resume);
      resume();
    }
  }
}
