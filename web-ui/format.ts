const integerFormat = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const decimalFormat = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
const TIME_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
] as const;

export function formatCount(count: number): string {
  return integerFormat.format(count);
}

export function formatCompact(value: number): string {
  return compactFormat.format(value);
}

export function formatRate(perSecond: number): string {
  return `${(perSecond < 100 ? decimalFormat : integerFormat).format(perSecond)}/s`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${decimalFormat.format(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function formatByteRate(perSecond: number): string {
  return `${formatBytes(perSecond)}/s`;
}

/** The largest unit and the one after it, such as "2 h 5 min". */
export function formatDuration(milliseconds: number): string {
  const index = TIME_UNITS.findIndex(([, size]) => milliseconds >= size);
  if (index < 0) return `${Math.round(milliseconds)} ms`;
  const [unit, size] = TIME_UNITS[index];
  const smaller = TIME_UNITS.at(index + 1);
  const remainder = smaller ? Math.floor((milliseconds % size) / smaller[1]) : 0;
  return `${Math.floor(milliseconds / size)} ${unit}${remainder > 0 ? ` ${remainder} ${smaller?.[0]}` : ''}`;
}

export function formatTime(epochMilliseconds: number): string {
  // Publishers choose a message's timestamp, so it may lie outside the range of a date.
  const date = new Date(epochMilliseconds);
  return Number.isNaN(date.getTime()) ? String(epochMilliseconds) : dateTimeFormat.format(date);
}

export function formatValue(value: unknown): string {
  return typeof value === 'string' && value !== '' ? value : JSON.stringify(value);
}

export function pluralize(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
