import { countBits, hasBit } from '../../memory/bits.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import type { Entry } from '../log/entry.ts';
import type { IndexLocation, SavedExtent } from '../format.ts';
import type { Log } from '../log/log.ts';
import { RECORD_HEADER_BYTES } from '../record.ts';

/** A retired journal file or an extent file. It can be deleted once it contains no extent. */
export class DataFile {
  readonly name: string;
  readonly extents = new Set<Extent>();
  bytes = 0;
  /** The union of its live records when it was last measured, and their sum over all extents at that time. */
  measurement: { liveBytes: number; referencedBytes: number } | undefined = undefined;

  constructor(name: string) {
    this.name = name;
  }
}

/** An extent's records while they are in memory. */
export interface ExtentContents {
  /** Returns undefined if `sequence` is outside the loaded window. */
  getEntry(sequence: number): Entry | undefined;
  /** The record that was last returned, if the contents were read from the file. */
  readonly readPosition?: ReadPosition | undefined;
  release(): void;
}

export type ReadPosition = { sequence: number; position: number };

/** `runs` is a flat list with these for each run: first sequence number, file position, records, bytes. */
export const RUN_FIELDS = 4;

/** A range of one log in a file, with a bit for each unsettled message. */
export class Extent {
  readonly id: number;
  readonly log: Log;
  readonly file: DataFile;
  readonly runs: number[];
  readonly first: number;
  end: number;
  liveCount: number;
  /** Exact for messages settled one by one, an estimate after a range was. */
  liveBytes = 0;
  newestTime = 0;
  fingerprint = 0;
  /** The CRC-32 of all runs, if they hold many small records: one check then covers all of them. */
  checksum: number | undefined = undefined;
  /** Set if its records are scattered. The positions in `runs` are then those of the records concatenated from 0. */
  indexLocation: IndexLocation | undefined = undefined;
  /** Whether other logs hold much of it too. Rewriting it apart from the rest of its file would duplicate those records. */
  isShared = false;
  /** Which messages outlive a restart; absent when all do. */
  durable: Uint8Array | undefined = undefined;
  contents: ExtentContents | undefined = undefined;
  /** Where reading stopped when its contents were last evicted. */
  readPosition: ReadPosition | undefined = undefined;
  inCatalog = false;
  private readonly live: Uint8Array;

  constructor(id: number, log: Log, file: DataFile, runs: number[], end: number, live: Uint8Array) {
    this.id = id;
    this.log = log;
    this.file = file;
    this.runs = runs;
    this.first = runs[0];
    this.end = end;
    this.live = live;
    this.liveCount = countBits(live);
    file.extents.add(this);
    pinHiddenClass(this);
  }

  static deserialize(saved: SavedExtent, log: Log, file: DataFile): Extent {
    const extent = new Extent(saved.id, log, file, saved.runs, saved.end, Buffer.from(saved.live, 'base64'));
    extent.liveBytes = saved.liveBytes;
    extent.newestTime = saved.newestTime;
    extent.fingerprint = saved.fingerprint;
    extent.checksum = saved.checksum;
    extent.indexLocation = saved.index;
    extent.isShared = saved.shared ?? false;
    extent.inCatalog = true;
    return extent;
  }

  get position(): number {
    return this.runs[1];
  }

  /** From its first record to the end of its last, with whatever lies between the runs. */
  get fileBytes(): number {
    return this.runs.at(-3)! + this.runs.at(-1)! - this.position;
  }

  /** Settled records included. */
  get recordCount(): number {
    let count = 0;
    for (let run = 0; run < this.runs.length; run += RUN_FIELDS) count += this.runs[run + 2];
    return count;
  }

  /** Whether its log has removed it. */
  get isRemoved(): boolean {
    return !this.file.extents.has(this);
  }

  has(sequence: number): boolean {
    return sequence >= this.first && sequence < this.end && hasBit(this.live, sequence - this.first);
  }

  isDurable(sequence: number): boolean {
    return !this.durable || hasBit(this.durable, sequence - this.first);
  }

  /** The first unsettled sequence number from `sequence` on, or `end`. */
  findNextLive(sequence: number): number {
    const span = this.end - this.first;
    for (let index = Math.max(0, sequence - this.first); index < span;) {
      const remainingBits = this.live[index >> 3] >> (index & 7);
      if (remainingBits & 1) return this.first + index;
      index = remainingBits === 0 ? (index | 7) + 1 : index + 1;
    }
    return this.end;
  }

  /** A bound on the bodies of `from <= sequence < to`. Any record may hold nearly all of its run, heads included. */
  getMaxBodyBytes(from: number, to: number): number {
    const { runs } = this;
    let bytes = 0;
    for (let run = 0; run < runs.length && runs[run] < to; run += RUN_FIELDS) {
      if (runs[run] + runs[run + 2] > from) bytes += runs[run + 3] - runs[run + 2] * RECORD_HEADER_BYTES;
    }
    return bytes;
  }

  remove(sequence: number, bytes = Math.floor(this.liveBytes / this.liveCount)): void {
    const index = sequence - this.first;
    this.live[index >> 3] &= ~(1 << (index & 7));
    this.liveCount--;
    this.liveBytes = Math.max(0, this.liveBytes - bytes);
  }

  /** Returns how many it removed. */
  removeRange(from: number, to: number): number {
    const before = this.liveCount;
    if (from <= this.first && to >= this.end) {
      this.live.fill(0);
      this.liveCount = 0;
    }
    const stop = this.liveCount > 0 ? Math.min(to, this.end) : from;
    for (let sequence = from; sequence < stop && (sequence = this.findNextLive(sequence)) < stop;)
      this.remove(sequence++);
    return before - this.liveCount;
  }

  /** The catalog value, or undefined if no durable message is left. */
  serialize(): SavedExtent | undefined {
    const { durable } = this;
    const live = durable ? this.live.map((byte, index) => byte & durable[index]) : this.live;
    if (this.isRemoved || !live.some(Boolean)) return undefined;
    const { id, log, file, runs, end, newestTime, fingerprint, checksum, indexLocation: index } = this;
    const liveBytes = durable ? Math.floor((this.liveBytes * countBits(live)) / this.liveCount) : this.liveBytes;
    const bits = Buffer.from(live).toString('base64');
    return {
      id,
      log: log.id,
      file: file.name,
      runs,
      end,
      liveBytes,
      newestTime,
      fingerprint,
      checksum,
      index,
      shared: this.isShared || undefined,
      live: bits,
    };
  }
}
