import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';

/** More than the module loader and libuv's thread pool open at the same time. */
const MIN_FREE_DESCRIPTORS = 16;

/** Throws EMFILE or ENFILE unless MIN_FREE_DESCRIPTORS can be opened. */
function requireFreeDescriptors(): void {
  using descriptors = new DisposableStack();
  for (let count = 0; count < MIN_FREE_DESCRIPTORS; count++) descriptors.adopt(openSync(devNull, 'r'), closeSync);
}

/**
 * Returns a function that runs `load` on first use and caches its result. After a failure the next call runs it again.
 * Node caches a failed `import()` permanently, so `load` does not run while descriptors are exhausted.
 */
export function loadLazily<Value>(load: () => Promise<Value>): () => Promise<Value> {
  let result: Promise<Value> | undefined;
  async function runLoad(): Promise<Value> {
    requireFreeDescriptors();
    return load();
  }
  return () =>
    (result ??= runLoad().catch((error: unknown) => {
      result = undefined;
      throw error;
    }));
}
