import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Disk } from '../io/disk.ts';
import { type DataFile, type Extent, RUN_FIELDS } from '../extents/extent.ts';
import { readRecordIndex, type RecordIndex } from '../extents/record-index.ts';

/** A file is measured in this many cells, which is 128 bytes each for a journal file. */
const MAX_CELL_COUNT = 256 << 10;
const RECORDS_PER_ITERATION = 50_000;

/** The sum over the file's extents, in which a shared record counts once for each log. */
function getReferencedBytes(file: DataFile): number {
  let bytes = 0;
  for (const extent of file.extents) bytes += extent.liveBytes + (extent.indexLocation?.bytes ?? 0);
  return bytes;
}

/** An upper bound on the bytes of `file` that are in use. */
export const getLiveBytes = (file: DataFile): number =>
  Math.min(getReferencedBytes(file), file.measurement?.liveBytes ?? Infinity, file.bytes);

export const isSparse = (file: DataFile, liveBytes: number): boolean => liveBytes < file.bytes / 2;

function hasMultipleLogs({ extents }: DataFile): boolean {
  const [first] = extents;
  return extents.values().some((extent) => extent.log !== first.log);
}

/** Whether `file` may be sparse although `getLiveBytes` does not show it, because its extents share records. */
export function needsMeasurement(file: DataFile): boolean {
  if (!hasMultipleLogs(file) || isSparse(file, getLiveBytes(file))) return false;
  const { measurement } = file;
  return !measurement || isSparse(file, measurement.liveBytes - measurement.referencedBytes + getReferencedBytes(file));
}

/** Without `index` the records' lengths are unknown, so the live ones get their mean length, evenly spaced in each run. */
function visitLiveRanges(
  extent: Extent,
  index: RecordIndex | undefined,
  visit: (position: number, length: number) => void,
): void {
  const { runs } = extent;
  const meanBytes = extent.liveBytes / extent.liveCount;
  const isFullyLive = extent.liveCount === extent.recordCount;
  for (let run = 0, firstOrdinal = 0; run < runs.length; firstOrdinal += runs[run + 2], run += RUN_FIELDS) {
    const [sequence, position, count, bytes] = runs.slice(run, run + RUN_FIELDS);
    if (!index && isFullyLive) {
      visit(position, bytes);
      continue;
    }
    for (let offset = 0; offset < count; offset++) {
      if (!extent.has(sequence + offset)) continue;
      if (index) visit(index.positions[firstOrdinal + offset], index.lengths[firstOrdinal + offset]);
      else visit(position + (offset * bytes) / count, meanBytes);
    }
  }
}

/** Sets `file.measurement` to the union of its live records. Reads record indexes, and no records. */
export async function measureLiveBytes(disk: Disk, file: DataFile, isCancelled: () => boolean): Promise<void> {
  const referencedBytes = getReferencedBytes(file);
  const cellBytes = Math.max(1, Math.ceil(file.bytes / MAX_CELL_COUNT));
  const cells = new Uint8Array(Math.ceil(file.bytes / cellBytes));
  const markLive = (position: number, length: number): void =>
    void cells.fill(1, Math.round(position / cellBytes), Math.round((position + length) / cellBytes));
  let recordCount = 0;
  for (const extent of file.extents) {
    if (isCancelled()) return;
    const { indexLocation } = extent;
    if (indexLocation) {
      markLive(indexLocation.position, indexLocation.bytes);
      // An index that cannot be read is reported when its extent is read.
      const index = await readRecordIndex(disk, file.name, indexLocation).catch(() => undefined);
      if (index) visitLiveRanges(extent, index, markLive);
    } else {
      visitLiveRanges(extent, undefined, markLive);
      recordCount += extent.recordCount;
      if (recordCount > RECORDS_PER_ITERATION) recordCount = await yieldToEventLoop(0);
    }
  }
  let liveCellCount = 0;
  for (let cell = 0; cell < cells.length; cell++) liveCellCount += cells[cell];
  file.measurement = { liveBytes: liveCellCount * cellBytes, referencedBytes };
}
