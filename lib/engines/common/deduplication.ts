import { hash } from 'node:crypto';
import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Field } from '../../message/field-table.ts';
import { canonicalizeField, getStringValue } from '../../message/field-values.ts';
import { decodeLossless, encodeLossless } from '../../message/lossless-text.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { RECORD_HEADER_BYTES, getRecordTime } from '../../storage/record.ts';
import { getTransferKind } from '../../message/annotations.ts';
import { getHeader, type Message } from '../../message/message.ts';
import type { ConfirmTracker, PublishTarget } from '../../broker/confirm-tracker.ts';
import { getDeaths } from './death-history.ts';
import type { Queue } from '../../broker/queue.ts';
import { IndexLoader } from './index-loader.ts';

const LOG_NAME = 'seen';
const DEFAULT_CACHE_SIZE = 100_000;
/** A longer id is stored as its digest, which also exceeds this length, so the two forms never collide. */
const MAX_UNHASHED_ID_LENGTH = 40;
const NON_ASCII = /[\u0080-\uffff]/;
/** The byte 0xFF, which no key of format 1 contains. It precedes the key of an id that is not ASCII. */
const BYTE_EXACT_PREFIX = '\udcff';

export interface DeduplicatedEngine extends PublishTarget {
  /** Enqueues `message` without checking for duplicates. Returns false if it nacks. */
  accept(message: Message, tracker: ConfirmTracker): boolean;
  shouldPersist(message: Message): boolean;
}

const shortenId = (id: string): string =>
  id.length > MAX_UNHASHED_ID_LENGTH ? hash('sha256', encodeLossless(id), 'base64') : id;

/**
 * Returns the key to store for an id, and the key that earlier versions stored for it if that differs. They read a byte
 * array as Latin-1 and replaced invalid UTF-8 in a string, so their non-ASCII keys can each stand for several ids.
 */
function getKeys(field: Field): { key: string; legacyKey?: string } {
  const id = getStringValue(field) ?? canonicalizeField(field);
  if (!NON_ASCII.test(id)) return { key: shortenId(id) };
  const legacyId = field.type === 'x' ? field.value : id;
  return {
    key: BYTE_EXACT_PREFIX + shortenId(id),
    legacyKey: legacyId.isWellFormed() ? shortenId(legacyId) : undefined,
  };
}

const readStoredId = ({ slab, offset, length }: Entry): string =>
  decodeLossless(slab.bytes, offset + RECORD_HEADER_BYTES, offset + length);

/** Confirms and drops a message whose id the queue has recently accepted. Each id is a record in a dedicated log. */
export class Deduplication {
  private readonly queue: Queue;
  private readonly engine: DeduplicatedEngine;
  private readonly log: Log;
  private readonly timesById = new Map<string, number>();
  private readonly idsBySequence = new SequenceMap<string>();
  private readonly indexLoader: IndexLoader;

  private constructor(queue: Queue, store: QueueStore, engine: DeduplicatedEngine) {
    this.queue = queue;
    this.engine = engine;
    this.log = store.getOrCreateLog(LOG_NAME);
    this.indexLoader = new IndexLoader(this.log, engine, (entry) => this.indexId(readStoredId(entry), entry));
  }

  /** Returns the instance that the queue's settings require, if any. Disabling deduplication deletes the ids. */
  static reconcile(
    current: Deduplication | undefined,
    queue: Queue,
    store: QueueStore,
    engine: DeduplicatedEngine,
  ): Deduplication | undefined {
    if (queue.settings['message-deduplication']) return current ?? new Deduplication(queue, store, engine);
    current?.stop();
    store.dropLog(LOG_NAME);
    return undefined;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { engine, log } = this;
    const kind = getTransferKind(message);
    // A move or a dead letter has passed its publisher's check already, and dropping it would lose the only copy.
    if (kind === 'move' || kind === 'dead-letter') return void engine.accept(message, tracker);
    if (this.indexLoader.bufferIfLoading(message, tracker)) return;
    const field = getHeader(message, 'x-deduplication-header');
    if (!field || field.type === 'V' || this.wasDeadLetteredHere(message)) return void engine.accept(message, tracker);
    const { key, legacyKey } = getKeys(field);
    const now = Date.now();
    this.evictIds(now);
    // An id is only as durable as its message, or a resend after a restart would be dropped wrongly.
    const durable = engine.shouldPersist(message);
    if (!this.timesById.has(key) && !(legacyKey !== undefined && this.timesById.has(legacyKey))) {
      if (!engine.accept(message, tracker)) return;
      const keyBytes = encodeLossless(key);
      const record = this.queue.vhost.broker.store.arena.allocate(keyBytes.length, 0, now);
      record.slab.bytes.set(keyBytes, record.offset + RECORD_HEADER_BYTES);
      this.indexId(key, log.append(record, durable));
      record.slab.release();
    }
    // A duplicate waits too, since the first may not be durable yet.
    if (durable) tracker.waitFor(log.queue.durability);
  }

  stop(): void {
    this.indexLoader.stop();
  }

  /** A dead letter that a client republishes for a retry is not a duplicate. */
  private wasDeadLetteredHere(message: Message): boolean {
    return getDeaths(message).some((death) => getStringValue(death.queue) === this.queue.publicName);
  }

  private indexId(id: string, entry: Entry): void {
    this.timesById.set(id, getRecordTime(entry));
    this.idsBySequence.push(entry.sequence, id);
  }

  private evictIds(now: number): void {
    const { idsBySequence: ids, timesById } = this;
    const { 'cache-size': size = DEFAULT_CACHE_SIZE, 'cache-ttl': ttl = Infinity } = this.queue.settings;
    const from = ids.firstKey;
    let to = from;
    while (ids.size > size || (ids.size > 0 && (timesById.get(ids.get(ids.firstKey)!) ?? 0) + ttl <= now)) {
      to = ids.firstKey + 1;
      timesById.delete(ids.remove(ids.firstKey)!);
    }
    if (to > from) this.log.settleRange(from, to, 0);
  }
}
