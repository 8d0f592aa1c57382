const MIN_SLAB_BYTES = 1024;
const MAX_POOLED_SLAB_BYTES = 4 << 20;
const POOL_LIMIT_BYTES = 40 << 20;
/** So that a full pool is not sorted for each small slab. */
const MIN_EVICTION_BYTES = 256 << 10;
/** Below this a loop over words beats the fixed cost of `Buffer.copy`. */
const SHORT_COPY_BYTES = 144;

const EMPTY_BUFFER = Buffer.alloc(0);
const EMPTY_VIEW = new DataView(EMPTY_BUFFER.buffer, 0, 0);

/** The free slabs of one size class. `lastAcquisition` is `acquisitionCount` when that class was last requested. */
type FreeList = { readonly size: number; readonly slabs: Slab[]; lastAcquisition: number };

const freeListsBySize = new Map<number, FreeList>();
let pooledBytes = 0;
let acquisitionCount = 0;
let acquisitionCountAtTrim = 0;

/** Four sizes per power of two, so that at most a fifth of a slab is wasted. */
function computeSizeClass(bytes: number): number {
  if (bytes <= MIN_SLAB_BYTES) return MIN_SLAB_BYTES;
  const step = 1 << (29 - Math.clz32(bytes - 1));
  return Math.ceil(bytes / step) * step;
}

function getFreeList(size: number): FreeList {
  let freeList = freeListsBySize.get(size);
  if (!freeList) freeListsBySize.set(size, (freeList = { size, slabs: [], lastAcquisition: 0 }));
  return freeList;
}

/** Evicts the least recently requested size classes first, so that unused ones do not displace those in use. */
function evictFreeSlabs(bytes: number): void {
  const targetBytes = pooledBytes - bytes;
  for (const { size, slabs } of [...freeListsBySize.values()].sort(
    (left, right) => left.lastAcquisition - right.lastAcquisition,
  )) {
    for (; pooledBytes > targetBytes && slabs.length > 0; pooledBytes -= size) slabs.pop()!.dispose();
  }
}

/** A reference-counted block of bytes. The last `release` returns it to the pool. */
export class Slab {
  /** The null object: retaining and releasing it has no effect. */
  static readonly EMPTY = Slab.wrap(EMPTY_BUFFER);
  // Assigned twice at construction, or the first `dispose` would deoptimize all code that treats them as constants.
  bytes: Buffer = EMPTY_BUFFER;
  view: DataView = EMPTY_VIEW;
  /** The number of stored messages in this slab. The store counts it against its budget while there are any. */
  pinCount = 0;
  referenceCount = 1;
  /** Connections with an unfinished write from here; the output quota counts a slab once while there are any. */
  writerCount = 0;
  private memory: ArrayBufferLike = EMPTY_BUFFER.buffer;
  /** Whether it was acquired, and is too large for the pool. */
  private isOversized = false;
  private readonly byteOffset: number;
  private readonly freeList: FreeList | undefined;

  private constructor(bytes: Buffer, freeList: FreeList | undefined) {
    this.bytes = bytes;
    this.memory = bytes.buffer;
    this.byteOffset = bytes.byteOffset;
    this.view = new DataView(this.memory, this.byteOffset, bytes.length);
    this.freeList = freeList;
  }

  static wrap(bytes: Buffer): Slab {
    return new Slab(bytes, undefined);
  }

  /** Returns an uninitialized slab of at least `bytes`. */
  static acquire(bytes: number): Slab {
    if (bytes > MAX_POOLED_SLAB_BYTES) {
      const oversized = Slab.wrap(Buffer.allocUnsafeSlow(bytes));
      oversized.isOversized = true;
      return oversized;
    }
    const size = computeSizeClass(bytes);
    const freeList = getFreeList(size);
    freeList.lastAcquisition = ++acquisitionCount;
    const slab = freeList.slabs.pop();
    if (!slab) return new Slab(Buffer.allocUnsafeSlow(size), freeList);
    pooledBytes -= size;
    slab.referenceCount = 1;
    return slab;
  }

  /** Call periodically: frees half of the pool if there were few acquisitions since the last call. */
  static trimPool(): void {
    if (acquisitionCount - acquisitionCountAtTrim < 64) evictFreeSlabs(pooledBytes / 2);
    acquisitionCountAtTrim = acquisitionCount;
  }

  static emptyPool(): void {
    evictFreeSlabs(pooledBytes);
  }

  retain(): void {
    this.referenceCount++;
  }

  release(): void {
    if (this === Slab.EMPTY || --this.referenceCount > 0) return;
    const { freeList } = this;
    if (!freeList) return this.dispose();
    freeList.slabs.push(this);
    pooledBytes += freeList.size;
    if (pooledBytes > POOL_LIMIT_BYTES) evictFreeSlabs(Math.max(pooledBytes - POOL_LIMIT_BYTES, MIN_EVICTION_BYTES));
  }

  /** Lets the memory be collected although stale references to the slab remain. */
  dispose(): void {
    // Detaching frees it now. The collector may leave several such slabs resident, which is far beyond the budget.
    if (this.isOversized) (this.memory as ArrayBuffer).transfer(0);
    this.isOversized = false;
    this.bytes = EMPTY_BUFFER;
    this.view = EMPTY_VIEW;
    this.memory = EMPTY_BUFFER.buffer;
  }

  /** A view of a range, cheaper to create than a Buffer. */
  getRange(start: number, length: number): Uint8Array {
    return new Uint8Array(this.memory, this.byteOffset + start, length);
  }

  copyFrom(source: Slab, sourceOffset: number, length: number, targetOffset: number): void {
    if (
      length >= 8 &&
      length <= SHORT_COPY_BYTES &&
      copyAsDoubles(source.view, sourceOffset, length, this.view, targetOffset)
    )
      return;
    if (length >= 8) return copyChecked(source.bytes, sourceOffset, length, this.bytes, targetOffset);
    for (let offset = 0; offset < length; offset++)
      this.view.setUint8(targetOffset + offset, source.view.getUint8(sourceOffset + offset));
  }
}

function copyChecked(input: Buffer, sourceOffset: number, length: number, output: Buffer, targetOffset: number): void {
  if (input.copy(output, targetOffset, sourceOffset, sourceOffset + length) !== length)
    throw new RangeError(
      `a copy of ${length} bytes from offset ${sourceOffset} to offset ${targetOffset} exceeds the source (${input.length} bytes) or the target (${output.length} bytes)`,
    );
}

/** Copies eight bytes at a time. Returns false if any were a NaN, the only double whose bits may not be preserved. */
function copyAsDoubles(
  input: DataView,
  sourceOffset: number,
  length: number,
  output: DataView,
  targetOffset: number,
): boolean {
  const last = sourceOffset + length - 8;
  const shift = targetOffset - sourceOffset;
  let sum = input.getFloat64(last, true);
  output.setFloat64(last + shift, sum, true);
  for (let offset = sourceOffset; offset < last; offset += 8) {
    const word = input.getFloat64(offset, true);
    output.setFloat64(offset + shift, word, true);
    sum += word;
  }
  return !Number.isNaN(sum);
}
