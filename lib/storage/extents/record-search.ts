import type { Slab } from '../../memory/slab.ts';
import { computeChecksum } from '../io/checksum.ts';
import { addToFingerprint, RECORD_HEADER_BYTES } from '../record.ts';

export const CORRUPT_OFFSET = -1;
/** Bodies can look like record headers at every byte, so a search checks at most this many times its range. */
const SEARCH_BUDGET_FACTOR = 16;

function getPlausibleLength({ view }: Slab, offset: number, end: number): number {
  if (offset + RECORD_HEADER_BYTES > end) return 0;
  const length = view.getUint32(offset + 4, true);
  return length < RECORD_HEADER_BYTES + view.getUint32(offset + 16, true) || offset + length > end ? 0 : length;
}

/** The length of the record at `offset`, or 0 unless it ends by `end` and its checksum matches. */
export function getValidLength(slab: Slab, offset: number, end: number): number {
  const length = getPlausibleLength(slab, offset, end);
  return length > 0 && (computeChecksum(slab.getRange(offset + 4, length - 4)) | 0) === slab.view.getInt32(offset, true)
    ? length
    : 0;
}

/** The offsets of the valid records from `start` to `end`, with one CORRUPT_OFFSET for each invalid range. */
export function findRecords(slab: Slab, start: number, end: number): number[] {
  const offsets: number[] = [];
  let budgetBytes = SEARCH_BUDGET_FACTOR * (end - start);

  function findNextValidRecord(corruptOffset: number): number {
    // Its length field is probably intact, and skips any record embedded in its body.
    const next = corruptOffset + getPlausibleLength(slab, corruptOffset, end);
    if (next === end || (next > corruptOffset && getValidLength(slab, next, end) > 0)) return next;
    for (let offset = corruptOffset + 1; offset < end && budgetBytes > 0; offset++) {
      budgetBytes -= getPlausibleLength(slab, offset, end);
      if (getValidLength(slab, offset, end) > 0) return offset;
    }
    return end;
  }

  for (let offset = start; offset < end;) {
    const length = getValidLength(slab, offset, end);
    offsets.push(length > 0 ? offset : CORRUPT_OFFSET);
    if (length === 0) budgetBytes -= getPlausibleLength(slab, offset, end);
    offset = length > 0 ? offset + length : budgetBytes > 0 ? findNextValidRecord(offset) : end;
  }
  return offsets;
}

/** The offsets of `count` contiguous records, with CORRUPT_OFFSET for those that are invalid or cannot be located. */
export function locateRecords(slab: Slab, start: number, end: number, count: number): number[] {
  const found = findRecords(slab, start, end);
  if (found.length === count) return found;
  const located = Array<number>(count).fill(CORRUPT_OFFSET);
  if (!found.includes(CORRUPT_OFFSET)) return located;
  // A corrupt range spans several records, so only those before the first and after the last can be numbered.
  const prefixCount = Math.min(found.indexOf(CORRUPT_OFFSET), count - 1);
  const suffixCount = Math.min(found.length - 1 - found.lastIndexOf(CORRUPT_OFFSET), count - 1 - prefixCount);
  for (let index = 0; index < prefixCount; index++) located[index] = found[index];
  for (let index = 1; index <= suffixCount; index++) located[count - index] = found[found.length - index];
  return located;
}

/** Continues a fingerprint with the records at `offsets`, which are all valid. */
export function computeFingerprint(slab: Slab, offsets: readonly number[], fingerprint = 0): number {
  return offsets.reduce((sum, offset) => addToFingerprint(sum, slab.view.getInt32(offset, true)), fingerprint);
}
