const WINDOW_BYTES = 1 << 20;
/** The fixed cost of a batch, so that a window does not contain thousands of small queues. */
const BATCH_COST_BYTES = 4 << 10;

export interface ThrottledSender {
  wake(): void;
  /** Requests an acknowledgement once the follower's node has flushed everything sent so far. */
  endWindow(): void;
}

/**
 * Sends backlogs to a node in windows, each once the previous one is flushed, round-robin among its queues. Catch-up
 * thus adapts to the load of both nodes, and leaves them time for their clients.
 */
export class CatchUpThrottle {
  private readonly windowBytes: number;
  private readonly senders = new Set<ThrottledSender>();
  private activeSender: ThrottledSender | undefined = undefined;
  private usedBytes = 0;
  private isAwaitingFlush = false;

  constructor(windowBytes = WINDOW_BYTES) {
    this.windowBytes = windowBytes;
  }

  /** After returning false, wakes `sender` when it becomes active. It stays queued until `removeSender`. */
  hasCapacity(sender: ThrottledSender): boolean {
    this.senders.add(sender);
    if ((this.activeSender ??= sender) !== sender) return false;
    if (this.usedBytes < this.windowBytes) return true;
    if (!this.isAwaitingFlush) sender.endWindow();
    this.isAwaitingFlush = true;
    return false;
  }

  consume(batchBytes: number): void {
    this.usedBytes += batchBytes + BATCH_COST_BYTES;
  }

  /** Call with the response to the `endWindow` of `sender`. */
  acknowledgeWindow(sender: ThrottledSender): void {
    if (sender !== this.activeSender || !this.isAwaitingFlush) return;
    this.usedBytes = 0;
    this.removeSender(sender);
    sender.wake();
  }

  removeSender(sender: ThrottledSender): void {
    this.senders.delete(sender);
    if (sender !== this.activeSender) return;
    this.isAwaitingFlush = false;
    [this.activeSender] = this.senders;
    this.activeSender?.wake();
  }
}
