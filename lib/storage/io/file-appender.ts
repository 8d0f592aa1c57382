import type { Slab } from '../../memory/slab.ts';
import type { Disk, WritableFile } from './disk.ts';
import { GatherList } from './gather-list.ts';

const WRITE_BYTES = 1 << 20;

/** Buffers writes to a file from `position` on. The file is opened only if something is added. */
export class FileAppender implements AsyncDisposable {
  private readonly pending = new GatherList();
  private output: WritableFile | undefined = undefined;
  private writePosition: number;
  private readonly disk: Disk;
  private readonly fileName: string;

  constructor(disk: Disk, fileName: string, position: number) {
    this.disk = disk;
    this.fileName = fileName;
    this.writePosition = position;
  }

  /** Where the next bytes go. */
  get position(): number {
    return this.writePosition + this.pending.bytes;
  }

  /** Whether to call `write` before adding more. */
  get isFull(): boolean {
    return this.pending.bytes >= WRITE_BYTES;
  }

  add(slab: Slab, offset: number, length: number): void {
    this.pending.add(slab, offset, length);
  }

  async write(): Promise<void> {
    if (this.pending.bytes === 0) return;
    this.output ??= await this.disk.openForWriting(this.fileName, false);
    await this.output.write(this.pending.getBuffers(), this.writePosition);
    this.writePosition += this.pending.bytes;
    this.pending.release();
  }

  /** Makes all that was added durable, and the file's name too. */
  async flush(): Promise<void> {
    await this.write();
    if (this.output) await Promise.all([this.output.sync(), this.disk.syncDirectory()]);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.pending.release();
    await this.output?.close();
  }
}
