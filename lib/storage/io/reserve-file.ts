import { randomBytes } from 'node:crypto';
import { appendFile, stat, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { getFreeBytes } from './disk.ts';
import { RESERVE_FILE } from '../format.ts';

export const RESERVE_BYTES = 24 << 20;
/** A start needs this much to open the catalog, recover and purge. Only a start releases the last of it. */
const START_BYTES = 8 << 20;
/** Released in steps, since the program that filled the disk may take whatever is free. */
const STEP_BYTES = 2 << 20;
const RANDOM_BLOCK_BYTES = 256 << 10;

/** Disk space held in a file, and released when the disk is full, so that the node can still start, purge and drain. */
export class ReserveFile {
  /** The size of the file, as last seen. */
  private bytes = 0;
  private readonly directory: string;
  private readonly path: string;
  private lastOperation: Promise<unknown> = Promise.resolve();

  constructor(directory: string) {
    this.directory = directory;
    this.path = join(directory, RESERVE_FILE);
  }

  /** How much `releaseStep` can release in all. */
  get releasableBytes(): number {
    return Math.max(0, this.bytes - START_BYTES);
  }

  /** Grows the file to its full size, as long as twice that size stays free. */
  async refill(): Promise<void> {
    if (this.bytes >= RESERVE_BYTES) return;
    await this.enqueue(async () => {
      let step: Buffer | undefined;
      this.bytes = await this.getSize();
      while (this.bytes < RESERVE_BYTES && getFreeBytes(this.directory) > 2 * RESERVE_BYTES) {
        // Zeros would take no space on a file system that compresses.
        step ??= Buffer.alloc(STEP_BYTES, randomBytes(RANDOM_BLOCK_BYTES));
        await appendFile(this.path, step, { mode: 0o600 });
        this.bytes += STEP_BYTES;
      }
      return true;
    });
  }

  /** Releases one step, unless only `keptBytes` are left; then it returns false. */
  releaseStep(keptBytes = START_BYTES): Promise<boolean> {
    return this.enqueue(async () => {
      const bytes = await this.getSize();
      this.bytes = Math.min(bytes, Math.max(keptBytes, bytes - STEP_BYTES));
      if (this.bytes < bytes) await truncate(this.path, this.bytes);
      return this.bytes < bytes;
    });
  }

  /** Releases steps until there is space for a start, or nothing is left. */
  async releaseForStart(): Promise<void> {
    while (getFreeBytes(this.directory) < START_BYTES) if (!(await this.releaseStep(0))) return;
  }

  async close(): Promise<void> {
    await this.lastOperation;
  }

  private async getSize(): Promise<number> {
    return (await stat(this.path, { throwIfNoEntry: false }))?.size ?? 0;
  }

  /** A failed operation yields false: the file holds no data, and the store's own writes report a faulty disk. */
  private enqueue(operation: () => Promise<boolean>): Promise<boolean> {
    const result = this.lastOperation.then(operation).catch(() => false);
    this.lastOperation = result;
    return result;
  }
}
