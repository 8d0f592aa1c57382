const TICK_MS = 100;
/** A longer gap between ticks is a stall of this process, which must not count toward timeouts of other nodes. */
const MAX_TICK_MS = 250;
/** A stall of this length may have exceeded the heartbeat timeout of the peers. */
const LONG_STALL_MS = 1500;
/** Enough for the links that the peers closed to be dialled again. */
const STALL_RECOVERY_MS = 800;

/** A monotonic clock that excludes the stalls of this process. */
export class Clock {
  now = 0;
  private readonly periodicTasks = new Set<() => void>();
  private nextTickTasks = new Set<() => void>();
  private tickedAt = performance.now();
  private stallRecoveryEnd = 0;
  private readonly timer = setInterval(() => this.tick(), TICK_MS);

  /** Also true before the first tick after the stall, since the event loop may read sockets first. */
  get hasRecentlyStalled(): boolean {
    return this.now < this.stallRecoveryEnd || performance.now() - this.tickedAt >= LONG_STALL_MS;
  }

  /** Runs `task` at the next tick. */
  scheduleNextTick(task: () => void): void {
    this.nextTickTasks.add(task);
  }

  scheduleInterval(intervalMs: number, task: () => void): void {
    let ranAt = this.now;
    this.periodicTasks.add(() => {
      if (this.now - ranAt < intervalMs - TICK_MS / 2) return;
      ranAt = this.now;
      task();
    });
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    const { nextTickTasks, tickedAt } = this;
    this.tickedAt = performance.now();
    this.now += Math.min(this.tickedAt - tickedAt, MAX_TICK_MS);
    if (this.tickedAt - tickedAt >= LONG_STALL_MS) this.stallRecoveryEnd = this.now + STALL_RECOVERY_MS;
    this.nextTickTasks = new Set();
    for (const task of [...this.periodicTasks, ...nextTickTasks]) task();
  }
}
