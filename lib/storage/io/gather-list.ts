import { Slab } from '../../memory/slab.ts';

/** More buffers than this are coalesced first: writev takes 1,024 at a time, and each write flushes. */
const MAX_BUFFER_COUNT = 256;
/** A larger range is not coalesced, since the copy would double the memory of a large commit. */
const MAX_COALESCED_RANGE_BYTES = 32 << 10;

/** Collects slab ranges for one writev, merging adjacent ones, and retains the slabs until `release`. */
export class GatherList {
  bytes = 0;
  private slabs: Slab[] = [];
  private starts: number[] = [];
  private ends: number[] = [];

  add(slab: Slab, offset: number, length: number): void {
    const last = this.slabs.length - 1;
    this.bytes += length;
    if (last >= 0 && this.slabs[last] === slab && this.ends[last] === offset) {
      this.ends[last] += length;
      return;
    }
    slab.retain();
    this.slabs.push(slab);
    this.starts.push(offset);
    this.ends.push(offset + length);
  }

  getBuffers(): Uint8Array[] {
    if (this.slabs.length > MAX_BUFFER_COUNT) this.coalesceRanges();
    return this.slabs.map((slab, index) => slab.getRange(this.starts[index], this.ends[index] - this.starts[index]));
  }

  release(): void {
    for (const slab of this.slabs) slab.release();
    this.clear();
  }

  private clear(): void {
    this.slabs = [];
    this.starts = [];
    this.ends = [];
    this.bytes = 0;
  }

  private coalesceRanges(): void {
    const { slabs, starts, ends } = this;
    const lengths = ends.map((end, index) => end - starts[index]);
    const coalesced = Slab.acquire(
      lengths.reduce((sum, length) => sum + (length > MAX_COALESCED_RANGE_BYTES ? 0 : length), 0),
    );
    this.clear();
    let offset = 0;
    for (const [index, slab] of slabs.entries()) {
      const length = lengths[index];
      if (length > MAX_COALESCED_RANGE_BYTES) this.add(slab, starts[index], length);
      else {
        coalesced.copyFrom(slab, starts[index], length, offset);
        this.add(coalesced, offset, length);
        offset += length;
      }
      slab.release();
    }
    coalesced.release();
  }
}
