import { type Log, NO_ATTRIBUTE } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getTransferId, getTransferKind, type TransferId } from '../../message/annotations.ts';
import type { Message } from '../../message/message.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';

/**
 * The received ids are a sparse bitmap in the attributes of this log. An attribute's key is the session key plus the
 * word's index, negated. Its value is the session tag above a word of 32 bits, one for each index.
 */
const LOG_NAME = 'transfers.in';
const WORD_BITS = 32;
const TAG_FACTOR = 2 ** WORD_BITS;
/** Words are removed as their transfers finish. This bounds the words of ended or blocked sessions. */
export const MAX_WORD_COUNT = 8192;
const EVICTED_WORD_COUNT = MAX_WORD_COUNT / 4;

/** The engine behind an inbox. */
export interface TransferDestination {
  /** Stores `message` without any check of this class. Returns false if it nacks. */
  append(message: Message, tracker: ConfirmTracker): boolean;
  /** Whether storing `message` now would discard it or another message. */
  wouldDiscard(message: Message): boolean;
  shouldPersist(message: Message): boolean;
}

const getAttributeKey = (sessionKey: number, index: number): number =>
  -(sessionKey + Math.floor(index / WORD_BITS)) - 1;
const getBit = ({ index }: TransferId): number => 1 << (index % WORD_BITS);

/**
 * The receiving end of the broker's own transfers. It stores each transfer id once, and nacks a move that would discard
 * a message. An id is written in the same iteration as its message, so every replica has both or neither.
 */
export class TransferInbox {
  private readonly store: QueueStore;
  private readonly destination: TransferDestination;
  /** By session key, the keys of the attributes that this instance created, oldest first. */
  private readonly attributeKeysBySession = new Map<number, number[]>();

  constructor(store: QueueStore, destination: TransferDestination) {
    this.store = store;
    this.destination = destination;
  }

  /** Returns false if it nacks `message`. */
  accept(message: Message, tracker: ConfirmTracker): boolean {
    const { destination } = this;
    const id = getTransferId(message);
    const isDurable = id !== undefined && destination.shouldPersist(message);
    if (!id || (this.getWord(id) & getBit(id)) === 0) {
      if (getTransferKind(message) === 'move' && destination.wouldDiscard(message)) {
        tracker.nack();
        return false;
      }
      if (!destination.append(message, tracker)) return false;
      if (id) this.addId(id, isDurable);
    }
    // A repeat waits too, because the first copy may not be durable yet.
    if (isDurable) tracker.waitFor(this.store.durability);
    return true;
  }

  private getWord({ sessionKey, sessionTag, index }: TransferId): number {
    const value = this.store.logs.get(LOG_NAME)?.attributes?.get(getAttributeKey(sessionKey, index));
    return value !== undefined && Math.floor(value / TAG_FACTOR) === sessionTag ? value % TAG_FACTOR : 0;
  }

  private addId(id: TransferId, isDurable: boolean): void {
    const log = this.store.getOrCreateLog(LOG_NAME);
    const key = getAttributeKey(id.sessionKey, id.index);
    const word = this.getWord(id);
    if (word === 0) this.pruneWords(log, id, key);
    log.setAttribute(key, id.sessionTag * TAG_FACTOR + ((word | getBit(id)) >>> 0), isDurable);
  }

  /** Call before the attribute `newKey` is created for the given id. */
  private pruneWords(log: Log, { sessionKey, minPendingIndex }: TransferId, newKey: number): void {
    if (log.attributes && log.attributes.size >= MAX_WORD_COUNT) {
      for (const key of log.attributes.keys().take(EVICTED_WORD_COUNT).toArray())
        log.setAttribute(key, NO_ATTRIBUTE, log.isStored);
      this.attributeKeysBySession.clear();
    }
    const keys = this.attributeKeysBySession.getOrInsert(sessionKey, []);
    // Keys are negated, so a higher key is an older word.
    const oldestPendingKey = getAttributeKey(sessionKey, minPendingIndex);
    while (keys.length > 0 && keys[0] > oldestPendingKey) log.setAttribute(keys.shift()!, NO_ATTRIBUTE, log.isStored);
    keys.push(newKey);
  }
}
