import { crc32 } from 'node:zlib';
import { Slab } from '../../memory/slab.ts';
import type { Entry } from '../log/entry.ts';
import type { LogName } from '../format.ts';
import { GatherList } from '../io/gather-list.ts';
import { addToFingerprint, writeChecksum } from '../record.ts';

/**
 * One atomic write to the journal (little-endian): a header, records, then operations.
 * Header: magic, checksum, record bytes, operation bytes, record count, fingerprint, flags, seed (u32 each).
 * Operation: kind u8, log f64, sequence f64, count u32, and eight bytes that depend on the kind.
 */
const BATCH_HEADER_BYTES = 32;
export const BATCH_MAGIC = Buffer.from('LVRJ');
const OPERATION_BYTES = 29;
const ENDS_FILE = 1;

export const Operation = {
  open: 1,
  append: 2,
  settle: 3,
  setAttribute: 4,
  setNextSequence: 5,
  drop: 6,
  appendReference: 7,
} as const;
type OperationKind = (typeof Operation)[keyof typeof Operation];

export const isAppend = (kind: number): boolean => kind === Operation.append || kind === Operation.appendReference;

/** Binds a batch to its position, so that stale data in a reused file, or a message body, never parses as one. */
const computeBatchSeed = (fileSalt: number, position: number): number => (fileSalt + position) >>> 0;
export const computeFileSalt = (identity: string, fileId: number): number => crc32(`${identity} ${fileId}`);

/** The offsets of a log's last operations in the open batch, so that it can extend them instead of adding more. */
export class LastOperationOffsets {
  batchSerial = 0;
  append = -1;
  settle = -1;
}

const isSameRecord = (candidate: Entry | undefined, entry: Entry): boolean =>
  candidate !== undefined && candidate.offset === entry.offset && candidate.slab === entry.slab;

export class BatchWriter {
  readonly serial: number;
  readonly fileId: number;
  readonly position: number;
  readonly waiters: (() => void)[] = [];
  endsFile = false;
  opensLog = false;
  /** The bytes of the records that several logs took. */
  sharedBytes = 0;
  private readonly records = new GatherList();
  private operations = Slab.acquire(4096);
  private operationsEnd = BATCH_HEADER_BYTES;
  private recordCount = 0;
  private fingerprint = 0;
  private lastRecord: Entry | undefined = undefined;
  private previousRecord: Entry | undefined = undefined;
  private lastSharedRecord: Entry | undefined = undefined;

  constructor(serial: number, fileId: number, position: number) {
    this.serial = serial;
    this.fileId = fileId;
    this.position = position;
  }

  get isEmpty(): boolean {
    return this.operationsEnd === BATCH_HEADER_BYTES;
  }

  get bytes(): number {
    return this.records.bytes + this.operationsEnd;
  }

  append(logId: number, lastOffsets: LastOperationOffsets, entry: Entry): void {
    entry.position = this.addRecord(entry);
    this.addAppend(Operation.append, logId, lastOffsets, entry, entry.position - this.position - BATCH_HEADER_BYTES);
  }

  /** Appends a record that the file already has at `position`. */
  appendReference(logId: number, lastOffsets: LastOperationOffsets, entry: Entry, position: number): void {
    entry.position = position;
    this.addAppend(Operation.appendReference, logId, lastOffsets, entry, position);
  }

  private addAppend(
    kind: OperationKind,
    logId: number,
    lastOffsets: LastOperationOffsets,
    entry: Entry,
    offset: number,
  ): void {
    let operationOffset = this.resetIfStale(lastOffsets).append;
    let { view } = this.operations;
    if (
      !this.isContiguous(operationOffset, entry.sequence) ||
      view.getUint8(operationOffset) !== kind ||
      view.getUint32(operationOffset + 21, true) + view.getUint32(operationOffset + 25, true) !== offset
    ) {
      operationOffset = lastOffsets.append = this.addOperation(kind, logId, entry.sequence, 0, 0);
      view = this.operations.view;
      view.setUint32(operationOffset + 21, offset, true);
    }
    view.setUint32(operationOffset + 17, view.getUint32(operationOffset + 17, true) + 1, true);
    view.setUint32(operationOffset + 25, view.getUint32(operationOffset + 25, true) + entry.length, true);
  }

  settle(logId: number, lastOffsets: LastOperationOffsets, from: number, count: number, bodyBytes: number): void {
    const operationOffset = this.resetIfStale(lastOffsets).settle;
    if (!this.isContiguous(operationOffset, from)) {
      lastOffsets.settle = this.addOperation(Operation.settle, logId, from, count, bodyBytes);
      return;
    }
    const { view } = this.operations;
    view.setUint32(operationOffset + 17, view.getUint32(operationOffset + 17, true) + count, true);
    view.setFloat64(operationOffset + 21, view.getFloat64(operationOffset + 21, true) + bodyBytes, true);
  }

  open(logId: number, logName: LogName): void {
    const name = Buffer.from(JSON.stringify(logName));
    this.opensLog = true;
    this.addOperation(Operation.open, logId, 0, name.length, 0);
    const operationOffset = this.reserveBytes(name.length);
    this.operations.bytes.set(name, operationOffset);
  }

  addOperation(kind: OperationKind, logId: number, sequence: number, count: number, value: number): number {
    const operationOffset = this.reserveBytes(OPERATION_BYTES);
    const { view } = this.operations;
    view.setUint8(operationOffset, kind);
    view.setFloat64(operationOffset + 1, logId, true);
    view.setFloat64(operationOffset + 9, sequence, true);
    view.setUint32(operationOffset + 17, count, true);
    view.setFloat64(operationOffset + 21, value, true);
    return operationOffset;
  }

  /** The bytes to write, valid until `release`. */
  encode(fileSalt: number): Uint8Array[] {
    const { operations, operationsEnd } = this;
    const { view } = operations;
    operations.bytes.set(BATCH_MAGIC);
    view.setUint32(8, this.records.bytes, true);
    view.setUint32(12, operationsEnd - BATCH_HEADER_BYTES, true);
    view.setUint32(16, this.recordCount, true);
    view.setInt32(20, this.fingerprint, true);
    view.setUint32(24, this.endsFile ? ENDS_FILE : 0, true);
    view.setUint32(28, computeBatchSeed(fileSalt, this.position), true);
    view.setUint32(4, crc32(operations.getRange(8, operationsEnd - 8)), true);
    return [
      operations.getRange(0, BATCH_HEADER_BYTES),
      ...this.records.getBuffers(),
      operations.getRange(BATCH_HEADER_BYTES, operationsEnd - BATCH_HEADER_BYTES),
    ];
  }

  release(): void {
    this.records.release();
    this.operations.release();
  }

  /**
   * Returns the record's position in the file. A fanout appends one record to many logs in a row, with at most
   * one other between them (a deduplication id); it is written once.
   */
  private addRecord(entry: Entry): number {
    const { lastRecord, previousRecord } = this;
    if (!isSameRecord(lastRecord, entry)) {
      this.previousRecord = lastRecord;
      this.lastRecord = isSameRecord(previousRecord, entry) ? previousRecord : entry;
    }
    const record = this.lastRecord!;
    if (record === entry) {
      this.fingerprint = addToFingerprint(this.fingerprint, writeChecksum(entry));
      this.records.add(entry.slab, entry.offset, entry.length);
      this.recordCount++;
      return this.position + BATCH_HEADER_BYTES + this.records.bytes - entry.length;
    }
    if (record !== this.lastSharedRecord) this.sharedBytes += entry.length;
    this.lastSharedRecord = record;
    return record.position;
  }

  private resetIfStale(lastOffsets: LastOperationOffsets): LastOperationOffsets {
    if (lastOffsets.batchSerial !== this.serial) {
      lastOffsets.batchSerial = this.serial;
      lastOffsets.append = lastOffsets.settle = -1;
    }
    return lastOffsets;
  }

  private isContiguous(operationOffset: number, sequence: number): boolean {
    const { view } = this.operations;
    return (
      operationOffset >= 0 &&
      view.getFloat64(operationOffset + 9, true) + view.getUint32(operationOffset + 17, true) === sequence
    );
  }

  private reserveBytes(bytes: number): number {
    const operationOffset = this.operationsEnd;
    this.operationsEnd += bytes;
    if (this.operationsEnd > this.operations.bytes.length) {
      const larger = Slab.acquire(4 * this.operationsEnd);
      larger.copyFrom(this.operations, 0, operationOffset, 0);
      this.operations.release();
      this.operations = larger;
    }
    return operationOffset;
  }
}

export type StoredBatch = {
  recordsStart: number;
  recordsEnd: number;
  end: number;
  recordCount: number;
  fingerprint: number;
  endsFile: boolean;
};

/** Whether a batch header starts at `position`, even if the batch is incomplete. */
export function startsBatch({ view, bytes }: Slab, position: number, fileSalt: number): boolean {
  return (
    position + BATCH_HEADER_BYTES <= bytes.length &&
    view.getUint32(position) === BATCH_MAGIC.readUInt32BE() &&
    view.getUint32(position + 28, true) === computeBatchSeed(fileSalt, position)
  );
}

/** The batch at `position`, if its header and operations are intact. Its records are not checked here. */
export function readBatch(file: Slab, position: number, fileSalt: number): StoredBatch | undefined {
  if (!startsBatch(file, position, fileSalt)) return undefined;
  const { view, bytes } = file;
  const recordsStart = position + BATCH_HEADER_BYTES;
  const recordsEnd = recordsStart + view.getUint32(position + 8, true);
  const end = recordsEnd + view.getUint32(position + 12, true);
  if (end > bytes.length) return undefined;
  const headerChecksum = crc32(file.getRange(position + 8, BATCH_HEADER_BYTES - 8));
  const checksum =
    end > recordsEnd ? crc32(file.getRange(recordsEnd, end - recordsEnd), headerChecksum) : headerChecksum;
  if (checksum !== view.getUint32(position + 4, true)) return undefined;
  return {
    recordsStart,
    recordsEnd,
    end,
    recordCount: view.getUint32(position + 16, true),
    fingerprint: view.getInt32(position + 20, true),
    endsFile: view.getUint32(position + 24, true) === ENDS_FILE,
  };
}

export type StoredOperation = {
  kind: number;
  logId: number;
  sequence: number;
  count: number;
  value: number;
  /** Of an append: where its records lie in the file. */
  start: number;
  end: number;
  /** Of an open. */
  name: LogName | undefined;
};

/** In the order to apply them: appends first, since a lengthened settle may stand before the append that it covers. */
export function readOperations(file: Slab, batch: StoredBatch): StoredOperation[] {
  const { view, bytes } = file;
  const additions: StoredOperation[] = [];
  const others: StoredOperation[] = [];
  for (let operationOffset = batch.recordsEnd; operationOffset < batch.end;) {
    const kind = view.getUint8(operationOffset);
    const count = view.getUint32(operationOffset + 17, true);
    const start =
      (kind === Operation.appendReference ? 0 : batch.recordsStart) + view.getUint32(operationOffset + 21, true);
    const next = operationOffset + OPERATION_BYTES + (kind === Operation.open ? count : 0);
    (kind === Operation.open || isAppend(kind) ? additions : others).push({
      kind,
      logId: view.getFloat64(operationOffset + 1, true),
      sequence: view.getFloat64(operationOffset + 9, true),
      count,
      value: view.getFloat64(operationOffset + 21, true),
      start,
      end: start + view.getUint32(operationOffset + 25, true),
      name:
        kind === Operation.open
          ? JSON.parse(bytes.toString('utf8', operationOffset + OPERATION_BYTES, next))
          : undefined,
    });
    operationOffset = next;
  }
  return additions.concat(others);
}
