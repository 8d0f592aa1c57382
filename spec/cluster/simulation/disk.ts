import { Slab } from '../../../lib/memory/slab.ts';
import { Entry } from '../../../lib/storage/log/entry.ts';
import { Operation } from '../../../lib/storage/journal/batch.ts';
import { DirtySet } from '../../../lib/storage/log/dirty-set.ts';
import { QueueStore } from '../../../lib/storage/log/queue-store.ts';
import { RECORD_HEADER_BYTES, readRecord, getRecordTime } from '../../../lib/storage/record.ts';

type StoredLog = {
  queue: 'messages' | 'lineage';
  logName: string;
  next: number;
  bodyBytes: number;
  records: Map<number, number>;
  attributes: Map<number, number>;
};
type Write = (logs: Map<number, StoredLog>) => void;

/** A message consists only of its number, stored in the record's time field. */
export function createRecord(message: number) {
  const slab = Slab.wrap(Buffer.alloc(RECORD_HEADER_BYTES + 1));
  slab.view.setUint32(4, slab.bytes.length, true);
  slab.view.setFloat64(8, message, true);
  slab.view.setUint32(16, 1, true);
  return readRecord(slab, 0);
}

export const getMessageNumber = getRecordTime;

/** Models only the store's guarantees: batches are atomic and ordered, and a crash may lose unflushed batches. */
export class SimulatedDisk {
  readonly id: string;
  private readonly logs = new Map<number, StoredLog>();
  private sealedBatches: Write[][] = [];
  private openWrites: Write[] = [];
  private flushedCount = 0;
  private readonly dirtySet = new DirtySet();

  constructor(id: string) {
    this.id = id;
  }

  get hasUnflushed() {
    return this.sealedBatches.length + this.openWrites.length > 0;
  }

  /** Returns the messages that survive any crash. */
  getFlushedMessages() {
    const logs = [...this.logs.values()].filter(({ queue }) => queue === 'messages');
    return new Set(logs.flatMap(({ records }) => [...records.values()]));
  }

  /** Seals the open batch, and returns the batch count to pass to `flushUpTo`. */
  sealBatch() {
    if (this.openWrites.length > 0) this.sealedBatches.push(this.openWrites.splice(0));
    return this.flushedCount + this.sealedBatches.length;
  }

  flushUpTo(count: number) {
    for (; this.flushedCount < count; this.flushedCount++)
      for (const write of this.sealedBatches.shift()!) write(this.logs);
  }

  /** `writtenFraction` of the unflushed batches survive. */
  crash(writtenFraction: number) {
    this.flushUpTo(
      Math.min(this.sealBatch(), this.flushedCount + Math.floor(writtenFraction * (this.sealedBatches.length + 1))),
    );
    this.sealedBatches = [];
  }

  /** Opens production `QueueStore`s on this disk. */
  openStores() {
    const journal = { openBatch: () => this.batch, sealBatch: () => this.sealBatch() };
    const recentRecords = { findOrAdd: () => undefined };
    const services = { journal, memory: { pin() {}, unpin() {} }, dirtySet: this.dirtySet, recentRecords };
    const createStore = (id: string) => new QueueStore(id, services as never, { onDurable() {} });
    const stores = { messages: createStore('messages'), lineage: createStore('lineage') };
    for (const [id, { queue, logName, next, bodyBytes, records, attributes }] of this.logs) {
      const log = stores[queue].addLog(logName, id);
      log.isStored = true;
      for (const [sequence, message] of records)
        log.appendToTail(new Entry(createRecord(message).slab, 0, sequence, true));
      for (const [key, value] of attributes) log.applyAttribute(key, value);
      log.applyNextSequence(next);
      log.deliveredWatermark = next;
      log.bodyBytes = log.durableBodyBytes = bodyBytes;
    }
    return stores;
  }

  private addWrite(id: number, change: (log: StoredLog) => void) {
    this.openWrites.push((logs) => logs.has(id) && change(logs.get(id)!));
  }

  private readonly batch = {
    serial: 1,
    open: (id: number, { queue, lane: logName }: { queue: StoredLog['queue']; lane: string }) => {
      this.openWrites.push(
        (logs) =>
          logs.has(id) ||
          logs.set(id, { queue, logName, next: 0, bodyBytes: 0, records: new Map(), attributes: new Map() }),
      );
    },
    append: (id: number, _marks: unknown, entry: Entry) => {
      const message = getMessageNumber(entry);
      this.addWrite(id, (log) => {
        log.records.set(entry.sequence, message);
        log.next = entry.sequence + 1;
        log.bodyBytes += entry.bodyBytes;
      });
    },
    settle: (id: number, _marks: unknown, from: number, count: number, bodyBytes: number) =>
      this.batch.addOperation(Operation.settle, id, from, count, bodyBytes),
    addOperation: (kind: number, id: number, sequence: number, count: number, value: number) => {
      if (kind === Operation.drop) this.openWrites.push((logs) => logs.delete(id));
      if (kind === Operation.setAttribute) this.addWrite(id, (log) => log.attributes.set(sequence, value));
      if (kind === Operation.setNextSequence) this.addWrite(id, (log) => (log.next = sequence));
      if (kind !== Operation.settle) return;
      this.addWrite(id, (log) => (log.bodyBytes -= value));
      this.addWrite(id, ({ records, attributes }) => {
        for (let current = sequence; current < sequence + count; current++)
          for (const map of [records, attributes]) map.delete(current);
      });
    },
  };
}
