import type { MessageRates } from './run.ts';

export const formatRate = (rate: number): string => Math.round(rate).toLocaleString('en-US');
export const formatMs = (ms: number): string => ms.toFixed(ms < 10 ? 2 : 0);

const COLUMNS = ['', 'published/s', 'confirmed/s', 'refused/s', 'delivered/s'];
const LATENCY_COLUMNS = ['p50 ms', 'p95 ms', 'p99 ms', 'max ms'];

function formatRow(cells: string[]): string {
  const widths = [6, 13, 13, 11, 13, 9, 9, 9, 9];
  return cells.map((cell, index) => cell.padStart(widths[index])).join('');
}

export function formatHeadingRow(withLatency: boolean): string {
  return formatRow(withLatency ? [...COLUMNS, ...LATENCY_COLUMNS] : COLUMNS);
}

export function formatRatesRow(label: string, rates: MessageRates): string {
  const { published, confirmed, refused, delivered, latency } = rates;
  const percentiles = latency ? [latency.p50, latency.p95, latency.p99, latency.max] : [];
  const counts = [published, confirmed, refused, delivered];
  return formatRow([label, ...counts.map(formatRate), ...percentiles.map(formatMs)]);
}

/** Aborted by Ctrl-C or SIGTERM, so that a run can remove its queues. A second one kills. */
export function createInterruptSignal(): AbortSignal {
  const controller = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.once(signal, () => controller.abort(new Error('interrupted')));
  }
  return controller.signal;
}
