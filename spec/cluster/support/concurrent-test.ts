import { test } from 'uvu';

/** Returns a `test` that runs `concurrency` tests at a time, for tests that mostly wait for cluster timeouts. */
export function createConcurrentTest(concurrency: number) {
  const unstarted: (() => Promise<unknown>)[] = [];
  let workers: Promise<void>[] | undefined;

  async function runWorker() {
    while (unstarted.length > 0) await unstarted.shift()!();
  }

  function declareTest(name: string, handler: () => Promise<unknown>) {
    const outcome = new Promise((resolve, reject) => unstarted.push(() => handler().then(resolve, reject)));
    // A failure is reported when uvu reaches its test.
    outcome.catch(() => {});
    test(name, async () => {
      workers ??= Array.from({ length: concurrency }, runWorker);
      await outcome;
    });
  }
  return Object.assign(declareTest, { run: () => test.run() });
}
