import type { CountersWithRates, Rate } from '../api-types.ts';

/** Flattened samples, oldest first, each a time and then its counts: far smaller than an object per sample. */
type Samples = number[];

/** When this round of sampling began, and the one before it, if there was one. */
export type SamplingRound = { timeMs: number; previousMs?: number };

const WINDOW_MS = 5000;

/** Turns the counts of a kind of object into rates over the last five seconds. The fast path only counts. */
export class RateTracker<Stats, Name extends string> {
  private readonly counters: { name: Name; detailsName: string; read: (stats: Stats) => number }[];
  /** An object that has never counted anything has none, and an idle one has a single sample. */
  private readonly samples = new WeakMap<object, Samples>();
  private readonly minRate: number;
  private readonly zeroCounters: CountersWithRates<Name>;

  /** `totals` decrease only on a reset, as on a queue's new leader; `levels` are gauges, with negative rates. */
  constructor(readers: Record<Name, (stats: Stats) => number>, kind: 'totals' | 'levels' = 'totals') {
    this.minRate = kind === 'totals' ? 0 : -Infinity;
    this.counters = (Object.keys(readers) as Name[]).map((name) => ({
      name,
      detailsName: `${name}_details`,
      read: readers[name],
    }));
    const zeros = this.counters.flatMap(({ name, detailsName }) => [
      [name, 0],
      [detailsName, { rate: 0 }],
    ]);
    this.zeroCounters = Object.fromEntries(zeros) as CountersWithRates<Name>;
  }

  recordSample(owner: object, stats: Stats, { timeMs, previousMs }: SamplingRound): void {
    const width = 1 + this.counters.length;
    const samples = this.samples.get(owner);
    if (this.counters.every(({ read }, index) => read(stats) === (samples?.[1 + index] ?? 0))) {
      if (!samples) return;
      samples[0] = timeMs;
      // Setting its length would keep the allocated capacity.
      if (samples.length > width) this.samples.set(owner, samples.slice(0, width));
      return;
    }
    const earlier = samples ?? (previousMs ? [previousMs, ...this.counters.map(() => 0)] : []);
    let start = 0;
    while (start + width < earlier.length && timeMs - earlier[start + width] >= WINDOW_MS) start += width;
    const counts = this.counters.map(({ read }) => read(stats));
    this.samples.set(owner, earlier.slice(start).concat(timeMs, counts));
  }

  /** The counts as they are now, each with its rate. */
  getCounters(owner: object, stats: Stats): CountersWithRates<Name> {
    const samples = this.samples.get(owner);
    if (!samples && this.counters.every(({ read }) => read(stats) === 0)) return { ...this.zeroCounters };
    const counters: Record<string, unknown> = { ...this.zeroCounters };
    this.counters.forEach(({ name, detailsName, read }, index) => {
      counters[name] = read(stats);
      counters[detailsName] = { rate: samples ? Math.max(this.minRate, this.computeRate(samples, index)) : 0 };
    });
    return counters as CountersWithRates<Name>;
  }

  private computeRate(samples: Samples, index: number): number {
    const last = samples.length - 1 - this.counters.length;
    if (samples[last] === samples[0]) return 0;
    return roundRate(((samples[last + 1 + index] - samples[1 + index]) * 1000) / (samples[last] - samples[0]));
  }
}

export const roundRate = (rate: number): number => Math.round(rate * 10) / 10;

/** Adds each count and rate of `addend` to `sum`, and returns `sum`. */
export function addCounts<Sum extends Record<string, number | Rate>>(sum: Sum, addend: Partial<Sum>): Sum {
  const stats: Record<string, number | Rate> = sum;
  for (const [name, value] of Object.entries(addend) as [string, number | Rate][]) {
    if (typeof value === 'number') stats[name] = (stats[name] as number) + value;
    else stats[name] = { rate: roundRate((stats[name] as Rate).rate + value.rate) };
  }
  return sum;
}
