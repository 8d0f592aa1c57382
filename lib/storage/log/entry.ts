import type { Slab } from '../../memory/slab.ts';
import { readBodyBytes, readRecordLength, type RecordRef } from '../record.ts';

export const NOT_IN_JOURNAL = -1;

/**
 * A record in a log. Its numeric fields stay valid, but its bytes may be read only in the event-loop iteration
 * in which the log returned it (or while its slab is retained): after that, read the log again.
 */
export class Entry implements RecordRef {
  readonly slab: Slab;
  readonly offset: number;
  readonly sequence: number;
  readonly length: number;
  readonly bodyBytes: number;
  readonly durable: boolean;
  /** Where the record lies in its journal file or, during compaction, in the file that it was read from. */
  position = NOT_IN_JOURNAL;

  constructor(slab: Slab, offset: number, sequence: number, durable: boolean) {
    this.slab = slab;
    this.offset = offset;
    this.sequence = sequence;
    this.length = readRecordLength(slab, offset);
    this.bodyBytes = readBodyBytes(slab, offset);
    this.durable = durable;
  }
}

/** What an entry costs in the heap, with its slots. */
const ENTRY_BYTES = 128;

/** Counts the memory held by messages that no extent has yet: what a checkpoint would free. */
export class ResidentMemory {
  bytes = 0;
  /** The entries that are not in the journal, and the sum of their lengths. */
  transientCount = 0;
  transientBytes = 0;
  /** Set whenever a record may have been pinned twice. New records come in the order of their slab, and do not set it. */
  mayShareRecords = false;
  private lastSlab: Slab | undefined = undefined;
  private lastOffset = 0;
  private limitBytes = Infinity;
  private onExcess: (() => void) | undefined = undefined;
  private isExcessReportScheduled = false;

  /** Calls `onExcess` between event-loop iterations while `bytes` exceeds `limitBytes`. */
  setLimit(limitBytes: number, onExcess: () => void): void {
    this.limitBytes = limitBytes;
    this.onExcess = onExcess;
  }

  pin({ slab, offset, length, durable }: Entry): void {
    if (!durable) {
      this.transientCount++;
      this.transientBytes += length;
    }
    if (slab.pinCount > 0 && (slab !== this.lastSlab || offset <= this.lastOffset)) this.mayShareRecords = true;
    if (slab !== this.lastSlab) this.lastSlab = slab;
    this.lastOffset = offset;
    this.bytes += ENTRY_BYTES;
    if (slab.pinCount++ === 0) {
      slab.retain();
      this.bytes += slab.bytes.length;
    }
    if (this.bytes > this.limitBytes && !this.isExcessReportScheduled) this.scheduleExcessReport();
  }

  unpin({ slab, length, durable }: Entry): void {
    if (!durable) {
      this.transientCount--;
      this.transientBytes -= length;
    }
    this.bytes -= ENTRY_BYTES;
    if (--slab.pinCount > 0) return;
    this.bytes -= slab.bytes.length;
    slab.release();
  }

  private scheduleExcessReport(): void {
    this.isExcessReportScheduled = true;
    setImmediate(() => {
      this.isExcessReportScheduled = false;
      this.onExcess?.();
    });
  }
}
