import type { Message } from '../../message/message.ts';
import type { RecordArena, RecordRef } from '../../storage/record.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import { selectMessages, packCommit, type IndexRanges } from './commit-record.ts';

/** Every node handles a part in one event-loop iteration, so these limits keep it far below the heartbeat timeout. */
export const MAX_PART_BYTES = 4 << 20;
const MAX_PART_MESSAGE_COUNT = 10_000;

/** Consecutive messages of a transaction, each once, and the indexes of those that each queue gets. */
export class TransactionPart {
  readonly messages: Message[] = [];
  readonly queueBatches = new Map<ClusterQueue, IndexRanges>();
  bytes = 0;

  /** A part always accepts its first message, and its last one again for another queue. */
  hasCapacityFor(message: Message): boolean {
    const { messages } = this;
    if (messages.length === 0 || messages.at(-1) === message) return true;
    return messages.length < MAX_PART_MESSAGE_COUNT && this.bytes + message.length <= MAX_PART_BYTES;
  }

  add(queue: ClusterQueue, message: Message): void {
    const { messages, queueBatches } = this;
    if (messages.at(-1) !== message) {
      message.slab.retain();
      messages.push(message);
      this.bytes += message.length;
    }
    const ranges = queueBatches.get(queue);
    if (!ranges) queueBatches.set(queue, [messages.length - 1, messages.length]);
    else if (ranges[ranges.length - 1] === messages.length - 1) ranges[ranges.length - 1]++;
    else ranges.push(messages.length - 1, messages.length);
  }

  getQueueMessages(queue: ClusterQueue): Message[] {
    return selectMessages(this.queueBatches.get(queue) ?? [], this.messages);
  }

  /** The caller releases the record. */
  pack(arena: RecordArena): RecordRef {
    const { messages, queueBatches } = this;
    return packCommit(arena, { messages, queueBatches: Array.from(queueBatches, ([{ id }, ranges]) => [id, ranges]) });
  }

  release(): void {
    for (const { slab } of this.messages) slab.release();
  }
}
