import { Slab } from '../../memory/slab.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import { computeChecksum } from '../io/checksum.ts';
import { Entry } from '../log/entry.ts';
import { type ReadPosition, type Extent, type ExtentContents, RUN_FIELDS } from './extent.ts';
import { CORRUPT_OFFSET, computeFingerprint, locateRecords, getValidLength } from './record-search.ts';
import { readRecordLength, RECORD_HEADER_BYTES } from '../record.ts';

function matchesChecksum({ runs, position, checksum }: Extent, slab: Slab): boolean {
  if (checksum === undefined) return false;
  let actualChecksum = 0;
  for (let run = 0; run < runs.length; run += RUN_FIELDS) {
    actualChecksum = computeChecksum(slab.getRange(runs[run + 1] - position, runs[run + 3]), actualChecksum);
  }
  return actualChecksum === checksum;
}

function locateVerifiedRecords({ runs, first, position }: Extent, slab: Slab, offsets: Int32Array): void {
  for (let run = 0; run < runs.length; run += RUN_FIELDS) {
    const end = runs[run] - first + runs[run + 2];
    for (
      let index = runs[run] - first, offset = runs[run + 1] - position;
      index < end;
      offset += readRecordLength(slab, offset)
    ) {
      offsets[index++] = offset;
    }
  }
}

function locateAndVerifyRecords(extent: Extent, slab: Slab, offsets: Int32Array): void {
  const { runs, first, position } = extent;
  let fingerprint: number | undefined = 0;
  for (let run = 0; run < runs.length; run += RUN_FIELDS) {
    const start = runs[run + 1] - position;
    const located = locateRecords(slab, start, start + runs[run + 3], runs[run + 2]);
    offsets.set(located, runs[run] - first);
    if (located.includes(CORRUPT_OFFSET)) fingerprint = undefined;
    if (fingerprint !== undefined) fingerprint = computeFingerprint(slab, located, fingerprint);
  }
  // Valid records with the wrong fingerprint are stale data of another extent.
  if (fingerprint !== undefined && fingerprint !== extent.fingerprint) offsets.fill(CORRUPT_OFFSET);
}

/** The records of an extent from `start` on, as far as they were read from its file, and checked. */
export class LoadedContents implements ExtentContents {
  readonly slab: Slab;
  private readonly extent: Extent;
  private readonly start: ReadPosition;
  private readonly offsets: ArrayLike<number>;
  private lastIndex = 0;

  private constructor(extent: Extent, slab: Slab, start: ReadPosition, offsets: ArrayLike<number>) {
    this.extent = extent;
    this.slab = slab;
    this.start = start;
    this.offsets = offsets;
    pinHiddenClass(this);
  }

  /** Parses all of the extent's bytes. `lost` lists the unsettled records that failed verification. */
  static parseExtent(extent: Extent, slab: Slab, bytesRead: number): { contents: LoadedContents; lost: number[] } {
    const { runs, first, position } = extent;
    const offsets = new Int32Array(runs.at(-RUN_FIELDS)! + runs.at(-2)! - first).fill(CORRUPT_OFFSET);
    // Past the end of a truncated file, the slab holds stale data.
    slab.bytes.fill(0, bytesRead, extent.fileBytes);
    if (matchesChecksum(extent, slab)) locateVerifiedRecords(extent, slab, offsets);
    else locateAndVerifyRecords(extent, slab, offsets);
    const lost: number[] = [];
    for (let index = offsets.indexOf(CORRUPT_OFFSET); index >= 0; index = offsets.indexOf(CORRUPT_OFFSET, index + 1)) {
      if (extent.has(first + index)) lost.push(first + index);
    }
    return { contents: new LoadedContents(extent, slab, { sequence: first, position }, offsets), lost };
  }

  /** Parses from `start` of a previously verified extent, up to the first truncated or corrupt record. */
  static parseWindow(extent: Extent, slab: Slab, bytesRead: number, start: ReadPosition): LoadedContents {
    const { runs } = extent;
    const offsets: number[] = [];
    const contents = new LoadedContents(extent, slab, start, offsets);
    for (let run = 0; run < runs.length; run += RUN_FIELDS) {
      let offset = Math.max(0, runs[run + 1] - start.position);
      for (let sequence = Math.max(runs[run], start.sequence); sequence < runs[run] + runs[run + 2]; sequence++) {
        const length = getValidLength(slab, offset, bytesRead);
        if (length === 0) return contents;
        while (start.sequence + offsets.length < sequence) offsets.push(CORRUPT_OFFSET);
        offsets.push(offset);
        offset += length;
      }
    }
    return contents;
  }

  /** The record that was last returned. */
  get readPosition(): ReadPosition | undefined {
    return this.getReadPosition(this.start.sequence + this.lastIndex);
  }

  /** An upper bound on the body bytes of the corrupt records. Requires contents from `parseExtent`. */
  getMaxCorruptBodyBytes(): number {
    let bytes = this.extent.getMaxBodyBytes(0, Infinity);
    for (const offset of Array.from(this.offsets)) {
      if (offset !== CORRUPT_OFFSET) bytes -= readRecordLength(this.slab, offset) - RECORD_HEADER_BYTES;
    }
    return bytes;
  }

  hasRecord(sequence: number): boolean {
    const index = sequence - this.start.sequence;
    return index >= 0 && index < this.offsets.length && this.offsets[index] !== CORRUPT_OFFSET;
  }

  getEntry(sequence: number): Entry | undefined {
    if (!this.hasRecord(sequence)) return undefined;
    this.lastIndex = sequence - this.start.sequence;
    return new Entry(this.slab, this.offsets[this.lastIndex], sequence, this.extent.isDurable(sequence));
  }

  /** A copy of up to `bytes` from a record on. */
  copyWindow(sequence: number, bytes: number): LoadedContents | undefined {
    const start = this.getReadPosition(sequence);
    if (!start) return undefined;
    const length = Math.min(bytes, this.extent.position + this.extent.fileBytes - start.position);
    const slab = Slab.acquire(length);
    slab.copyFrom(this.slab, start.position - this.start.position, length, 0);
    return LoadedContents.parseWindow(this.extent, slab, length, start);
  }

  release(): void {
    this.slab.release();
  }

  private getReadPosition(sequence: number): ReadPosition | undefined {
    if (!this.hasRecord(sequence)) return undefined;
    return { sequence, position: this.start.position + this.offsets[sequence - this.start.sequence] };
  }
}
