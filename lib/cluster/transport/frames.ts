import { Slab } from '../../memory/slab.ts';
import { GatherList } from '../../storage/io/gather-list.ts';
import { RECORD_HEADER_BYTES, readRecord, type RecordRef } from '../../storage/record.ts';

/**
 * The link frame format (little-endian): substream id u32, JSON bytes u32, record bytes u32, then a message as JSON and
 * any number of concatenated storage records.
 */
const HEADER_BYTES = 12;
/** The size of the largest message or commit record, plus a margin. */
export const MAX_RECORD_BYTES = 600 << 20;

/** The records can be read only during this call, unless their slab is retained. */
export type LinkFrameHandler = (substreamId: number, message: unknown, records: RecordRef[]) => void;

/** Encodes a frame's header and JSON message, without its records. */
export function encodeFramePrefix(substreamId: number, message: unknown, recordBytes: number): Buffer {
  const json = JSON.stringify(message);
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + Buffer.byteLength(json));
  bytes.writeUInt32LE(substreamId, 0);
  bytes.writeUInt32LE(bytes.write(json, HEADER_BYTES), 4);
  bytes.writeUInt32LE(recordBytes, 8);
  return bytes;
}

export function createGatherList(records: readonly RecordRef[]): GatherList {
  const gather = new GatherList();
  for (const record of records) gather.add(record.slab, record.offset, record.length);
  return gather;
}

export function parseRecords(slab: Slab, start: number, end: number): RecordRef[] {
  const records: RecordRef[] = [];
  for (let offset = start; offset < end;) {
    if (offset + RECORD_HEADER_BYTES > end)
      throw new Error(`frame ends inside the record header at offset ${offset}, at byte ${end}`);
    const record = readRecord(slab, offset);
    const { length, bodyBytes } = record;
    if (offset + length > end || bodyBytes < 0 || length < RECORD_HEADER_BYTES + bodyBytes) {
      throw new Error(`invalid record length ${length >>> 0} at offset ${offset}, with frame end ${end}`);
    }
    records.push(record);
    offset += length;
  }
  return records;
}

/** Parses a byte stream into frames. Each is copied once, into a slab that its records can retain. */
export class LinkFrameReader {
  maxFrameBytes: number;
  private readonly onFrame: LinkFrameHandler;
  private readonly header = Slab.wrap(Buffer.alloc(HEADER_BYTES));
  private payload: Slab | undefined = undefined;
  private expectedBytes = HEADER_BYTES;
  private receivedBytes = 0;

  constructor(maxFrameBytes: number, onFrame: LinkFrameHandler) {
    this.maxFrameBytes = maxFrameBytes;
    this.onFrame = onFrame;
  }

  /** Throws if `input` contains a malformed frame. The reader is unusable afterwards. */
  read(input: Slab, length: number): void {
    for (let offset = 0; offset < length;) {
      const copyBytes = Math.min(length - offset, this.expectedBytes - this.receivedBytes);
      (this.payload ?? this.header).copyFrom(input, offset, copyBytes, this.receivedBytes);
      offset += copyBytes;
      this.receivedBytes += copyBytes;
      if (this.receivedBytes < this.expectedBytes) return;
      this.receivedBytes = 0;
      if (this.payload) this.finishFrame(this.payload);
      else this.startPayload();
    }
  }

  private startPayload(): void {
    const jsonBytes = this.header.view.getUint32(4, true);
    this.expectedBytes = jsonBytes + this.header.view.getUint32(8, true);
    if (jsonBytes === 0) throw new Error('frame has a JSON length of 0 bytes');
    if (this.expectedBytes > this.maxFrameBytes)
      throw new Error(`frame of ${this.expectedBytes} bytes exceeds the limit of ${this.maxFrameBytes} bytes`);
    this.payload = Slab.acquire(this.expectedBytes);
  }

  private finishFrame(payload: Slab): void {
    const { view } = this.header;
    const jsonBytes = view.getUint32(4, true);
    const records = parseRecords(payload, jsonBytes, this.expectedBytes);
    this.payload = undefined;
    this.expectedBytes = HEADER_BYTES;
    this.onFrame(view.getUint32(0, true), JSON.parse(payload.bytes.toString('utf8', 0, jsonBytes)), records);
    payload.release();
  }
}
