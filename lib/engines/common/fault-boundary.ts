import type { QueueStore } from '../../storage/log/queue-store.ts';

// An exception in a queue's engine stops that queue only. `SupervisedEngine` catches what the engine's methods throw.
// Code that an engine runs from anywhere else (a timer, a microtask, a promise, a settlement) uses these functions.

/** Stops the engine that runs on `store`. Throws `error` if no engine has run on it. */
export function reportFault(store: QueueStore, error: unknown): void {
  if (!store.faultHandler) throw error;
  store.faultHandler.fail(error);
}

/** Wraps `callback` so that an exception goes to `reportFault` instead of the caller. */
export function guardCallback<Args extends unknown[]>(
  store: QueueStore,
  callback: (...args: Args) => void,
): (...args: Args) => void {
  return (...args) => {
    try {
      callback(...args);
    } catch (error) {
      reportFault(store, error);
    }
  };
}
