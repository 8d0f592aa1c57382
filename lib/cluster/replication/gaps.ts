import type { Log } from '../../storage/log/log.ts';

/** Sequence ranges in which a log has no record, as flat pairs of start and exclusive end. */
export type Gaps = number[];

/** Returns the end of the contiguous run of unsettled records that starts at `from`. */
function findRunEnd(log: Log, from: number, limit: number): number {
  let end = from;
  while (end < limit && log.has(end)) {
    const extent = log.extents.at(log.findExtentIndex(end));
    end = extent && extent.liveCount === extent.end - extent.first ? extent.end : end + 1;
  }
  return Math.min(end, limit);
}

/** Adds the gaps between `from` and `limit`, up to `maxGapCount`. Returns the sequence at which the scan stopped. */
export function addGaps(gaps: Gaps, log: Log, from: number, limit: number, maxGapCount = Infinity): number {
  let sequence = from;
  while (sequence < limit && gaps.length < 2 * maxGapCount) {
    const live = Math.min(log.findFirstSequence(sequence), limit);
    if (live > sequence) gaps.push(sequence, live);
    sequence = findRunEnd(log, live, limit);
  }
  return sequence;
}

export function computeGaps(log: Log): Gaps {
  const gaps: Gaps = [];
  addGaps(gaps, log, 0, log.nextSequence);
  return gaps;
}

/**
 * Returns the first sequence that `log` stores within another replica's `gaps`, or `limit` if there is none below it.
 */
export function findFirstRecordInGaps(gaps: Gaps, log: Log, limit: number): number {
  for (let index = 0; index < gaps.length; index += 2) {
    const firstSequence = log.findFirstSequence(gaps[index]);
    if (firstSequence < gaps[index + 1]) return Math.min(firstSequence, limit);
  }
  return limit;
}
