import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { Heap } from '../../../lib/memory/heap.ts';
import type { Random } from '../../support/random.ts';

/** Simulated time. Nothing in a run depends on anything but its seed. */
export class VirtualClock {
  now = 0;
  readonly random: Random;
  private readonly events = new Heap<{ time: number; run: () => void }>(({ time }) => time);
  private eventCount = 0;

  constructor(random: Random) {
    this.random = random;
  }

  /** Returns a delay that is usually short, and occasionally long enough to reorder events. */
  getRandomDelay() {
    return this.random.fraction() * this.random.pick([1, 1, 1, 1, 5, 5, 40, 400]);
  }

  schedule(delayMs: number, run: () => void) {
    // The small increment keeps events with the same time in order.
    this.events.push({ time: this.now + delayMs + ++this.eventCount * 1e-9, run });
  }

  runFor(durationMs: number) {
    const end = this.now + durationMs;
    while (this.runNextEvent(end));
  }

  /** Runs all promise callbacks after each event. Resolves to whether `isDone` came true within `timeoutMs`. */
  async runUntil(isDone: () => boolean, timeoutMs: number) {
    const end = this.now + timeoutMs;
    do await yieldToEventLoop();
    while (!isDone() && this.runNextEvent(end));
    return isDone();
  }

  /** Returns false, with the time at `end`, if no event is due by then. */
  runNextEvent(end: number) {
    const event = this.events.size > 0 && this.events.peek()!.time <= end ? this.events.pop() : undefined;
    this.now = event?.time ?? end;
    event?.run();
    return event !== undefined;
  }
}

/** Runs tasks in the order given, each after a delay of its own. */
export class OrderedTaskQueue {
  private readonly clock: VirtualClock;
  private readonly tasks: (() => void)[] = [];

  constructor(clock: VirtualClock) {
    this.clock = clock;
  }

  push(task: () => void) {
    this.tasks.push(task);
    this.clock.schedule(this.clock.getRandomDelay(), () => this.tasks.shift()!());
  }
}
