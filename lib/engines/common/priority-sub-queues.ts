import { createObjectArray } from '../../memory/object-array.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { SubQueue } from './sub-queue.ts';

const LOG_NAME_PATTERN = /^([pr])(\d+)$/;
/** Messages whose retry delay has elapsed precede the others of their priority. */
const RETRY_RANK = 0.5;

export const isRetrySubQueue = (subQueue: SubQueue): boolean => !Number.isInteger(subQueue.priority);

/** The sub-queues of a queue, one for each priority in use, highest first. */
export class PrioritySubQueues {
  all = createObjectArray<SubQueue>();
  readonly store: QueueStore;

  constructor(store: QueueStore) {
    this.store = store;
    for (const name of store.logs.keys()) {
      const [, kind, priority] = LOG_NAME_PATTERN.exec(name) ?? [];
      if (kind) this.getSubQueue(Number(priority) + (kind === 'r' ? RETRY_RANK : 0));
    }
  }

  getSubQueue(priority: number): SubQueue {
    const { all } = this;
    for (let index = 0; index < all.length; index++) if (all[index].priority === priority) return all[index];
    const subQueue = new SubQueue(
      this.store.getOrCreateLog(Number.isInteger(priority) ? `p${priority}` : `r${priority - RETRY_RANK}`),
      priority,
    );
    // `concat` returns an array with the elements kind of the empty one, and no spare capacity.
    this.all = all.concat([subQueue]).sort((a, b) => b.priority - a.priority);
    return subQueue;
  }

  getRetrySubQueue(priority: number): SubQueue {
    return this.getSubQueue(priority + RETRY_RANK);
  }

  findFirstReady(): SubQueue | undefined {
    const { all } = this;
    for (let index = 0; index < all.length; index++) if (all[index].ready > 0) return all[index];
    return undefined;
  }

  sum(metric: 'ready' | 'readyBytes' | 'unackedCount' | 'unackedBytes'): number {
    let sum = 0;
    for (const subQueue of this.all) sum += subQueue[metric];
    return sum;
  }
}
