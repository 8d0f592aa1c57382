const MAX_BYTES_PER_SENDER = 16 << 10;
const MAX_TOTAL_BYTES = 2 << 20;

/**
 * Counts the bytes sent over a link since it became full. Each sender gets a small allowance, so that other traffic
 * costs a consumer neither its round-robin position nor its priority.
 */
export class BurstAllowance {
  private readonly bytesBySender = new Map<object, number>();
  private bytes = 0;

  hasCapacity(sender: object): boolean {
    return this.bytes < MAX_TOTAL_BYTES && (this.bytesBySender.get(sender) ?? 0) < MAX_BYTES_PER_SENDER;
  }

  consume(sender: object, bytes: number): void {
    this.bytes += bytes;
    this.bytesBySender.set(sender, (this.bytesBySender.get(sender) ?? 0) + bytes);
  }

  reset(): void {
    if (this.bytes === 0) return;
    this.bytes = 0;
    this.bytesBySender.clear();
  }
}
