import type { Durability } from '../storage/log/queue-store.ts';

/** Resolves to whether all writes so far have become durable. */
export const waitUntilDurable = (durability: Durability): Promise<boolean> =>
  new Promise((resolve) => durability.onDurable(resolve));
