export interface Waiter {
  wake(): void;
}

/**
 * A FIFO of consumers that wait for a shared resource. One that exhausts it is enqueued again, which gives round-robin.
 */
export class WaitQueue {
  private waiters: Set<Waiter> | undefined = undefined;

  get isEmpty(): boolean {
    return !this.waiters?.size;
  }

  enqueue(waiter: Waiter): void {
    (this.waiters ??= new Set()).add(waiter);
  }

  remove(waiter: Waiter): void {
    this.waiters?.delete(waiter);
  }

  wakeWhile(hasCapacity: () => boolean): void {
    for (const waiter of this.waiters ?? []) {
      if (!hasCapacity()) return;
      this.remove(waiter);
      waiter.wake();
    }
  }
}
