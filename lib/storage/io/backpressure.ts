/** A condition that blocks writers, and the callbacks that wait for it to end. */
export class Backpressure {
  private waiters = new Set<() => void>();
  private readonly isActive: () => boolean;
  private readonly invokeCallback: (callback: () => void) => void;

  constructor(isActive: () => boolean, invokeCallback: (callback: () => void) => void) {
    this.isActive = isActive;
    this.invokeCallback = invokeCallback;
  }

  get isCongested(): boolean {
    return this.isActive();
  }

  /** Call only while congested. */
  onUncongested(resume: () => void): void {
    this.waiters.add(resume);
  }

  async waitUntilUncongested(): Promise<void> {
    while (this.isActive()) await new Promise<void>((resolve) => this.onUncongested(resolve));
  }

  /** Resumes the waiters if the condition has ended. */
  notifyWaiters(): void {
    if (this.waiters.size === 0 || this.isActive()) return;
    const { waiters } = this;
    this.waiters = new Set();
    for (const resume of waiters) this.invokeCallback(resume);
  }
}
