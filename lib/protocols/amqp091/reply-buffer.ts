import type { Message } from '../../message/message.ts';
import type { Quota } from '../../runtime/quota.ts';
import { Slab } from '../../memory/slab.ts';
import { readRecord, SHARED_RECORD_BYTES } from '../../storage/record.ts';
import type { ConfirmSequencer } from './confirm-sequencer.ts';

/** The same as for replies that wait in a connection's output. One reply may always be as large as a message. */
const MAX_BUFFERED_BYTES = 16 << 20;
/** A rejected reply is lost, so this much is buffered whatever other clients hold of the output quota. */
const GUARANTEED_BYTES = 1 << 20;

type BufferedReply = { message: Message; lastPublishTag: number };

/**
 * Buffers direct replies until the publishes that their channel made before them are confirmed. Some clients start to
 * listen for a reply only at the confirm of its request.
 */
export class ReplyBuffer {
  private replies: BufferedReply[] = [];
  private bufferedBytes = 0;
  private readonly quota: Quota;
  private readonly deliver: (message: Message) => void;

  constructor(quota: Quota, deliver: (message: Message) => void) {
    this.quota = quota;
    this.deliver = deliver;
  }

  /** Delivers or buffers `message`. Returns false if the buffer is full. */
  add(message: Message, confirms: ConfirmSequencer | undefined): boolean {
    if (!confirms || confirms.unconfirmedCount === 0) {
      this.deliver(message);
      return true;
    }
    const { bufferedBytes, quota } = this;
    if (bufferedBytes > (quota.allows(bufferedBytes, 0) ? MAX_BUFFERED_BYTES : GUARANTEED_BYTES)) return false;
    const retained = retainUnshared(message);
    this.addBytes(retained.slab.bytes.length);
    this.replies.push({ message: retained, lastPublishTag: confirms.lastTag });
    confirms.listener = this;
    return true;
  }

  onConfirm(confirmedTag: number): void {
    const firstUnconfirmedIndex = this.replies.findIndex(({ lastPublishTag }) => lastPublishTag > confirmedTag);
    for (const { message } of this.replies.splice(0, firstUnconfirmedIndex < 0 ? Infinity : firstUnconfirmedIndex)) {
      this.deliver(message);
      this.addBytes(-message.slab.bytes.length);
      message.slab.release();
    }
  }

  private addBytes(bytes: number): void {
    this.bufferedBytes += bytes;
    this.quota.used += bytes;
  }
}

/** A small message is copied, so that it does not keep a shared slab in memory. */
function retainUnshared(message: Message): Message {
  if (message.length > SHARED_RECORD_BYTES) {
    message.slab.retain();
    return message;
  }
  const slab = Slab.acquire(message.length);
  slab.copyFrom(message.slab, message.offset, message.length, 0);
  return readRecord(slab, 0);
}
