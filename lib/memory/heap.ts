/** A binary min-heap, ordered by `getRank`. */
export class Heap<Item> {
  private readonly items: Item[] = [];
  private readonly getRank: (item: Item) => number;

  constructor(getRank: (item: Item) => number) {
    this.getRank = getRank;
  }

  get size(): number {
    return this.items.length;
  }

  /** In no particular order. */
  values(): readonly Item[] {
    return this.items;
  }

  peek(): Item | undefined {
    return this.items.length > 0 ? this.items[0] : undefined;
  }

  push(item: Item): void {
    const { items, getRank } = this;
    let index = items.length;
    while (index > 0 && getRank(items[(index - 1) >> 1]) > getRank(item)) {
      items[index] = items[(index - 1) >> 1];
      index = (index - 1) >> 1;
    }
    items[index] = item;
  }

  pop(): Item | undefined {
    const { items, getRank } = this;
    const first = this.peek();
    const last = items.pop();
    if (last === undefined || items.length === 0) return first;
    let index = 0;
    for (let child = 1; child < items.length; child = 2 * index + 1) {
      if (child + 1 < items.length && getRank(items[child + 1]) < getRank(items[child])) child++;
      if (getRank(items[child]) >= getRank(last)) break;
      items[index] = items[child];
      index = child;
    }
    items[index] = last;
    return first;
  }
}
