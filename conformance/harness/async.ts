import { setTimeout as sleep } from 'node:timers/promises';

export const HOUR_MS = 3_600_000;

/** Only a failing case reaches this timeout, so it can be long enough for a loaded machine. */
const TIMEOUT_MS = 30_000;
const POLL_MS = 40;

export async function withTimeout<Result>(
  description: string,
  promise: Promise<Result>,
  timeoutMs = TIMEOUT_MS,
): Promise<Result> {
  const timeout = Promise.withResolvers<never>();
  using _timer = setTimeout(
    timeout.reject,
    timeoutMs,
    new Error(`timed out after ${timeoutMs} ms waiting for ${description}`),
  );
  return await Promise.race([promise, timeout.promise]);
}

/** Retries `assertions` until they pass; rethrows the last error after `TIMEOUT_MS`. */
export async function retryAssertion<Result>(assertions: () => Result | Promise<Result>): Promise<Result> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (let delayMs = POLL_MS; ; delayMs = Math.min(delayMs * 1.2, 500)) {
    try {
      return await assertions();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(delayMs);
  }
}

/** Single-reader FIFO of received items; `take` waits for the next one. */
export class AsyncQueue<Item> {
  readonly items: Item[] = [];
  private notifyReader = (): void => {};
  private readonly itemName: string;

  constructor(itemName: string) {
    this.itemName = itemName;
  }

  put(item: Item): void {
    this.items.push(item);
    this.notifyReader();
  }

  async take(): Promise<Item> {
    if (this.items.length === 0)
      await withTimeout(`a ${this.itemName}`, new Promise<void>((resolve) => (this.notifyReader = resolve)));
    return this.items.shift() as Item;
  }
}
