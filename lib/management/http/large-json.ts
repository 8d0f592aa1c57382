import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { flatMapItems, yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import { decodeUtf8, parseJson } from './request-body.ts';

const SEGMENT_BYTES = 128 * 1024;
const [NEWLINE, QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('\n"\\,[]{}');

/** Consecutive items of a list, without the commas on either side. */
type Segment = { start: number; end: number; firstLine: number; lineBreaks: number };

/** Splits the long lists directly inside the outermost value into segments. The last items of a list are in none. */
function* findSegments(bytes: Uint8Array): Iterable<Segment> {
  let [depth, line, start, firstLine] = [0, 1, 0, 1];
  let isInList = false;
  for (let offset = 0; offset < bytes.length; offset++) {
    const byte = bytes[offset];
    if (byte === QUOTE) {
      for (offset++; offset < bytes.length && bytes[offset] !== QUOTE; offset++)
        if (bytes[offset] === BACKSLASH) offset++;
    } else if (byte === NEWLINE) {
      line++;
    } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
      if (++depth === 2) [isInList, start, firstLine] = [byte === OPEN_LIST, offset + 1, line];
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
      depth--;
    } else if (byte === COMMA && depth === 2 && isInList && offset - start >= SEGMENT_BYTES) {
      yield { start, end: offset, firstLine, lineBreaks: line - firstLine };
      [start, firstLine] = [offset + 1, line];
    }
  }
}

/** Parses an object of long lists one segment at a time. A single `JSON.parse` would block the event loop. */
export async function parseLargeJson(bytes: Uint8Array, description: string): Promise<unknown> {
  const itemsByPlaceholder = new Map<unknown, unknown[]>();
  let outerJson = '';
  let consumedBytes = 0;
  for (const { start, end, firstLine, lineBreaks } of findSegments(bytes)) {
    const placeholder = randomUUID();
    const segmentJson = `[${decodeUtf8(bytes.subarray(start, end), description)}]`;
    itemsByPlaceholder.set(placeholder, parseJson(segmentJson, description, firstLine) as unknown[]);
    outerJson += `${decodeUtf8(bytes.subarray(consumedBytes, start), description)}"${placeholder}"${'\n'.repeat(lineBreaks)}`;
    consumedBytes = end;
    await nextTurn();
  }
  const value = parseJson(outerJson + decodeUtf8(bytes.subarray(consumedBytes), description), description);
  if (itemsByPlaceholder.size === 0) return value;
  const lists = value as Record<string, unknown>;
  for (const [name, list] of Object.entries(lists)) {
    if (Array.isArray(list)) lists[name] = flatMapItems(list, (item) => itemsByPlaceholder.get(item) ?? [item]);
    await yieldIfSliceExpired();
  }
  return lists;
}
