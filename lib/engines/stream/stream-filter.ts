import type { FieldTable } from '../../message/field-table.ts';
import { getStringValue } from '../../message/field-values.ts';
import { booleanValue, readArgument, type Validator } from '../../broker/arguments.ts';
import { getHeader, type Message } from '../../message/message.ts';

const oneOrMoreStrings: Validator<string | string[]> = {
  expected: 'a string, or a list of one or more strings',
  accepts: (value): value is string | string[] =>
    typeof value === 'string' ||
    (Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === 'string')),
};

/** Selects messages by the header `x-stream-filter-value`. */
export class StreamFilter {
  /** The same for filters that select the same messages. */
  readonly signature: string;
  private readonly filterValues: Set<string>;
  private readonly matchesUnfiltered: boolean;

  private constructor(filterValues: string[], matchesUnfiltered: boolean) {
    this.filterValues = new Set(filterValues);
    this.matchesUnfiltered = matchesUnfiltered;
    this.signature = JSON.stringify([matchesUnfiltered, [...this.filterValues].sort()]);
  }

  /** The filter in a consumer's arguments, if they have one. */
  static fromArguments(args: FieldTable, resourceDescription: string): StreamFilter | undefined {
    const filterValues = readArgument(args, 'x-stream-filter', oneOrMoreStrings, resourceDescription);
    const matchesUnfiltered =
      readArgument(args, 'x-stream-match-unfiltered', booleanValue, resourceDescription) ?? false;
    return filterValues === undefined ? undefined : new StreamFilter([filterValues].flat(), matchesUnfiltered);
  }

  matches(message: Message): boolean {
    const filterValue = getStringValue(getHeader(message, 'x-stream-filter-value'));
    return filterValue === undefined ? this.matchesUnfiltered : this.filterValues.has(filterValue);
  }
}
