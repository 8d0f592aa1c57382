import { randomInt } from 'node:crypto';
import { SequenceMap } from '../../memory/sequence-map.ts';
import type { Entry } from '../../storage/log/entry.ts';
import { type Log, NO_ATTRIBUTE } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { scanLog } from '../../storage/log/scan.ts';
import { yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import type { TransferId } from '../../message/annotations.ts';

// A transfer that is not atomic leaves a mark on its source record: a negative attribute that holds its cause and its
// id. The mark is durable before the first attempt, so the queue's next leader repeats the transfer under the same id
// instead of delivering the record.

/**
 * `local` is a copy within the same queue, or a deletion. Its mark is written together with the copy, and means that
 * only the removal remains. The order is part of the stored format.
 */
const CAUSES = ['local', 'release', 'move', 'rejected', 'expired', 'maxlen', 'delivery_limit'] as const;
export type TransferCause = (typeof CAUSES)[number];

const CAUSE_LIMIT = 8;
const INDEX_LIMIT = 2 ** 32;
const TAG_LIMIT = 2 ** 17;
/** A mark has too few bits for the session key. The attributes of this log map each negated session tag to its key. */
const SESSION_LOG_NAME = 'transfers.out';

type Mark = { cause: TransferCause; sessionTag: number; index: number };

function decodeMark(value: number): Mark {
  const packedId = Math.floor((-value - 1) / CAUSE_LIMIT);
  return {
    cause: CAUSES[(-value - 1) % CAUSE_LIMIT],
    sessionTag: Math.floor(packedId / INDEX_LIMIT),
    index: packedId % INDEX_LIMIT,
  };
}

export function writeMark(log: Log, entry: Entry, cause: TransferCause, id?: TransferId): void {
  const packedId = id ? id.sessionTag * INDEX_LIMIT + id.index : 0;
  log.setAttribute(entry.sequence, -(packedId * CAUSE_LIMIT + CAUSES.indexOf(cause)) - 1, entry.durable);
}

export const isMarked = (log: Log, sequence: number): boolean => (log.attributes?.get(sequence) ?? 0) < 0;

export const readMarkCause = (log: Log, sequence: number): TransferCause =>
  decodeMark(log.attributes!.get(sequence)!).cause;

/** Returns undefined if the record has no mark, or a mark without an id. */
export function readMarkId(log: Log, sequence: number): TransferId | undefined {
  if (!isMarked(log, sequence)) return undefined;
  const { sessionTag, index } = decodeMark(log.attributes!.get(sequence)!);
  const sessionKey = log.queue.logs.get(SESSION_LOG_NAME)?.attributes?.get(-sessionTag);
  // The session's owner may still be sending, so the destinations must keep all of its ids.
  return sessionKey === undefined ? undefined : { sessionKey, sessionTag, index, minPendingIndex: 0 };
}

/** In ascending order. */
export function findMarkedSequences(log: Log): number[] {
  const sequences: number[] = [];
  for (const [key, value] of log.attributes ?? []) if (key >= 0 && value < 0) sequences.push(key);
  return sequences.sort((a, b) => a - b);
}

/** Reads the marked records of `log` in order, and none of the backlog between them. */
export async function scanMarked(
  log: Log,
  isStopped: () => boolean,
  visit: (entry: Entry, cause: TransferCause) => void,
): Promise<void> {
  let nextSequence = 0;
  for (const sequence of findMarkedSequences(log)) {
    if (sequence < nextSequence) continue;
    await scanLog(log, sequence, (entry) => {
      if (isStopped() || !isMarked(log, entry.sequence)) return false;
      nextSequence = entry.sequence + 1;
      visit(entry, readMarkCause(log, entry.sequence));
      return true;
    });
    await yieldIfSliceExpired();
  }
}

type TransferSession = { key: number; tag: number; nextIndex: number; isDurable: boolean; pending: SequenceMap<true> };

/** Issues the transfer ids of one engine. A queue store must not have two at a time. */
export class TransferIdAllocator {
  private readonly store: QueueStore;
  private session: TransferSession | undefined = undefined;
  /** The ids whose marks have been removed, perhaps not durably. */
  private finishedIds: TransferId[] = [];

  constructor(store: QueueStore) {
    this.store = store;
  }

  /** `isDurable` is whether the mark that will hold the id is. */
  allocate(isDurable: boolean): TransferId {
    if (!this.session || this.session.nextIndex === INDEX_LIMIT) this.session = this.createSession();
    const { session } = this;
    if (session.nextIndex === 0 || (isDurable && !session.isDurable)) {
      this.store.getOrCreateLog(SESSION_LOG_NAME).setAttribute(-session.tag, session.key, isDurable);
      session.isDurable = isDurable;
    }
    const index = session.nextIndex++;
    session.pending.push(index, true);
    return { sessionKey: session.key, sessionTag: session.tag, index, minPendingIndex: session.pending.firstKey };
  }

  /** Call once the mark that holds `id` is gone. */
  release(id: TransferId): void {
    if (id.sessionKey === this.session?.key) this.finishedIds.push(id);
  }

  /** Calls `callback` once all marks so far are durable, and never if the queue's leadership ends first. */
  onDurable(callback: () => void): void {
    const { finishedIds, session } = this;
    this.finishedIds = [];
    this.store.durability.onDurable((isDurable) => {
      if (!isDurable) return;
      for (const { sessionKey, index } of finishedIds) if (sessionKey === session?.key) session.pending.remove(index);
      callback();
    });
  }

  /** Also removes the earlier sessions that no mark refers to. */
  private createSession(): TransferSession {
    const log = this.store.getOrCreateLog(SESSION_LOG_NAME);
    const usedTags = new Set<number>();
    for (const { attributes } of this.store.logs.values()) {
      for (const [key, value] of attributes ?? [])
        if (key >= 0 && value < 0) usedTags.add(decodeMark(value).sessionTag);
    }
    for (const key of log.attributes?.keys() ?? [])
      if (!usedTags.has(-key)) log.setAttribute(key, NO_ATTRIBUTE, log.isStored);
    let tag: number;
    do tag = randomInt(1, TAG_LIMIT);
    while (usedTags.has(tag));
    const key = randomInt(2 ** 26) * 2 ** 26 + randomInt(2 ** 26);
    return { key, tag, nextIndex: 0, isDurable: false, pending: new SequenceMap() };
  }
}
