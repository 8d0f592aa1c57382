import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { writeChecksum } from '../../storage/record.ts';
import { addGaps } from './gaps.ts';
import type { Term } from './term-history.ts';
import type { LogChanges } from './messages.ts';

const BATCH_BYTES = 256 << 10;
/** The maximum number of settled ranges, or of attributes, in one batch. */
const BATCH_ITEMS = 10_000;

/**
 * One follower's replication progress in one log. Records are read from the log when sent, so none is buffered here.
 */
export class LogProgress {
  readonly log: Log;
  /** The next record to send. */
  cursor: number;
  /** Where the current round ends. */
  target: number;
  private terms: Term[] | undefined;
  private settled: number[] = [];
  private settledBytes = 0;
  private readonly changedAttributeKeys: Set<number>;
  /** The follower already has the records below this sequence, and is sent the ranges that were settled since. */
  private readonly commonPrefixEnd: number;
  private gapScanCursor = 0;

  constructor(log: Log, commonPrefixEnd: number, terms?: Term[]) {
    this.log = log;
    this.cursor = this.target = this.commonPrefixEnd = commonPrefixEnd;
    this.terms = terms;
    this.changedAttributeKeys = new Set([...(log.attributes?.keys() ?? [])].filter((key) => key < commonPrefixEnd));
  }

  get hasUnsentChanges(): boolean {
    return (
      this.cursor < this.target ||
      this.gapScanCursor < this.commonPrefixEnd ||
      this.settled.length + this.changedAttributeKeys.size > 0
    );
  }

  recordSettlement(from: number, to: number, bodyBytes: number): void {
    if (from >= this.cursor) return;
    const { settled } = this;
    const end = Math.min(to, this.cursor);
    if (settled.length > 0 && settled[settled.length - 1] === from) settled[settled.length - 1] = end;
    else settled.push(from, end);
    this.settledBytes += bodyBytes;
  }

  recordAttributeChange(key: number): void {
    if (key < this.cursor) this.changedAttributeKeys.add(key);
  }

  /** Returns the next batch. If it ends early to wait for a disk read, `onLoad` is called later. */
  readBatch(onLoad: () => void): { changes: LogChanges; records: Entry[]; isStalled: boolean } {
    const { log, settled, settledBytes, terms } = this;
    const changes: LogChanges = { lane: log.name, terms, runs: [], settled, settledBytes, notes: [], next: 0 };
    const records: Entry[] = [];
    this.terms = undefined;
    this.settled = [];
    this.settledBytes = 0;
    this.gapScanCursor = addGaps(settled, log, this.gapScanCursor, this.commonPrefixEnd, BATCH_ITEMS);
    this.collectAttributes(changes.notes);
    const isStalled = !this.collectRecords(changes, records, onLoad);
    changes.next = this.cursor;
    if (this.cursor === log.nextSequence && this.gapScanCursor >= this.commonPrefixEnd)
      changes.bodyBytes = log.bodyBytes;
    return { changes, records, isStalled };
  }

  private collectAttributes(attributes: LogChanges['notes']): void {
    for (const key of this.changedAttributeKeys) {
      if (attributes.length >= 2 * BATCH_ITEMS) return;
      this.changedAttributeKeys.delete(key);
      attributes.push(key, this.log.attributes?.get(key) ?? null);
    }
  }

  private addAttribute(attributes: LogChanges['notes'], key: number): void {
    const value = this.log.attributes?.get(key);
    if (value !== undefined) attributes.push(key, value);
  }

  private collectRecords({ runs, notes: attributes }: LogChanges, records: Entry[], onLoad: () => void): boolean {
    const { log, target } = this;
    for (let bytes = 0; bytes < BATCH_BYTES && this.cursor < target;) {
      const entry = log.read(this.cursor, onLoad);
      if (!entry && log.findFirstSequence(this.cursor) < target) return false;
      if (!entry || entry.sequence >= target) {
        this.cursor = target;
        break;
      }
      if (runs.length > 0 && entry.sequence === this.cursor) runs[runs.length - 1]++;
      else runs.push(entry.sequence, 1);
      writeChecksum(entry);
      records.push(entry);
      if (log.attributes) this.addAttribute(attributes, entry.sequence);
      bytes += entry.length;
      this.cursor = entry.sequence + 1;
    }
    return true;
  }
}
