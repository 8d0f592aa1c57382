import { Slab } from '../../memory/slab.ts';
import type { Corruption } from '../corruption.ts';
import { type Disk, readWholeFile } from '../io/disk.ts';
import { Entry } from '../log/entry.ts';
import { getJournalFileName, type LogName } from '../format.ts';
import {
  BATCH_MAGIC,
  isAppend,
  Operation,
  readBatch,
  readOperations,
  computeFileSalt,
  startsBatch,
  type StoredBatch,
  type StoredOperation,
} from '../journal/batch.ts';
import type { Log } from '../log/log.ts';
import { CORRUPT_OFFSET, findRecords, computeFingerprint, locateRecords } from '../extents/record-search.ts';

export type ReplayTarget = {
  logs: Map<number, Log>;
  openLog(id: number, name: LogName): Log;
  dropLog(log: Log): void;
  /** Corruption of known records. */
  onCorruption(corruption: Corruption, log?: Log): void;
  /** Corruption whose affected queues are unknown. Throws unless the `repair` option is set. */
  onUnreadableBatch(corruption: Corruption): void;
  onMissingFile(file: string): void;
  /** Records of an unknown log: one that was dropped, unless some of the journal is lost. */
  onOrphanRecords(corruption: Corruption): void;
  /** The last write is incomplete, as after a crash. */
  onTornWrite(file: string, position: number): void;
};

type JournalFile = { id: number; name: string; slab: Slab; salt: number; isLast: boolean };

/** `corrupt`: some records fail their checksums. `stale`: all pass, but the fingerprint shows other records. */
type BatchStatus = 'valid' | 'corrupt' | 'stale';

/** A part of a file whose records cannot all be used. */
type CorruptRange = { start: number; end: number; status: BatchStatus };

function findNextBatch({ slab, salt }: JournalFile, position: number): number | undefined {
  const { bytes } = slab;
  for (
    let offset = bytes.indexOf(BATCH_MAGIC, position);
    offset >= 0;
    offset = bytes.indexOf(BATCH_MAGIC, offset + 1)
  ) {
    if (readBatch(slab, offset, salt)) return offset;
  }
  return undefined;
}

function getBatchStatus(slab: Slab, batch: StoredBatch): BatchStatus {
  const offsets = findRecords(slab, batch.recordsStart, batch.recordsEnd);
  if (offsets.includes(CORRUPT_OFFSET)) return 'corrupt';
  return offsets.length === batch.recordCount && computeFingerprint(slab, offsets) === batch.fingerprint
    ? 'valid'
    : 'stale';
}

/** Applies the journal files that the catalog does not cover to the logs that it holds. */
export class JournalReplay {
  /** Kept apart from the logs, whose extents may already lack the records that the journal settles. */
  private readonly bodyBytes = new Map<Log, number>();
  private readonly identity: string;
  private readonly target: ReplayTarget;

  constructor(identity: string, target: ReplayTarget) {
    this.identity = identity;
    this.target = target;
  }

  /** Returns the slab of each file, which identifies the file of a replayed entry. */
  async run(disk: Disk, ids: number[]): Promise<Slab[]> {
    const files: JournalFile[] = [];
    for (const id of ids) {
      const name = getJournalFileName(id);
      // A killed process may have left its last batch in the page cache, and the next checkpoint will point at it.
      const file = await disk.openForWriting(name, false);
      await file.sync().finally(() => file.close());
      const slab = Slab.wrap(await readWholeFile(disk, name));
      files.push({ id, name, slab, salt: computeFileSalt(this.identity, id), isLast: id === ids.at(-1) });
    }
    for (const [index, file] of files.entries()) {
      this.replayFile(
        file,
        files.slice(index + 1).some((later) => findNextBatch(later, 0) !== undefined),
      );
      file.slab.release();
    }
    for (const [log, bytes] of this.bodyBytes) log.bodyBytes = log.durableBodyBytes = log.count > 0 ? bytes : 0;
    return files.map(({ slab }) => slab);
  }

  /** One batch is written at a time, so a bad one is a torn tail only if nothing was written after it. */
  private replayFile(file: JournalFile, hasLaterBatches: boolean): void {
    const { slab, salt, name } = file;
    const corruptRanges: CorruptRange[] = [];
    for (let position: number | undefined = 0; position !== undefined;) {
      const batch = readBatch(slab, position, salt);
      const status = batch && getBatchStatus(slab, batch);
      const next: number | undefined = status === 'valid' ? batch!.end : findNextBatch(file, batch?.end ?? position);
      if (next === undefined && !hasLaterBatches) {
        if (startsBatch(slab, position, salt)) this.target.onTornWrite(name, position);
        return;
      }
      if (status !== 'valid')
        corruptRanges.push({ start: position, end: batch?.end ?? next ?? Infinity, status: status ?? 'stale' });
      if (!batch) {
        const bytes = slab.bytes.subarray(position, next);
        this.target.onUnreadableBatch({ file: name, position, reason: 'a batch of the journal is unreadable', bytes });
        position = next;
        continue;
      }
      for (const operation of readOperations(slab, batch)) {
        // The records of an append may lie in an earlier batch.
        const range = corruptRanges.findLast(({ start, end }) => start <= operation.start && operation.start < end);
        this.applyOperation(file, operation, range?.status ?? 'valid');
      }
      if (batch.endsFile && file.isLast) this.target.onMissingFile(getJournalFileName(file.id + 1));
      position = batch.endsFile ? undefined : batch.end;
    }
  }

  private applyOperation(file: JournalFile, operation: StoredOperation, status: BatchStatus): void {
    const { kind, logId, sequence, count, value, name } = operation;
    const log = this.target.logs.get(logId) ?? (name && this.target.openLog(logId, name));
    if (!log) return isAppend(kind) ? this.skipAppend(file, operation) : undefined;
    if (isAppend(kind)) this.applyAppend(file, log, operation, status);
    if (kind === Operation.setAttribute) log.applyAttribute(sequence, value);
    if (kind === Operation.setNextSequence) this.applySetNextSequence(log, sequence);
    if (kind === Operation.drop) this.target.dropLog(log);
    if (kind === Operation.settle) {
      this.addBodyBytes(log, -value);
      log.removeRangeFromMemory(sequence, sequence + count, 0, 0);
    }
  }

  private skipAppend({ name, slab }: JournalFile, { start, end, count }: StoredOperation): void {
    const reason = 'the journal batch that identifies their queue is lost';
    this.target.onOrphanRecords({
      file: name,
      position: start,
      reason,
      messages: count,
      bytes: slab.bytes.subarray(start, end),
    });
  }

  /** There are records to remove only if the batch that settled them was unreadable. */
  private applySetNextSequence(log: Log, sequence: number): void {
    this.addBodyBytes(log, 0);
    log.removeRangeFromMemory(sequence, Infinity, 0, 0);
    log.applyNextSequence(sequence);
  }

  private applyAppend(file: JournalFile, log: Log, operation: StoredOperation, status: BatchStatus): void {
    const { slab } = file;
    const { sequence, count, start, end } = operation;
    if (sequence < log.nextSequence) this.applySetNextSequence(log, sequence);
    const offsets = status === 'corrupt' ? locateRecords(slab, start, end, count) : undefined;
    let messages = count;
    for (let index = 0, next = start; index < count && status !== 'stale'; index++) {
      const offset = offsets?.[index] ?? next;
      if (offset === CORRUPT_OFFSET) continue;
      const entry = new Entry(slab, offset, sequence + index, true);
      entry.position = offset;
      this.addBodyBytes(log, entry.bodyBytes);
      log.appendToTail(entry);
      next = offset + entry.length;
      messages--;
    }
    log.applyNextSequence(sequence + count);
    if (messages === 0) return;
    const bytes = slab.bytes.subarray(start, end);
    this.target.onCorruption(
      {
        file: file.name,
        position: start,
        reason: 'checksum mismatch',
        queue: log.queue.label,
        messages,
        bytes,
      },
      log,
    );
  }

  private addBodyBytes(log: Log, bytes: number): void {
    this.bodyBytes.set(log, (this.bodyBytes.get(log) ?? log.bodyBytes) + bytes);
  }
}
