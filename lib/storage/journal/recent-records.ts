import type { Entry } from '../log/entry.ts';
import type { Journal } from './journal.ts';
import type { Log } from '../log/log.ts';
import { type RecordRef, writeChecksum } from '../record.ts';

const SLOT_COUNT = 1 << 16;
/** An operation of the journal holds a position in 32 bits. */
const MAX_POSITION = 2 ** 31;

/** The 32-bit words of a slot. Its sequence number is the double that follows them. */
const CHECKSUM = 0;
const LOG_INDEX = 1;
const SLOT_BYTES = 16;

const getWordIndex = (checksum: number): number => ((checksum & (SLOT_COUNT - 1)) * SLOT_BYTES) >> 2;

/**
 * Indexed by checksum; a newer record replaces an older one. Holds no entries, so they stay short-lived.
 * A slot lies in one cache line, since nearly every access misses the cache.
 */
class Slots {
  readonly words = new Int32Array((SLOT_COUNT * SLOT_BYTES) / 4);
  readonly doubles = new Float64Array(this.words.buffer);
  /** The logs of the current journal file. A slot has an index here, from 1, and negates it once its record is shared. */
  private readonly logs: (Log | undefined)[] = [undefined];
  private readonly indexesByLog = new Map<Log, number>();
  private lastIndex = 0;

  getLog(index: number): Log | undefined {
    return this.logs[Math.abs(index)];
  }

  private getLogIndex(log: Log): number {
    if (this.logs[this.lastIndex] === log) return this.lastIndex;
    return (this.lastIndex = this.indexesByLog.getOrInsertComputed(log, () => this.logs.push(log) - 1));
  }

  set(checksum: number, log: Log, sequence: number): void {
    const word = getWordIndex(checksum);
    this.words[word + CHECKSUM] = checksum;
    this.words[word + LOG_INDEX] = this.getLogIndex(log);
    this.doubles[(word >> 1) + 1] = sequence;
  }

  clear(): void {
    this.words.fill(0);
    this.logs.length = 1;
    this.indexesByLog.clear();
    this.lastIndex = 0;
  }
}

function haveSameBytes(first: RecordRef, other: RecordRef): boolean {
  if (first.slab === other.slab && first.offset === other.offset) return true;
  const { offset, length } = other;
  return (
    first.slab.bytes.compare(other.slab.bytes, offset, offset + length, first.offset, first.offset + first.length) === 0
  );
}

/**
 * Finds a record of the current journal file by its content. A cluster's node receives a message once for each
 * queue that it replicates or leads, and stores it once.
 */
export class RecentRecords {
  private slots: Slots | undefined = undefined;
  private fileId = -1;
  /** The only log that has appended to the current file. Indexing its records would cost 5% and find nothing. */
  private soleLog: Log | undefined = undefined;
  private soleLogStart = 0;
  private readonly journal: Journal;

  constructor(journal: Journal) {
    this.journal = journal;
  }

  /** Returns another log's resident entry with the same bytes. If there is none, `log` must append `record` under `sequence`. */
  findOrAdd(record: RecordRef, log: Log, sequence: number): Entry | undefined {
    if (this.fileId !== this.journal.fileId) {
      this.fileId = this.journal.fileId;
      this.soleLog = log;
      this.soleLogStart = sequence;
    }
    if (log === this.soleLog) return undefined;
    const slots = (this.slots ??= new Slots());
    if (this.soleLog) this.indexSoleLog(slots, this.soleLog);
    const checksum = writeChecksum(record);
    const { words, doubles } = slots;
    const word = getWordIndex(checksum);
    const logIndex = words[word + LOG_INDEX];
    const otherLog = words[word + CHECKSUM] === checksum ? slots.getLog(logIndex) : undefined;
    const original = otherLog === log ? undefined : otherLog?.getResidentEntry(doubles[(word >> 1) + 1]);
    if (original?.durable && original.position < MAX_POSITION && haveSameBytes(original, record)) {
      if (logIndex > 0) this.journal.openBatch().sharedBytes += record.length;
      words[word + LOG_INDEX] = -Math.abs(logIndex);
      return original;
    }
    slots.set(checksum, log, sequence);
    return undefined;
  }

  /** Starts the index of the current file, when a second log appends to it. */
  private indexSoleLog(slots: Slots, log: Log): void {
    slots.clear();
    for (
      let sequence = Math.max(this.soleLogStart, log.nextSequence - SLOT_COUNT);
      sequence < log.nextSequence;
      sequence++
    ) {
      const entry = log.getResidentEntry(sequence);
      if (entry?.durable) slots.set(writeChecksum(entry), log, sequence);
    }
    this.soleLog = undefined;
  }
}
