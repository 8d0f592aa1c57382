/**
 * Can delay this node's flush notifications. While it does, no queue with an in-sync replica here confirms
 * anything new, so the broker removes no message that it has transferred to such a queue.
 */
export class FlushGate {
  private readonly deferredCallbacks: (() => void)[] = [];
  private suspendCount = 0;

  /** Calls `callback` now, or in order once every suspension has ended. */
  run(callback: () => void): void {
    if (this.suspendCount === 0) callback();
    else this.deferredCallbacks.push(callback);
  }

  /** Returns a function that ends the suspension, and returns false if `timeoutMs` or an earlier call already has. */
  suspend(timeoutMs: number): () => boolean {
    let isSuspended = true;
    const release = (): boolean => {
      if (!isSuspended) return false;
      isSuspended = false;
      clearTimeout(timer);
      if (--this.suspendCount === 0) for (const callback of this.deferredCallbacks.splice(0)) callback();
      return true;
    };
    const timer = setTimeout(release, timeoutMs).unref();
    this.suspendCount++;
    return release;
  }
}
