/** Large holders stop at this share of the capacity, so that they cannot starve the others. */
const LARGE_HOLDER_SHARE = 0.75;

export interface QuotaWaiter {
  /** Repeats the denied request. The waiter has been removed, and adds itself again if it is denied again. */
  retry(): void;
}

/**
 * One kind of memory use, counted over the whole node. Holders keep their own totals, call `allows` before they take
 * more, and update `used`.
 */
export class Quota {
  used = 0;
  capacity = Number.MAX_SAFE_INTEGER;
  readonly waiters = new Set<QuotaWaiter>();
  private largeHolderCapacity = Number.MAX_SAFE_INTEGER;
  private readonly guaranteedAmount: number;
  private readonly largeAmount: number;

  /** Each holder may always have `guaranteedAmount`. One that has more than `largeAmount` is a large holder. */
  constructor(guaranteedAmount: number, largeAmount: number) {
    this.guaranteedAmount = guaranteedAmount;
    this.largeAmount = largeAmount;
  }

  get isExhausted(): boolean {
    return this.used > this.capacity;
  }

  setCapacity(capacity: number, admitsLargeHolders = true): void {
    this.capacity = Math.floor(capacity);
    this.largeHolderCapacity = admitsLargeHolders ? Math.floor(capacity * LARGE_HOLDER_SHARE) : 0;
  }

  /** Whether a holder of `heldAmount` may take `amount` more. `excludedAmount` of `used` is not counted. */
  allows(heldAmount: number, amount: number, excludedAmount = 0): boolean {
    const totalAmount = heldAmount + amount;
    if (totalAmount <= this.guaranteedAmount) return true;
    const limit = totalAmount > this.largeAmount ? this.largeHolderCapacity : this.capacity;
    return this.used - excludedAmount + amount <= limit;
  }

  /** First in, first out. */
  retryWaiters(): void {
    const waiters = [...this.waiters];
    this.waiters.clear();
    for (const waiter of waiters) waiter.retry();
  }
}
