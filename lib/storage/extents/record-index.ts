import { crc32, deflateRawSync, inflateRawSync } from 'node:zlib';
import { Slab } from '../../memory/slab.ts';
import type { Disk } from '../io/disk.ts';
import type { Extent } from './extent.ts';
import type { IndexLocation } from '../format.ts';

/**
 * Where each record of an extent lies in its file, in the order of its log. With it an extent can share scattered
 * records with other logs. Stored deflated (little-endian): for each record its distance from the end of the one
 * before (i48), and its length (u32).
 */
export type RecordIndex = { positions: number[]; lengths: number[] };

const GAP_BYTES = 6;
const ITEM_BYTES = GAP_BYTES + 4;
/** Reading past this much of other logs' records costs about as much as another read. */
const MAX_SKIPPED_BYTES = 64 << 10;
const MAX_COALESCED_BYTES = 512 << 10;

type ByteRange = { filePosition: number; targetOffset: number; length: number };

export function encodeRecordIndex({ positions, lengths }: RecordIndex): Buffer {
  const items = Buffer.allocUnsafe(positions.length * ITEM_BYTES);
  let previousEnd = 0;
  for (const [ordinal, position] of positions.entries()) {
    items.writeIntLE(position - previousEnd, ordinal * ITEM_BYTES, GAP_BYTES);
    items.writeUInt32LE(lengths[ordinal], ordinal * ITEM_BYTES + GAP_BYTES);
    previousEnd = position + lengths[ordinal];
  }
  // A short result keeps its whole chunk alive.
  return deflateRawSync(items, { level: 1, chunkSize: 1024 });
}

/** Returns nothing if the stored index is corrupt. */
export async function readRecordIndex(
  disk: Disk,
  fileName: string,
  location: IndexLocation,
): Promise<RecordIndex | undefined> {
  const stored = Buffer.allocUnsafe(location.bytes);
  const bytesRead = await disk.read(fileName, location.position, stored);
  if (bytesRead < stored.length || crc32(stored) !== location.checksum) return undefined;
  const items = inflateRawSync(stored);
  const index: RecordIndex = { positions: [], lengths: [] };
  for (let offset = 0, previousEnd = 0; offset < items.length; offset += ITEM_BYTES) {
    const position = previousEnd + items.readIntLE(offset, GAP_BYTES);
    const length = items.readUInt32LE(offset + GAP_BYTES);
    index.positions.push(position);
    index.lengths.push(length);
    previousEnd = position + length;
  }
  return index;
}

/** The file ranges, in file order, that hold `length` bytes from `start` of the records concatenated. */
function getFileRanges({ positions, lengths }: RecordIndex, start: number, length: number): ByteRange[] {
  const ranges: ByteRange[] = [];
  for (let ordinal = 0, offset = -start; ordinal < positions.length && offset < length; offset += lengths[ordinal++]) {
    const targetOffset = Math.max(0, offset);
    const rangeLength = Math.min(length, offset + lengths[ordinal]) - targetOffset;
    if (rangeLength <= 0) continue;
    const filePosition = positions[ordinal] + targetOffset - offset;
    const last = ranges.at(-1);
    if (last && last.filePosition + last.length === filePosition) last.length += rangeLength;
    else ranges.push({ filePosition, targetOffset, length: rangeLength });
  }
  return ranges.sort((a, b) => a.filePosition - b.filePosition);
}

/** Reads adjacent ranges together. What lies past the end of the file reads as zeros. */
async function readFileRanges(disk: Disk, fileName: string, ranges: ByteRange[], target: Slab): Promise<void> {
  for (let first = 0, next = 1; first < ranges.length; first = next++) {
    const start = ranges[first].filePosition;
    let end = start + ranges[first].length;
    for (; next < ranges.length; next++) {
      const { filePosition, length } = ranges[next];
      if (filePosition - end > MAX_SKIPPED_BYTES || filePosition + length - start > MAX_COALESCED_BYTES) break;
      end = Math.max(end, filePosition + length);
    }
    const buffer = Slab.acquire(end - start);
    try {
      buffer.bytes.fill(0, await disk.read(fileName, start, buffer.getRange(0, end - start)), end - start);
      for (const { filePosition, targetOffset, length } of ranges.slice(first, next))
        target.copyFrom(buffer, filePosition - start, length, targetOffset);
    } finally {
      buffer.release();
    }
  }
}

/** Reads `length` bytes of an extent from `position`, as its runs count positions. Returns the bytes read. */
export async function readExtentBytes(
  disk: Disk,
  { file, indexLocation }: Extent,
  position: number,
  length: number,
  target: Slab,
): Promise<number> {
  if (!indexLocation) return disk.read(file.name, position, target.getRange(0, length));
  const index = await readRecordIndex(disk, file.name, indexLocation);
  if (!index) return 0;
  await readFileRanges(disk, file.name, getFileRanges(index, position, length), target);
  return length;
}
