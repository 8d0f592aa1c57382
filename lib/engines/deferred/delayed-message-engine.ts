import { createIntegerField } from '../../message/field-values.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { RecordArena, setRecordTime } from '../../storage/record.ts';
import { hasAnnotations } from '../../message/annotations.ts';
import type { Message } from '../../message/message.ts';
import { createEmptyStats, type OperationHandlers, type QueueStats } from '../../broker/queue-engine.ts';
import { clearRedelivered } from '../common/message-admin.ts';
import { waitUntilStored } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { type TransferDestination, TransferInbox } from '../transfers/transfer-inbox.ts';
import { getDelayMs } from '../../broker/routing/delay-header.ts';
import { DeferredQueueEngine } from './deferred-queue-engine.ts';
import { TimingWheel } from './timing-wheel.ts';

/** In their own arena the copies are contiguous, so the journal writes them as one buffer. */
const delayedCopyArena = new RecordArena();

/** The messages that wait in an `x-delayed-message` exchange. A record's time is when it is due. */
export class DelayedMessageEngine extends DeferredQueueEngine implements TransferDestination {
  private readonly wheel: TimingWheel;
  private readonly inbox: TransferInbox;
  private published = 0;

  protected readonly handlers: OperationHandlers = {
    browse: (request) => this.wheel.browse(request).then(clearRedelivered),
    cancelDelayed: async ({ id }) => {
      const found = await this.wheel.cancel(id);
      await waitUntilStored(this.queue, this.store);
      return found;
    },
    purge: async () => {
      const purged = this.wheel.purge();
      await waitUntilStored(this.queue, this.store);
      return purged;
    },
  };

  constructor(queue: Queue, store: QueueStore) {
    super(queue, store);
    const { vhost } = queue;
    // As with RabbitMQ's plugin, consumers see the delay negated, and no exchange delays the message again.
    this.wheel = new TimingWheel(vhost.broker.store, store, 'release', (dueMessage, attempt) =>
      this.routeReleasedMessage(
        dueMessage,
        vhost.exchanges.get(queue.publicName),
        { 'x-delay': createIntegerField(-getDelayMs(dueMessage)) },
        attempt,
      ),
    );
    this.inbox = new TransferInbox(store, this);
  }

  getStats(): QueueStats {
    const { wheel, published } = this;
    return { ...createEmptyStats(), ready: wheel.sum('ready'), readyBytes: wheel.sum('readyBytes'), published };
  }

  reconfigure(): void {
    this.wheel.start();
  }

  override stop(): void {
    super.stop();
    this.wheel.stop();
  }

  append(message: Message, tracker: ConfirmTracker): boolean {
    const copy = delayedCopyArena.copy(message);
    setRecordTime(copy, Date.now() + getDelayMs(message));
    this.published++;
    this.wheel.add(copy, this.shouldPersist(), tracker);
    copy.slab.release();
    return true;
  }

  wouldDiscard(): boolean {
    return false;
  }

  shouldPersist(): boolean {
    return this.store.persistsAllMessages || this.queue.isDurable;
  }

  protected accept(message: Message, tracker: ConfirmTracker): void {
    if (hasAnnotations(message)) this.inbox.accept(message, tracker);
    else this.append(message, tracker);
  }
}
