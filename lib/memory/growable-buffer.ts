import { Slab } from './slab.ts';

/** A contiguous byte buffer. Growing moves it to a new slab, so keep offsets and not `slab`. */
export class GrowableBuffer {
  slab = Slab.EMPTY;
  length = 0;

  /** Returns the offset of the appended bytes. */
  append(source: Slab, sourceOffset: number, length: number): number {
    const offset = this.length;
    if (offset + length > this.slab.bytes.length) this.moveToNewSlab(0, 2 * (offset + length));
    this.slab.copyFrom(source, sourceOffset, length, offset);
    this.length += length;
    return offset;
  }

  /** Discards the bytes before `offset`, which becomes offset 0. */
  dropBefore(offset: number): void {
    this.moveToNewSlab(offset, this.length - offset);
  }

  clear(): void {
    this.dropBefore(this.length);
  }

  private moveToNewSlab(startOffset: number, capacity: number): void {
    const previousSlab = this.slab;
    this.length -= startOffset;
    this.slab = capacity > 0 ? Slab.acquire(capacity) : Slab.EMPTY;
    this.slab.copyFrom(previousSlab, startOffset, this.length, 0);
    previousSlab.release();
  }
}
