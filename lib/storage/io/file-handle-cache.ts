import { type FileHandle, open } from 'node:fs/promises';

const MAX_OPEN_FILES = 16;

type OpenFile = { handle: Promise<FileHandle>; pendingReads: Set<Promise<unknown>> };

/** An LRU cache of read handles, since each open and close costs an event-loop iteration. */
export class FileHandleCache {
  private readonly files = new Map<string, OpenFile>();
  private closing: Promise<unknown> = Promise.resolve();

  async withHandle<Result>(path: string, operation: (handle: FileHandle) => Promise<Result>): Promise<Result> {
    const file = this.files.get(path) ?? { handle: open(path, 'r'), pendingReads: new Set() };
    this.files.delete(path);
    this.files.set(path, file);
    if (this.files.size > MAX_OPEN_FILES) this.evictFile(this.files.keys().next().value!);
    const result = file.handle.then(operation);
    file.pendingReads.add(result);
    try {
      return await result;
    } catch (error) {
      this.evictFile(path);
      throw error;
    } finally {
      file.pendingReads.delete(result);
    }
  }

  /** Closes the file once its reads have ended. Until then it keeps its disk space. */
  evictFile(path: string): void {
    const file = this.files.get(path);
    if (!file) return;
    this.files.delete(path);
    const closed = Promise.allSettled(file.pendingReads).then(async () => (await file.handle).close());
    this.closing = Promise.allSettled([this.closing, closed]).then(() => undefined);
  }

  async close(): Promise<void> {
    for (const path of this.files.keys()) this.evictFile(path);
    await this.closing;
  }
}
