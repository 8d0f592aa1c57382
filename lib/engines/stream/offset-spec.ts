import type { FieldTable } from '../../message/field-table.ts';
import type { Json } from '../../message/field-values.ts';
import type { Log } from '../../storage/log/log.ts';
import { seekTime } from '../../storage/log/scan.ts';
import { interval, parseIntervalMs, readArgument, type Validator } from '../../broker/arguments.ts';
import type { OffsetSpec } from '../../broker/queue-engine.ts';

const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/;

export const OFFSET_SPEC_FORMS =
  'first, last, next, an offset of 0 or more, an interval such as 15m, or a time such as 2030-01-31T08:00:00Z';

/** Returns undefined if `value` has none of the `OFFSET_SPEC_FORMS`. */
export function parseOffsetSpec(value: Json): OffsetSpec | undefined {
  if (value === 'first' || value === 'last' || value === 'next') return value;
  if (typeof value === 'number') return Number.isInteger(value) && value >= 0 ? { offset: value } : undefined;
  if (interval.accepts(value)) return { time: Date.now() - parseIntervalMs(value) };
  const time = typeof value === 'string' && ISO_TIME.test(value) ? Date.parse(value) : NaN;
  return Number.isNaN(time) ? undefined : { time };
}

const offsetSpecValidator: Validator<Json> = {
  expected: `a timestamp, ${OFFSET_SPEC_FORMS}`,
  accepts: (value): value is Json => parseOffsetSpec(value) !== undefined,
};

/** Reads `x-stream-offset` from a consumer's arguments. */
export function readOffsetSpec(args: FieldTable, resourceDescription: string): OffsetSpec {
  const field = args['x-stream-offset'];
  if (field?.type === 'T') return { time: Number(field.value) * 1000 };
  return parseOffsetSpec(readArgument(args, 'x-stream-offset', offsetSpecValidator, resourceDescription) ?? 'next')!;
}

/** The oldest offset that retention has left, or the next one if there is none. */
export const getFirstOffset = (log: Log): number => Math.min(log.findFirstSequence(0), log.nextSequence);

/** An offset outside the stream is clamped to its nearest end. */
export async function resolveOffset(log: Log, offsetSpec: OffsetSpec): Promise<number> {
  if (typeof offsetSpec === 'object' && 'time' in offsetSpec) return seekTime(log, offsetSpec.time);
  const end = log.nextSequence;
  const requestedOffset =
    typeof offsetSpec === 'object' ? offsetSpec.offset : { first: 0, last: end - 1, next: end }[offsetSpec];
  return Math.max(getFirstOffset(log), Math.min(requestedOffset, end));
}
