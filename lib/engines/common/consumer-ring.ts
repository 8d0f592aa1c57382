import { Heap } from '../../memory/heap.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { integer, readArgument } from '../../broker/arguments.ts';
import type { Consumer } from '../../broker/queue-engine.ts';

const ANY_PRIORITY = integer(Number.MIN_SAFE_INTEGER);

/**
 * The consumers of one priority that are assumed to have credit, in a circular list. `last` was selected most recently.
 */
type Level = { priority: number; consumerCount: number; last: RingNode | undefined; isInHeap: boolean };
type RingNode = {
  consumer: Consumer;
  level: Level;
  /** Its neighbours in the level's circular list, while it is linked. */
  next: RingNode | undefined;
  previous: RingNode | undefined;
  /** Its neighbours in the order of subscription. */
  older: RingNode | undefined;
  newer: RingNode | undefined;
};

const getRank = (level: Level): number => -level.priority;

/** Always empty. They save three collections for each queue that has no consumer. */
const NO_NODES = new Map<Consumer, RingNode>();
const NO_LEVELS = new Map<number, Level>();
const NO_READY_LEVELS = new Heap(getRank);

/**
 * Selects the consumer for the next message: the highest priority with credit, round-robin within a priority. Each
 * operation takes constant time in the number of consumers, and logarithmic time in the number of priorities.
 */
export class ConsumerRing {
  private nodes = NO_NODES;
  private levelsByPriority = NO_LEVELS;
  /** Contains every level whose list is not empty. Empty levels are removed when they reach the top. */
  private readyLevels = NO_READY_LEVELS;
  private oldest: RingNode | undefined = undefined;
  private newest: RingNode | undefined = undefined;
  private readonly singleActive: boolean;

  constructor(singleActive: boolean) {
    this.singleActive = singleActive;
  }

  get size(): number {
    return this.nodes.size;
  }

  /** Throws if `consumer` may not subscribe. It is not selected before `wake`. */
  add(consumer: Consumer, resourceDescription: string): void {
    const priority = readArgument(consumer.arguments, 'x-priority', ANY_PRIORITY, resourceDescription) ?? 0;
    if (this.oldest?.consumer.exclusive || (consumer.exclusive && (this.size > 0 || this.singleActive))) {
      throw new AmqpError('ACCESS_REFUSED', `${resourceDescription} in exclusive use`);
    }
    if (this.nodes === NO_NODES) {
      this.nodes = new Map();
      this.levelsByPriority = new Map();
      this.readyLevels = new Heap(getRank);
    }
    const level = this.levelsByPriority.getOrInsert(priority, {
      priority,
      consumerCount: 0,
      last: undefined,
      isInHeap: false,
    });
    level.consumerCount++;
    const node: RingNode = {
      consumer,
      level,
      next: undefined,
      previous: undefined,
      older: this.newest,
      newer: undefined,
    };
    this.nodes.set(consumer, node);
    if (this.newest) this.newest.newer = node;
    this.newest = node;
    this.oldest ??= node;
  }

  /** Returns whether `consumer` was subscribed. */
  remove(consumer: Consumer): boolean {
    const node = this.nodes.get(consumer);
    if (!node) return false;
    this.nodes.delete(consumer);
    const { level, older, newer } = node;
    if (node.next) unlinkNode(node);
    if (--level.consumerCount === 0) this.removeLevel(level);
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    if (!older && newer) this.wake(newer.consumer);
    return true;
  }

  /** Removes them all, and returns them. */
  clear(): Consumer[] {
    const consumers = [...this.nodes.keys()];
    this.nodes = NO_NODES;
    this.levelsByPriority = NO_LEVELS;
    this.readyLevels = NO_READY_LEVELS;
    this.oldest = this.newest = undefined;
    return consumers;
  }

  isInactive(consumer: Consumer): boolean {
    return this.singleActive && consumer !== this.oldest?.consumer;
  }

  /** Appends `consumer` to the round-robin list of its priority. */
  wake(consumer: Consumer): void {
    const node = this.nodes.get(consumer);
    if (!node || node.next || this.isInactive(consumer)) return;
    const { level } = node;
    const previous = level.last ?? node;
    const next = level.last?.next ?? node;
    node.previous = previous;
    node.next = next;
    previous.next = next.previous = level.last = node;
    if (!level.isInHeap) this.readyLevels.push(level);
    level.isInHeap = true;
  }

  /** Returns the next consumer, the same one until `advance`. Consumers without credit are unlinked until `wake`. */
  peekConsumer(): Consumer | undefined {
    const { readyLevels } = this;
    for (let level; (level = readyLevels.peek()); readyLevels.pop()) {
      while (level.last) {
        const node = level.last.next!;
        if (node.consumer.hasCredit()) return node.consumer;
        unlinkNode(node);
      }
      // Popping an array's last item frees its storage, which the next `wake` would allocate again.
      if (readyLevels.size === 1) break;
      level.isInHeap = false;
    }
    return undefined;
  }

  /** Call only right after `peekConsumer` has returned a consumer. */
  advance(): void {
    const level = this.readyLevels.peek()!;
    level.last = level.last!.next;
  }

  /** Removed levels below a busy one would never reach the top, so the heap is rebuilt once they are the majority. */
  private removeLevel({ priority }: Level): void {
    const { levelsByPriority, readyLevels } = this;
    levelsByPriority.delete(priority);
    if (readyLevels.size <= 2 * levelsByPriority.size) return;
    this.readyLevels = new Heap(getRank);
    for (const level of readyLevels.values()) if (level.consumerCount > 0) this.readyLevels.push(level);
  }
}

function unlinkNode(node: RingNode): void {
  const { level, previous, next } = node;
  previous!.next = next;
  next!.previous = previous;
  node.next = node.previous = undefined;
  if (level.last === node) level.last = previous === node ? undefined : previous;
}
