import type { History } from '../api-types.ts';
import { roundRate } from './rates.ts';

export type Sample = Record<keyof History, number>;

export const HISTORY_SECONDS = 600;
const SUMMED_FIELDS = ['publish', 'deliver', 'ack', 'ready', 'unacknowledged', 'memory'] as const;

/** One node's last ten minutes. */
export class SampleHistory {
  private readonly samples: Sample[] = [];

  add(sample: Sample): void {
    this.samples.push(sample);
    while (this.samples[0].time <= sample.time - HISTORY_SECONDS * 1000) this.samples.shift();
  }

  getSamplesSince(time: number): Sample[] {
    return this.samples.filter((sample) => sample.time >= time);
  }
}

/** At each of the first node's times, adds the others' latest samples. Free disk is that of the fullest node. */
export function combineHistories([own, ...others]: Sample[][]): History {
  const samples = own.map((sample) => ({ ...sample }));
  for (const other of others.filter(({ length }) => length > 0)) {
    let index = 0;
    for (const sample of samples) {
      while (other[index + 1]?.time <= sample.time) index++;
      if (other[index].time > sample.time + 1000) continue;
      for (const name of SUMMED_FIELDS) sample[name] = roundRate(sample[name] + other[index][name]);
      sample.disk_free = Math.min(sample.disk_free, other[index].disk_free);
    }
  }
  const names = ['time', 'disk_free', ...SUMMED_FIELDS] as const;
  return Object.fromEntries(names.map((name) => [name, samples.map((sample) => sample[name])])) as History;
}
