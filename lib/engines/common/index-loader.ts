import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { scanLog } from '../../storage/log/scan.ts';
import type { Message } from '../../message/message.ts';
import { ConfirmTracker, type PublishTarget } from '../../broker/confirm-tracker.ts';
import { reportFault } from './fault-boundary.ts';

type BufferedPublish = { message: Message; tracker: ConfirmTracker; tag: number };

/** Reads a whole log to build an engine's in-memory index, and buffers the engine's publishes meanwhile. */
export class IndexLoader {
  private buffered: BufferedPublish[] | undefined = undefined;
  /** Absent if the log was empty. */
  readonly finished: Promise<void> | undefined = undefined;
  private stopped = false;

  /** The buffered publishes are replayed to `target` in order. */
  constructor(log: Log, target: PublishTarget, visit: (entry: Entry) => void) {
    if (log.count === 0) return;
    this.buffered = [];
    this.finished = scanLog(log, 0, (entry) => !this.stopped && (visit(entry), true))
      .catch((error: unknown) => reportFault(log.queue, error))
      .then(() => this.replayBuffered(target));
  }

  bufferIfLoading(message: Message, tracker: ConfirmTracker): boolean {
    if (!this.buffered) return false;
    message.slab.retain();
    tracker.addPending();
    tracker.applyBackpressure(this.finished!);
    this.buffered.push({ message, tracker, tag: tracker.tag });
    return true;
  }

  stop(): void {
    this.stopped = true;
  }

  private replayBuffered(target: PublishTarget): void {
    const buffered = this.buffered!;
    this.buffered = undefined;
    for (const { message, tracker, tag } of buffered) {
      const deferredTracker = new ConfirmTracker(tracker.requiresConfirm);
      target.publish(message, deferredTracker);
      message.slab.release();
      deferredTracker.close(() => {
        // An engine that has stopped nacks everything, which is no decision of the queue: its next leader may accept.
        if (deferredTracker.isInDoubt || (deferredTracker.nackedTags && this.stopped)) tracker.markInDoubt(tag);
        else if (deferredTracker.nackedTags) tracker.nack(tag);
        tracker.completePending();
      });
    }
  }
}
