import { createObjectArray } from './object-array.ts';

/** An emptied collection keeps up to this many slots for reuse. */
const MAX_RETAINED_SLOTS = 2048;
/** Never written to: the first `push` replaces them. */
const NO_KEYS: never[] = [];
const NO_ITEMS = createObjectArray<never>();

/**
 * A map with increasing integer keys, and removal in any order. A lookup is one subtraction while the keys are
 * consecutive and a binary search otherwise. Memory is proportional to the item count, not to the key range.
 */
export class SequenceMap<Item> {
  size = 0;
  private keys: number[] = NO_KEYS;
  private items: (Item | undefined)[] = NO_ITEMS;
  private head = 0;
  private end = 0;

  /** Infinity when empty. */
  get firstKey(): number {
    return this.size > 0 ? this.keys[this.head] : Infinity;
  }

  /** `key` is above that of every item present. */
  push(key: number, item: Item): void {
    while (this.end > 0 && this.keys[this.end - 1] >= key) this.end--;
    if (this.end === this.items.length && this.size < this.end >> 1) this.compact();
    if (this.items.length === 0) {
      // Growing an empty array allocates 17 elements, and many maps never hold more than one.
      this.keys = [key];
      this.items = [item];
    }
    this.keys[this.end] = key;
    this.items[this.end++] = item;
    this.size++;
  }

  get(key: number): Item | undefined {
    const index = this.findLowerBound(key);
    return index < this.end && this.keys[index] === key ? this.items[index] : undefined;
  }

  /** The first item whose key is `key` or more. */
  getCeilingItem(key: number): Item | undefined {
    for (let index = this.findLowerBound(key); index < this.end; index++) {
      const item = this.items[index];
      if (item !== undefined) return item;
    }
    return undefined;
  }

  /** The first key that is `key` or more, or Infinity. */
  getCeilingKey(key: number): number {
    for (let index = this.findLowerBound(key); index < this.end; index++) {
      if (this.items[index] !== undefined) return this.keys[index];
    }
    return Infinity;
  }

  remove(key: number): Item | undefined {
    const index = this.findLowerBound(key);
    return index < this.end && this.keys[index] === key ? this.removeByIndex(index) : undefined;
  }

  /** Removes the items with `from <= key < to`, in order. `visit` must not change this collection. */
  removeRange(from: number, to: number, visit: (item: Item, key: number) => void): void {
    for (let index = this.findLowerBound(from); index < this.end && this.keys[index] < to; index++) {
      const key = this.keys[index];
      const item = this.removeByIndex(index);
      if (item !== undefined) visit(item, key);
    }
  }

  /** Removes and returns all items, and frees the arrays. */
  drain(): Item[] {
    if (this.size > 0) this.compact();
    const { items } = this;
    items.length = this.size;
    this.keys = NO_KEYS;
    this.items = NO_ITEMS;
    this.size = this.head = this.end = 0;
    return items === NO_ITEMS ? [] : (items as Item[]);
  }

  private removeByIndex(index: number): Item | undefined {
    const item = this.items[index];
    if (item === undefined) return undefined;
    this.items[index] = undefined;
    if (--this.size > 0) while (this.items[this.head] === undefined) this.head++;
    else if (this.items.length > MAX_RETAINED_SLOTS) this.drain();
    else this.head = this.end = 0;
    return item;
  }

  private findLowerBound(key: number): number {
    if (this.size === 0 || key <= this.keys[this.head]) return this.head;
    const last = this.end - 1;
    if (key > this.keys[last]) return this.end;
    // Gaps accumulate among the oldest items, so count back from the newest.
    let low = Math.max(this.head, last - (this.keys[last] - key));
    if (this.keys[low] === key) return low;
    let high = last;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.keys[middle] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  private compact(): void {
    let itemCount = 0;
    for (let index = this.head; index < this.end; index++) {
      const item = this.items[index];
      if (item === undefined) continue;
      this.items[index] = undefined;
      this.keys[itemCount] = this.keys[index];
      this.items[itemCount++] = item;
    }
    this.head = 0;
    this.end = itemCount;
  }
}
