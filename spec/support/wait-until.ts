import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `condition` returns a truthy value, and returns it. Exceptions are retried until `timeoutMs`. */
export async function waitUntil<T>(condition: () => T | Promise<T>, timeoutMs = 20_000) {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 2; ; pauseMs = Math.min(pauseMs * 2, 50)) {
    let cause: unknown;
    try {
      const value = await condition();
      if (value) return value as Exclude<NonNullable<T>, false>;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      throw cause ?? new Error(`still false after ${timeoutMs} ms: ${condition.toString()}`);
    }
    await sleep(pauseMs);
  }
}

/** The error that `promise` rejects with. */
export function expectRejection(promise: Promise<unknown>): Promise<Error & { code?: number | string }> {
  return promise.then(
    () => Promise.reject(new Error('expected the promise to reject, but it resolved')),
    (error) => error,
  );
}
