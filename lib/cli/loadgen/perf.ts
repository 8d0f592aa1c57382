import { Ajv } from 'ajv';
import { toKebabCase } from '../../config/settings.ts';
import { parseAmqpUrl } from './client-connection.ts';
import { formatHeadingRow, createInterruptSignal, formatRatesRow } from './report.ts';
import { type MessageRates, runWorkload } from './run.ts';
import { completeWorkload, type Workload, WORKLOAD_SETTINGS } from './workload.ts';

export type WorkloadFlags = Partial<Record<keyof Workload, string | boolean>>;

export function parseWorkloadFlags(flags: WorkloadFlags): Partial<Workload> {
  const ajv = new Ajv();
  const entries = Object.entries(flags).map(([key, rawValue]) => {
    const setting = WORKLOAD_SETTINGS[key as keyof Workload];
    const value = typeof rawValue === 'string' ? setting.parse(rawValue) : rawValue;
    if (ajv.validate(setting.schema, value)) return [key, value];
    throw new Error(`--${toKebabCase(key)} must be ${setting.allowed}, not '${rawValue}'`);
  });
  return Object.fromEntries(entries);
}

export async function runPerfCommand(
  urls: string[],
  { json, ...flags }: WorkloadFlags & { json?: boolean },
): Promise<void> {
  const workload = completeWorkload(parseWorkloadFlags(flags));
  const heading = formatHeadingRow(workload.backlog === 0);
  let rowCount = 0;
  const print = (label: string, rates: MessageRates) =>
    console.log(`${rowCount++ === 0 ? `${heading}\n` : ''}${formatRatesRow(label, rates)}`);
  const rates = await runWorkload(urls.map(parseAmqpUrl), workload, {
    signal: createInterruptSignal(),
    onSecond: json ? undefined : (second) => print(`${rowCount + 1} s`, second),
  });
  if (json) console.log(JSON.stringify(rates));
  else print('result', rates);
}
