/** Far below the 2^31 ms limit of `setTimeout`, so that an adjustment of the system clock is detected too. */
const MAX_TIMEOUT_MS = 60_000;
const CLOCK_JUMP_THRESHOLD_MS = 1000;

/** Changes when the system clock is adjusted, or the machine is suspended. */
const getClockOffset = (): number => Date.now() - performance.now();

/** A timer for any wall-clock time, without an upper limit. It never fires early. */
export class WallClockTimer {
  private dueTime = Infinity;
  private clockOffset = 0;
  private timer: NodeJS.Timeout | undefined = undefined;
  private readonly onDue: () => void;

  constructor(onDue: () => void) {
    this.onDue = onDue;
  }

  /** A `dueTime` of Infinity cancels the timer. */
  setDueTime(dueTime: number): void {
    clearTimeout(this.timer);
    this.dueTime = dueTime;
    if (dueTime === Infinity) return;
    this.clockOffset = getClockOffset();
    this.timer = setTimeout(() => this.handleTimeout(), Math.max(0, Math.min(dueTime - Date.now(), MAX_TIMEOUT_MS)));
  }

  /** Reschedules only if `dueTime` is earlier, or the wall clock has jumped ahead of the timer. */
  advanceTo(dueTime: number): void {
    if (dueTime < this.dueTime || (dueTime < Infinity && getClockOffset() > this.clockOffset + CLOCK_JUMP_THRESHOLD_MS))
      this.setDueTime(Math.min(dueTime, this.dueTime));
  }

  private handleTimeout(): void {
    if (Date.now() < this.dueTime) return this.setDueTime(this.dueTime);
    this.dueTime = Infinity;
    this.onDue();
  }
}
