import { GrowableBuffer } from '../../memory/growable-buffer.ts';
import { Slab } from '../../memory/slab.ts';
import { FRAME_HEADER_BYTES, type FrameHandler } from './frames.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';

const frameHeader = Slab.wrap(Buffer.alloc(FRAME_HEADER_BYTES));

export interface PendingFrameOwner {
  onPendingBytesChanged(bytes: number): void;
  /** `beginFrames` and `finishFrames` bracket frames that are handled outside a socket read. */
  beginFrames(): void;
  finishFrames(): void;
  fail(error: unknown, methodId: number): void;
}

/** Buffers frames, in order, while an earlier method is still in progress. */
export class PendingFrameBuffer {
  isBuffering = false;
  isReplaying = false;
  private readonly frames = new GrowableBuffer();
  private readOffset = 0;
  private idleWaiters: (() => void)[] | undefined = undefined;
  private readonly handler: FrameHandler;
  private readonly owner: PendingFrameOwner;

  constructor(handler: FrameHandler, owner: PendingFrameOwner) {
    this.handler = handler;
    this.owner = owner;
  }

  /** `work` must not reject. */
  bufferUntil(work: Promise<unknown>): void {
    this.isBuffering = true;
    void work.then(() =>
      this.frames.length === 0 || spendWork(1) ? this.replayFrames() : deferWork(() => this.replayFrames()),
    );
  }

  bufferUntilNextSlice(): void {
    this.isBuffering = true;
    deferWork(() => this.replayFrames());
  }

  /** Requeues the current frame, so that it is the first to be replayed. Call `bufferUntil` too. */
  unshift(type: number, channel: number, input: Slab, start: number, end: number): void {
    if (!this.isReplaying) return this.push(type, channel, input, start, end);
    this.readOffset = start - FRAME_HEADER_BYTES;
    this.owner.onPendingBytesChanged(end - this.readOffset);
  }

  push(type: number, channel: number, input: Slab, start: number, end: number): void {
    if (this.readOffset > this.frames.length / 2) {
      this.frames.dropBefore(this.readOffset);
      this.readOffset = 0;
    }
    frameHeader.view.setUint8(0, type);
    frameHeader.view.setUint16(1, channel);
    frameHeader.view.setUint32(3, end - start);
    this.frames.append(frameHeader, 0, FRAME_HEADER_BYTES);
    this.frames.append(input, start, end - start);
    this.owner.onPendingBytesChanged(FRAME_HEADER_BYTES + end - start);
  }

  async waitUntilIdle(): Promise<void> {
    if (this.isBuffering) await new Promise<void>((resolve) => (this.idleWaiters ??= []).push(resolve));
  }

  clear(): void {
    this.owner.onPendingBytesChanged(this.readOffset - this.frames.length);
    this.frames.clear();
    this.readOffset = 0;
  }

  private replayFrames(): void {
    const { frames } = this;
    this.isBuffering = false;
    this.isReplaying = true;
    this.owner.beginFrames();
    while (this.readOffset < frames.length && !this.isBuffering) {
      const { slab } = frames;
      const offset = this.readOffset;
      const start = offset + FRAME_HEADER_BYTES;
      const end = start + slab.view.getUint32(offset + 3);
      this.readOffset = end;
      this.owner.onPendingBytesChanged(offset - this.readOffset);
      slab.retain();
      try {
        this.handler.onFrame(slab.view.getUint8(offset), slab.view.getUint16(offset + 1), slab, start, end);
      } catch (error) {
        this.owner.fail(error, 0);
      }
      slab.release();
    }
    this.isReplaying = false;
    this.owner.finishFrames();
    if (this.isBuffering) return;
    this.clear();
    for (const resolve of this.idleWaiters?.splice(0) ?? []) resolve();
  }
}
