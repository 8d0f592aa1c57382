import { getBodyStart, type Message, getMessageEnd } from '../../message/message.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { RECORD_HEADER_BYTES, type RecordArena, type RecordRef } from '../../storage/record.ts';
import { scanLog } from '../../storage/log/scan.ts';
import { MAX_RECORD_BYTES, parseRecords } from '../transport/frames.ts';

/** Indexes into a transaction's messages, as flat pairs of start and exclusive end. */
export type IndexRanges = number[];

/** A transaction's messages without duplicates, and by queue id the indexes of those routed to each queue. */
export type CommitContents = { messages: Message[]; queueBatches: [queue: string, runs: IndexRanges][] };

/**
 * A transaction that is too large for one record is stored as parts, which are records of `CommitContents` in a log of
 * their own. Its record in the commit log lists their sequence numbers, in order. Parts that no record lists are void.
 */
type PartList = { partSequences: number[] };

export const PART_LOG_NAME = 'commit-parts';

export function selectMessages(ranges: IndexRanges, messages: Message[]): Message[] {
  const selected: Message[] = [];
  for (let index = 0; index < ranges.length; index += 2) {
    for (let messageIndex = ranges[index]; messageIndex < ranges[index + 1]; messageIndex++)
      selected.push(messages[messageIndex]);
  }
  return selected;
}

/**
 * Packs `queueBatches` as JSON into the head and concatenates `messages` into the body. The caller releases the record.
 */
export const packCommit = (arena: RecordArena, { messages, queueBatches }: CommitContents): RecordRef =>
  packRecord(arena, queueBatches, messages);

/** The caller releases the record. */
export const packPartList = (arena: RecordArena, partList: PartList): RecordRef => packRecord(arena, partList, []);

function packRecord(
  arena: RecordArena,
  description: CommitContents['queueBatches'] | PartList,
  messages: Message[],
): RecordRef {
  const head = Buffer.from(JSON.stringify(description));
  const bodyBytes = messages.reduce((sum, { length }) => sum + length, 0);
  if (head.length + bodyBytes > MAX_RECORD_BYTES) {
    throw new AmqpError(
      'PRECONDITION_FAILED',
      `transaction record of ${head.length + bodyBytes} bytes exceeds the limit of ${MAX_RECORD_BYTES} bytes; commit more often`,
    );
  }
  const record = arena.allocate(head.length, bodyBytes, Date.now());
  record.slab.bytes.set(head, record.offset + RECORD_HEADER_BYTES);
  let writeOffset = getBodyStart(record);
  for (const { slab, offset, length } of messages) {
    record.slab.copyFrom(slab, offset, length, writeOffset);
    writeOffset += length;
  }
  return record;
}

/** The messages are copies, since storing one writes its checksum into it. The caller releases them. */
export function unpackCommit(arena: RecordArena, record: RecordRef): CommitContents & PartList {
  const { slab, offset } = record;
  const head = slab.bytes.toString('utf8', offset + RECORD_HEADER_BYTES, getBodyStart(record));
  const messages = parseRecords(slab, getBodyStart(record), getMessageEnd(record)).map((message) =>
    arena.copy(message),
  );
  const description = JSON.parse(head) as CommitContents['queueBatches'] | PartList;
  return Array.isArray(description)
    ? { messages, queueBatches: description, partSequences: [] }
    : { messages, queueBatches: [], ...description };
}

/** Resolves to undefined if the part has been applied and removed. The caller releases the messages. */
export async function readPart(
  arena: RecordArena,
  store: QueueStore,
  sequence: number,
): Promise<CommitContents | undefined> {
  let contents: CommitContents | undefined;
  await scanLog(store.getOrCreateLog(PART_LOG_NAME), sequence, (entry) => {
    if (entry.sequence === sequence) contents = unpackCommit(arena, entry);
    return false;
  });
  return contents;
}
