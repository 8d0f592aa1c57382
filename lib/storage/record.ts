import { Slab } from '../memory/slab.ts';
import { computeChecksum } from './io/checksum.ts';

/**
 * A stored message, the same bytes in memory and on disk (little-endian):
 * checksum u32, length u32, time f64, body length u32, then a head and a body that storage never reads.
 */
export interface RecordRef {
  readonly slab: Slab;
  readonly offset: number;
  readonly length: number;
  readonly bodyBytes: number;
}

export const RECORD_HEADER_BYTES = 20;
export const SHARED_RECORD_BYTES = 32 << 10;
export const SHARED_SLAB_BYTES = 512 << 10;

export const readRecordLength = (slab: Slab, offset: number): number => slab.view.getInt32(offset + 4, true);
export const readBodyBytes = (slab: Slab, offset: number): number => slab.view.getInt32(offset + 16, true);
export const readRecord = (slab: Slab, offset: number): RecordRef => ({
  slab,
  offset,
  length: readRecordLength(slab, offset),
  bodyBytes: readBodyBytes(slab, offset),
});
export const getRecordTime = (record: RecordRef): number => record.slab.view.getFloat64(record.offset + 8, true);

/** Only for a record that no log holds yet. */
export function clearChecksum({ slab, offset }: RecordRef): void {
  slab.view.setUint32(offset, 0);
}

/** Only for a record that no log holds yet. */
export function setRecordTime(record: RecordRef, time: number): void {
  clearChecksum(record);
  record.slab.view.setFloat64(record.offset + 8, time, true);
}

/** Writes the checksum, which is computed only when a record goes to disk, and returns it. */
export function writeChecksum(record: RecordRef): number {
  const { slab, offset } = record;
  let checksum = slab.view.getInt32(offset, true);
  if (checksum === 0) {
    checksum = computeChecksum(slab.getRange(offset + 4, record.length - 4)) | 0;
    slab.view.setInt32(offset, checksum, true);
  }
  return checksum;
}

/** Folds a record's checksum into a fingerprint of a series, which tells it from other valid records. */
export const addToFingerprint = (fingerprint: number, checksum: number): number =>
  (Math.imul(fingerprint, 31) + checksum) | 0;

function startRecord(slab: Slab, offset: number, length: number, bodyBytes: number, time: number): RecordRef {
  const { view } = slab;
  view.setUint32(offset, 0);
  view.setUint32(offset + 4, length, true);
  view.setFloat64(offset + 8, time, true);
  view.setUint32(offset + 16, bodyBytes, true);
  return { slab, offset, length, bodyBytes };
}

/** Places new records side by side in shared slabs. The caller releases the slab of each record it gets. */
export class RecordArena {
  private slab = Slab.acquire(SHARED_SLAB_BYTES);
  private usedBytes = 0;

  /** A record whose head and body the caller fills in. */
  allocate(headBytes: number, bodyBytes: number, time: number): RecordRef {
    const length = RECORD_HEADER_BYTES + headBytes + bodyBytes;
    if (length > SHARED_RECORD_BYTES) return this.allocateDedicated(headBytes, bodyBytes, time);
    if (this.slab.referenceCount === 1) this.usedBytes = 0;
    if (this.usedBytes + length > SHARED_SLAB_BYTES) {
      this.slab.release();
      this.slab = Slab.acquire(SHARED_SLAB_BYTES);
      this.usedBytes = 0;
    }
    this.slab.retain();
    this.usedBytes += length;
    return startRecord(this.slab, this.usedBytes - length, length, bodyBytes, time);
  }

  /** For a record that may be held for long, and so must not keep a shared slab alive. */
  allocateDedicated(headBytes: number, bodyBytes: number, time: number): RecordRef {
    const length = RECORD_HEADER_BYTES + headBytes + bodyBytes;
    return startRecord(Slab.acquire(length), 0, length, bodyBytes, time);
  }

  copy(source: RecordRef): RecordRef {
    const length = source.length;
    const record = this.allocate(length - RECORD_HEADER_BYTES - source.bodyBytes, source.bodyBytes, 0);
    record.slab.copyFrom(source.slab, source.offset, length, record.offset);
    return record;
  }
}
