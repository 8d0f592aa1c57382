import { type Benchmark, PATTERNS, type BenchmarkRow, THROUGHPUT } from './benchmarks.ts';
import { parseAmqpUrl } from './client-connection.ts';
import { parseWorkloadFlags } from './perf.ts';
import { formatMs, formatRate, createInterruptSignal } from './report.ts';
import { completeWorkload } from './workload.ts';

export type BenchFlags = { patterns?: boolean; only?: string; runs: string; warmup: string; duration: string };

/** `NAME=URL,URL` names a column and spreads its connections over a cluster. */
function parseTarget(text: string): { name: string; urls: URL[] } {
  const [, name, list] = /^(?:([^=:]+)=)?(.*)$/s.exec(text)!;
  const urls = list.split(/,(?=amqps?:)/).map(parseAmqpUrl);
  return { name: name ?? urls[0].host, urls };
}

function chooseBenchmarks(known: string[], only: string | undefined): string[] {
  const names = only?.split(',') ?? known;
  if (names.every((name) => known.includes(name))) return names;
  throw new Error(`--only must list some of ${known.join(', ')}`);
}

function computeMedian(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function printRow(cells: string[]): void {
  console.log(`| ${cells.join(' | ')} |`);
}

function printMeasurement(name: string, { label, isLatency }: BenchmarkRow, values: number[]): void {
  const [first, ...others] = values;
  const speedups = others.map((other) => `${(isLatency ? other / first : first / other).toFixed(1)}×`);
  printRow([name + label, ...values.map(isLatency ? formatMs : formatRate), ...speedups]);
}

/** Prints a Markdown table of rates, and the first broker's speedup over each other. */
export async function compareBrokers(
  targetTexts: string[],
  benchmarks: Record<string, Benchmark>,
  flags: BenchFlags,
): Promise<void> {
  const targets = targetTexts.map(parseTarget);
  const names = chooseBenchmarks(Object.keys(benchmarks), flags.only);
  const { warmup, duration } = completeWorkload(parseWorkloadFlags({ warmup: flags.warmup, duration: flags.duration }));
  if (!/^[1-9]\d?$/.test(flags.runs)) throw new Error(`--runs must be a number from 1 to 99, not '${flags.runs}'`);
  const signal = createInterruptSignal();
  const speedups = targets.slice(1).map(({ name }) => `Speedup over ${name}`);
  const columns = [...targets.map(({ name }) => name), ...speedups];
  printRow(['Workload', ...columns]);
  printRow(['---', ...columns.map(() => '---:')]);
  for (const name of names) {
    const benchmark = benchmarks[name];
    const runsByTarget = targets.map((): number[][] => []);
    // Runs are interleaved, so that drift in the machine's speed favours no broker.
    for (let run = 0; run < Number(flags.runs); run++) {
      for (const [index, { urls }] of targets.entries()) {
        runsByTarget[index].push(await benchmark.measure(urls, { warmup, duration }, signal));
      }
    }
    for (const [index, row] of benchmark.rows.entries()) {
      printMeasurement(
        name,
        row,
        runsByTarget.map((runs) => computeMedian(runs.map((values) => values[index]))),
      );
    }
  }
}

export function runBenchCommand(targetTexts: string[], flags: BenchFlags): Promise<void> {
  const chosenSet = flags.patterns ? PATTERNS : THROUGHPUT;
  return compareBrokers(targetTexts, flags.only === undefined ? chosenSet : { ...THROUGHPUT, ...PATTERNS }, flags);
}
