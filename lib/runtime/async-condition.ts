/** An asynchronous condition variable. It allocates no promise while there is no waiter. */
export class AsyncCondition {
  private pending: PromiseWithResolvers<void> | undefined = undefined;

  /** Resolves at the next `notifyAll`. */
  wait(): Promise<void> {
    return (this.pending ??= Promise.withResolvers()).promise;
  }

  notifyAll(): void {
    this.pending?.resolve();
    this.pending = undefined;
  }

  /** Resolves to whether `condition`, which is checked at each `notifyAll`, became true within `timeoutMs`. */
  async waitUntil(condition: () => boolean, timeoutMs: number): Promise<boolean> {
    const deadline = performance.now() + timeoutMs;
    while (!condition() && performance.now() < deadline) await withTimeout(deadline - performance.now(), this.wait());
    return condition();
  }
}

/** Waits for `operation` for at most `timeoutMs`. Resolves to undefined on timeout. */
export function withTimeout(timeoutMs: number, operation: Promise<unknown>): Promise<unknown> {
  let timer: NodeJS.Timeout;
  const timeout = new Promise((resolve) => (timer = setTimeout(resolve, timeoutMs).unref()));
  return Promise.race([operation, timeout]).finally(() => clearTimeout(timer));
}
