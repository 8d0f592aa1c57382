import { constants, statfsSync } from 'node:fs';
import { type FileHandle, open, readdir, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { getErrorMessage } from '../../support/errors.ts';
import { type FlushStrategy, getFlushStrategy } from './flush-strategy.ts';
import { FileHandleCache } from './file-handle-cache.ts';

const MAX_READ_BYTES = 1 << 30;

export interface WritableFile {
  write(buffers: Uint8Array[], position: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

/** One directory of files. Nothing survives a power loss until both the file and the directory are synced. */
export interface Disk {
  readonly path: string;
  listFiles(): Promise<string[]>;
  getFileSize(name: string): Promise<number>;
  getFreeBytes(): number;
  /** Creates the file or keeps its contents. With `syncEachWrite`, a write ends once it is flushed. */
  openForWriting(name: string, syncEachWrite: boolean): Promise<WritableFile>;
  /** Fills `target` as far as the file goes, and returns the bytes read. */
  read(name: string, position: number, target: Uint8Array): Promise<number>;
  rename(from: string, to: string): Promise<void>;
  remove(name: string): Promise<void>;
  syncDirectory(): Promise<void>;
  close(): Promise<void>;
}

async function writeAll(handle: FileHandle, buffers: Uint8Array[], position: number): Promise<void> {
  const { bytesWritten } = await handle.writev(buffers, position);
  // A write that fills the disk is partial; the next one then fails with the error code.
  if (bytesWritten < buffers.reduce((sum, buffer) => sum + buffer.length, 0)) {
    await writeAll(handle, [Buffer.concat(buffers).subarray(bytesWritten)], position + bytesWritten);
  }
}

/** The error has no `code`, so that not even ENOSPC is retried: a second flush could report success for lost pages. */
async function flushWrittenData(handle: FileHandle): Promise<void> {
  await handle.datasync().catch((cause: unknown) => {
    throw new Error(`cannot flush a write: ${getErrorMessage(cause)}`, { cause });
  });
}

async function readAll(handle: FileHandle, position: number, target: Uint8Array): Promise<number> {
  let totalBytesRead = 0;
  while (totalBytesRead < target.length) {
    const length = Math.min(target.length - totalBytesRead, MAX_READ_BYTES);
    const { bytesRead } = await handle.read(target, totalBytesRead, length, position + totalBytesRead);
    if (bytesRead === 0) break;
    totalBytesRead += bytesRead;
  }
  return totalBytesRead;
}

export async function readWholeFile(disk: Disk, name: string): Promise<Buffer> {
  const bytes = Buffer.allocUnsafeSlow(await disk.getFileSize(name));
  return bytes.subarray(0, await disk.read(name, 0, bytes));
}

/** The data is flushed when it resolves, but the name is durable only once the directory is synced. */
export async function writeWholeFile(disk: Disk, name: string, bytes: Uint8Array): Promise<void> {
  const file = await disk.openForWriting(name, true);
  await file.write([bytes], 0).finally(() => file.close());
}

/** The space that this user may still fill. `bavail` counts fragments; `bsize` is only the preferred size of a transfer. */
export function getFreeBytes(path: string): number {
  // Synchronous, or it would wait in the thread pool behind the writes that fill the disk.
  const { bavail, frsize } = statfsSync(path);
  return bavail * frsize;
}

export async function syncDirectory(path: string, strategy: FlushStrategy = getFlushStrategy()): Promise<void> {
  const handle = await open(path, strategy.directoryOpenFlags);
  await handle.sync().finally(() => handle.close());
}

export function createDisk(path: string, strategy: FlushStrategy = getFlushStrategy()): Disk {
  const readHandles = new FileHandleCache();
  return {
    path,
    listFiles: () => readdir(path),
    // `size` is a boxed double, which would make V8 store the offsets and sequence numbers of every entry as doubles.
    getFileSize: async (name) => Math.trunc((await stat(join(path, name))).size),
    getFreeBytes: () => getFreeBytes(path),
    async openForWriting(name, syncEachWrite) {
      const usesDsync = syncEachWrite && strategy.hasDurableDsync;
      const flags = constants.O_WRONLY | constants.O_CREAT | (usesDsync ? constants.O_DSYNC : 0);
      const handle = await open(join(path, name), flags, 0o600);
      return {
        write:
          syncEachWrite && !usesDsync
            ? (buffers, position) => writeAll(handle, buffers, position).then(() => flushWrittenData(handle))
            : (buffers, position) => writeAll(handle, buffers, position),
        sync: () => handle.datasync(),
        close: () => handle.close(),
      };
    },
    read: (name, position, target) =>
      readHandles.withHandle(join(path, name), (handle) => readAll(handle, position, target)),
    rename: (from, to) => rename(join(path, from), join(path, to)).then(() => readHandles.evictFile(join(path, from))),
    remove: (name) => rm(join(path, name), { force: true }).then(() => readHandles.evictFile(join(path, name))),
    syncDirectory: () => syncDirectory(path, strategy),
    close: () => readHandles.close(),
  };
}
