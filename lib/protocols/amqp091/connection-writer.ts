import type { Duplex } from 'node:stream';
import type { MemoryBudget } from '../../runtime/memory-budget.ts';
import { createObjectArray } from '../../memory/object-array.ts';
import type { QuotaWaiter } from '../../runtime/quota.ts';
import { Slab } from '../../memory/slab.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import type { MemoryHolder } from '../../runtime/stall-detector.ts';
import { encodeMethod, type Method } from './methods.ts';
import { PlainSocket } from '../../net/byte-source.ts';
import type { BusyPoll } from './busy-poll.ts';
import { type Waiter, WaitQueue } from './wait-queue.ts';

const MIN_CHUNK_BYTES = 4 << 10;
const WRITE_BYTES = 128 << 10;
/** Deliveries pause while this many bytes are unwritten. */
const FULL_BYTES = 1 << 20;
/** Deliveries also pause after this many bytes in one iteration. It exceeds what is read from a publisher in one. */
const MAX_BYTES_PER_ITERATION = 4 << 20;
/** The limit on confirms, returns and other replies added to a full output that the client does not read. */
const MAX_BYTES_WHILE_FULL = 16 << 20;
/** Replaces `MAX_BYTES_WHILE_FULL` and `WRITE_BYTES` while the node's output quota is exhausted. */
const CONSTRAINED_BYTES = 16 << 10;

/** Per this many connections served in an iteration, one publisher's flush is deferred to the end of the next. */
const CONNECTIONS_PER_DEFERRED_FLUSH = 128;

export interface ConnectionWriterOwner {
  /** The output is no longer full. */
  onOutputDrained(): void;
  abort(reason: string): void;
}

let scheduledWriters: ConnectionWriter[] = [];
let flushesToDefer = 0;

function finishIteration(): void {
  const outputs = scheduledWriters;
  scheduledWriters = [];
  flushesToDefer = Math.floor(outputs.length / CONNECTIONS_PER_DEFERRED_FLUSH);
  for (const output of outputs) output.finishIteration();
}

/** Buffers a connection's output in pooled memory, and writes it by the end of the event-loop iteration. */
export class ConnectionWriter implements MemoryHolder, QuotaWaiter {
  /** The slab that the latest `reserve` allocated from. */
  slab = Slab.EMPTY;
  isFull = false;
  bytesSent = 0;
  /** The size of the slabs that unfinished writes hold, however little of each is left to write. */
  heldBytes = 0;
  readonly state = 'running';
  readonly isExclusive = false;
  readonly capacityWaiters = new WaitQueue();
  private readonly stream: Duplex;
  private readonly poll: BusyPoll;
  private readonly memory: MemoryBudget;
  private readonly owner: ConnectionWriterOwner;
  /** For each slab, the chunks of it that unfinished writes hold. */
  private pendingChunkCounts: Map<Slab, number> | undefined = undefined;
  private chunkStart = 0;
  private chunkEnd = 0;
  private capacity = 0;
  private nextCapacity = MIN_CHUNK_BYTES;
  private readonly chunks = createObjectArray<Uint8Array>();
  private readonly chunkSlabs = createObjectArray<Slab>();
  private chunkBytes = 0;
  private iterationBytes = 0;
  private isFlushScheduled = false;
  /** `bytesSent` at the end of the iteration that filled the output, however large its last delivery was. */
  private bytesSentWhenFull = Infinity;

  constructor(stream: Duplex, poll: BusyPoll, memory: MemoryBudget, owner: ConnectionWriterOwner) {
    this.stream = stream;
    this.poll = poll;
    this.memory = memory;
    this.owner = owner;
  }

  /** Whether consumers may be given more. */
  get hasCapacity(): boolean {
    return !this.isFull && !this.memory.isOutputSuspended;
  }

  get isBackedUp(): boolean {
    const addedBytes = this.bytesSent - this.bytesSentWhenFull;
    return addedBytes > CONSTRAINED_BYTES && (addedBytes > MAX_BYTES_WHILE_FULL || !this.isWithinQuota);
  }

  /** Node merges waiting writes into one, of which only libuv's queue size shows the progress. */
  get progressBytes(): number {
    const { writableLength, _handle: handle } = this.stream as Duplex & { _handle?: { writeQueueSize?: number } };
    return this.bytesSent - writableLength - (handle?.writeQueueSize ?? 0);
  }

  private get isWithinQuota(): boolean {
    return this.memory.output.allows(this.heldBytes, 0);
  }

  waitForCapacity(waiter: Waiter): void {
    this.capacityWaiters.enqueue(waiter);
    if (this.memory.isOutputSuspended) this.memory.output.waiters.add(this);
  }

  retry(): void {
    this.capacityWaiters.wakeWhile(() => this.hasCapacity);
    if (this.memory.isOutputSuspended) this.memory.output.waiters.add(this);
  }

  evict(): void {
    this.owner.abort(`the node is low on memory, and the client does not read its ${this.heldBytes} bytes of output`);
  }

  /** Returns the offset in `slab` of `length` bytes, which the caller fills before anything else. */
  reserve(length: number): number {
    if (this.chunkEnd + length > this.capacity) this.acquireSlab(length);
    const offset = this.chunkEnd;
    this.chunkEnd = offset + length;
    return offset;
  }

  /** Sends a range without copying it. */
  attachRange(slab: Slab, start: number, length: number): void {
    this.closeChunk();
    this.addChunk(slab, start, length);
    if (this.stream.writableLength + this.chunkBytes >= FULL_BYTES || this.memory.output.isExhausted)
      this.writeChunks();
    this.scheduleFlush();
  }

  send(bytes: Uint8Array): void {
    const offset = this.reserve(bytes.length);
    this.slab.bytes.set(bytes, offset);
  }

  sendMethod(channel: number, method: Method): void {
    this.send(encodeMethod(channel, method));
  }

  /**
   * Writes while the socket is still in the CPU cache, so that the client can continue sooner. But epoll reports busy
   * sockets in a fixed order, and the last ones cannot reply before the next iteration: a consumer there would lag
   * without bound. A publisher whose flush is deferred moves to the end of that order, which moves the consumers
   * forward.
   */
  flushAfterRead(hasPublished: boolean): void {
    if (hasPublished && flushesToDefer > 0) flushesToDefer--;
    else this.flush();
  }

  flush(): void {
    this.closeChunk();
    this.slab.release();
    this.slab = Slab.EMPTY;
    this.chunkStart = this.chunkEnd = this.capacity = 0;
    if (this.chunkBytes > 0) this.writeChunks();
  }

  finishIteration(): void {
    if (this.isFull && this.stream.writableLength < FULL_BYTES / 2 && this.isWithinQuota) {
      this.iterationBytes = 0;
      this.isFull = false;
      this.bytesSentWhenFull = Infinity;
      this.owner.onOutputDrained();
      this.retry();
    }
    this.flush();
    if (this.isFull) this.bytesSentWhenFull = Math.min(this.bytesSentWhenFull, this.bytesSent);
    this.isFlushScheduled = false;
    this.nextCapacity = computeCapacity(this.iterationBytes);
    this.iterationBytes = 0;
    // No write is pending whose callback would wake the consumers.
    if (this.isFull && this.stream.writable && this.stream.writableLength === 0) this.scheduleFlush();
  }

  private acquireSlab(length: number): void {
    const wasExhausted = this.capacity > 0;
    this.closeChunk();
    if (wasExhausted) this.nextCapacity = computeCapacity(4 * this.capacity);
    const { isExhausted } = this.memory.output;
    if (isExhausted) this.nextCapacity = Math.min(this.nextCapacity, CONSTRAINED_BYTES);
    if (this.chunkBytes >= (isExhausted ? CONSTRAINED_BYTES : WRITE_BYTES) / 2) this.writeChunks();
    this.slab.release();
    this.slab = Slab.acquire(Math.max(length, this.nextCapacity));
    this.capacity = this.slab.bytes.length;
    this.chunkStart = this.chunkEnd = 0;
    this.scheduleFlush();
  }

  private closeChunk(): void {
    if (this.chunkEnd > this.chunkStart) this.addChunk(this.slab, this.chunkStart, this.chunkEnd - this.chunkStart);
    this.chunkStart = this.chunkEnd;
  }

  private addChunk(slab: Slab, start: number, length: number): void {
    slab.retain();
    this.chunkSlabs.push(slab);
    this.chunks.push(slab.getRange(start, length));
    this.chunkBytes += length;
  }

  private writeChunks(): void {
    const { stream, chunks, chunkSlabs, chunkBytes } = this;
    const writtenBytes = stream instanceof PlainSocket ? stream.tryWriteSync(chunks) : 0;
    if (writtenBytes < chunkBytes) this.writeAsync(skipBytes(chunks, writtenBytes), chunkSlabs.splice(0));
    while (chunkSlabs.length > 0) chunkSlabs.pop()!.release();
    while (chunks.length > 0) chunks.pop();
    this.chunkBytes = 0;
    this.recordSentBytes(chunkBytes);
    this.poll.recordTraffic();
  }

  private writeAsync(chunks: Uint8Array[], slabs: Slab[]): void {
    for (const slab of slabs) this.addPendingChunk(slab);
    const onWritten = (): void => {
      for (const slab of slabs) this.releasePendingChunk(slab);
      // Waking consumers from this callback would starve the event loop while the peer keeps reading.
      if (this.isFull) this.scheduleFlush();
    };
    if (this.stream.writable) writeAll(this.stream, chunks, onWritten);
    else process.nextTick(onWritten);
  }

  private addPendingChunk(slab: Slab): void {
    const counts = (this.pendingChunkCounts ??= new Map<Slab, number>());
    const count = counts.get(slab) ?? 0;
    counts.set(slab, count + 1);
    if (count > 0) return;
    this.heldBytes += slab.bytes.length;
    if (slab.writerCount++ === 0) this.memory.addOutputBytes(slab.bytes.length);
  }

  private releasePendingChunk(slab: Slab): void {
    const counts = this.pendingChunkCounts!;
    const count = counts.get(slab)! - 1;
    if (count > 0) {
      counts.set(slab, count);
    } else {
      counts.delete(slab);
      this.heldBytes -= slab.bytes.length;
      if (--slab.writerCount === 0) this.memory.output.used -= slab.bytes.length;
    }
    slab.release();
  }

  private recordSentBytes(bytes: number): void {
    this.bytesSent += bytes;
    this.iterationBytes += bytes;
    this.isFull ||=
      this.stream.writableLength >= FULL_BYTES || this.iterationBytes >= MAX_BYTES_PER_ITERATION || !this.isWithinQuota;
  }

  private scheduleFlush(): void {
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    if (scheduledWriters.push(this) === 1) pinHiddenClass(setImmediate(finishIteration));
  }
}

/** Powers of two, so that connections can reuse each other's slabs. */
function computeCapacity(bytes: number): number {
  return 1 << (32 - Math.clz32(Math.min(WRITE_BYTES, Math.max(MIN_CHUNK_BYTES, bytes)) - 1));
}

function skipBytes(chunks: Uint8Array[], skippedBytes: number): Uint8Array[] {
  let first = 0;
  for (; skippedBytes >= chunks[first].length; first++) skippedBytes -= chunks[first].length;
  return [chunks[first].subarray(skippedBytes), ...chunks.slice(first + 1)];
}

function writeAll(stream: Duplex, chunks: Uint8Array[], onWritten: () => void): void {
  const last = chunks.pop()!;
  if (chunks.length === 0) return void stream.write(last, onWritten);
  stream.cork();
  for (const chunk of chunks) stream.write(chunk);
  stream.write(last, onWritten);
  stream.uncork();
}
