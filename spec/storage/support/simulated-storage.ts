import { Readable } from 'node:stream';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Catalog, CatalogChange } from '../../../lib/storage/catalog/catalog.ts';
import type { Disk } from '../../../lib/storage/io/disk.ts';
import type { Random } from '../../support/random.ts';

const SECTOR_BYTES = 64;

type Write = { position: number; bytes: Buffer };
/** Buffers are replaced and never changed, so that copies of a storage can share them. */
type File = { flushed: Buffer; current: Buffer; unflushed: Write[] };
type Directory = Map<string, File>;
type DirectoryChange = { remove?: string; add?: string; file?: File };

export const createSystemError = (code: string) => Object.assign(new Error(`${code}: simulated`), { code });

function applyWrite(before: Buffer, { position, bytes }: Write) {
  const after = Buffer.concat([before], Math.max(before.length, position + bytes.length));
  after.set(bytes, position);
  return after;
}

function applyDirectoryChange(directory: Directory, { remove, add, file }: DirectoryChange) {
  if (remove) directory.delete(remove);
  if (add) directory.set(add, file!);
}

function applyCatalogChanges(values: Map<string, string>, changes: readonly CatalogChange[]) {
  for (const [key, value] of changes) {
    if (value === undefined) values.delete(key);
    else values.set(key, JSON.stringify(value));
  }
}

/** A disk and a catalog in memory, which promise no more than the real ones. Their steps end in a random order. */
export class SimulatedStorage {
  values = new Map<string, string>();
  bytesRead = 0;
  /** Called in the middle of every step; may throw to fail it. */
  onStep: (step: string, name: string) => void = () => {};
  private directory: Directory = new Map();
  private flushedDirectory: Directory = new Map();
  private directoryChanges: DirectoryChange[] = [];
  private unflushedValues: readonly CatalogChange[] = [];
  private readonly random: Random;

  constructor(random: Random) {
    this.random = random;
  }

  get names() {
    return [...this.directory.keys()].sort();
  }

  get bytes() {
    return this.names.reduce((sum, name) => sum + this.getContents(name).length, 0);
  }

  getContents(name: string) {
    return this.getFile(name).current;
  }

  /** Overwrites a file without the store's knowledge. Without `bytes`, removes it. */
  overwriteFile(name: string, bytes?: Buffer) {
    if (bytes) Object.assign(this.getFile(name), { flushed: bytes, current: bytes, unflushed: [] });
    else for (const directory of [this.directory, this.flushedDirectory]) directory.delete(name);
  }

  /** What a new process finds if this one is killed now: all that was written, but no more of it flushed. */
  simulateKill() {
    const copies = new Map<File, File>();
    const copyFile = (file: File) =>
      copies.get(file) ?? copies.set(file, { ...file, unflushed: [...file.unflushed] }).get(file)!;
    const copyDirectory = (directory: Directory) =>
      new Map([...directory].map(([name, file]) => [name, copyFile(file)]));
    const next = this.createSuccessor();
    next.directory = copyDirectory(this.directory);
    next.flushedDirectory = copyDirectory(this.flushedDirectory);
    next.directoryChanges = this.directoryChanges.map((directoryChange) => ({
      ...directoryChange,
      file: directoryChange.file && copyFile(directoryChange.file),
    }));
    return next;
  }

  /** Any of the unflushed sectors and changes to the directory may have reached the disk. */
  simulatePowerLoss() {
    const random = this.random;
    const persistProbability = random.pick([0, 0.5, 0.9, 1]);
    const directory = new Map(this.flushedDirectory);
    for (const directoryChange of this.directoryChanges)
      if (random.chance(persistProbability)) applyDirectoryChange(directory, directoryChange);
    const next = this.createSuccessor();
    for (const [name, file] of directory) {
      let bytes = file.flushed;
      for (const { position, bytes: writeBytes } of file.unflushed) {
        for (let offset = 0; offset < writeBytes.length;) {
          const end = offset + SECTOR_BYTES - ((position + offset) % SECTOR_BYTES);
          if (random.chance(persistProbability))
            bytes = applyWrite(bytes, { position: position + offset, bytes: writeBytes.subarray(offset, end) });
          offset = end;
        }
      }
      next.directory.set(name, { flushed: bytes, current: bytes, unflushed: [] });
    }
    next.flushedDirectory = new Map(next.directory);
    return next;
  }

  readonly disk: Disk = {
    path: 'simulated',
    listFiles: async () => this.names,
    getFreeBytes: () => Infinity,
    getFileSize: async (name) => this.getContents(name).length,
    openForWriting: async (name, syncEachWrite) => {
      if (!this.directory.has(name)) {
        this.changeDirectory({
          add: name,
          file: { flushed: Buffer.alloc(0), current: Buffer.alloc(0), unflushed: [] },
        });
      }
      const file = this.getFile(name);
      await this.runStep('open', name);
      const flush = (writes: Write[]) => {
        file.flushed = writes.reduce(applyWrite, file.flushed);
        file.unflushed = file.unflushed.filter((write) => !writes.includes(write));
      };
      return {
        write: async (buffers, position) => {
          // The kernel may read the buffers at any time before the call ends.
          await this.yieldRandomly();
          const write = { position, bytes: Buffer.concat(buffers) };
          file.current = applyWrite(file.current, write);
          file.unflushed.push(write);
          await this.runStep('write', name);
          if (syncEachWrite) flush([write]);
        },
        sync: async () => {
          const writes = [...file.unflushed];
          await this.runStep('sync', name);
          flush(writes);
        },
        close: async () => {},
      };
    },
    read: async (name, position, target) => {
      await this.runStep('read', name);
      const bytes = this.getContents(name).subarray(position, position + target.length);
      target.set(bytes);
      this.bytesRead += bytes.length;
      return bytes.length;
    },
    rename: async (from, to) => {
      this.changeDirectory({ remove: from, add: to, file: this.getFile(from) });
      await this.runStep('rename', from);
    },
    remove: async (name) => {
      this.changeDirectory({ remove: name });
      await this.runStep('remove', name);
    },
    syncDirectory: async () => {
      const changes = [...this.directoryChanges];
      await this.runStep('syncDirectory', '');
      for (const directoryChange of changes)
        if (this.directoryChanges.includes(directoryChange))
          applyDirectoryChange(this.flushedDirectory, directoryChange);
      this.directoryChanges = this.directoryChanges.filter((directoryChange) => !changes.includes(directoryChange));
    },
    close: async () => {},
  };

  readonly catalog: Catalog = {
    read: async (prefix, visit) => {
      const keys = [...this.values.keys()].filter((key) => key.startsWith(prefix)).sort();
      for (const key of keys) visit(key, JSON.parse(this.values.get(key)!));
    },
    createSnapshot: async (prefix) => Readable.from([[...this.values].filter(([key]) => key.startsWith(prefix))]),
    write: async (changes) => {
      await this.yieldRandomly();
      this.unflushedValues = changes;
      await this.runStep('catalog', '');
      applyCatalogChanges(this.values, changes);
      this.unflushedValues = [];
    },
    close: async () => {},
  };

  private createSuccessor() {
    const next = new SimulatedStorage(this.random);
    next.values = new Map(this.values);
    if (this.random.chance(0.5)) applyCatalogChanges(next.values, this.unflushedValues);
    return next;
  }

  private getFile(name: string) {
    const file = this.directory.get(name);
    if (!file) throw createSystemError('ENOENT');
    return file;
  }

  private changeDirectory(directoryChange: DirectoryChange) {
    applyDirectoryChange(this.directory, directoryChange);
    this.directoryChanges.push(directoryChange);
  }

  private async yieldRandomly() {
    for (let iterations = this.random.pick([0, 0, 1, 1, 2, 6]); iterations > 0; iterations--) await yieldToEventLoop();
  }

  private async runStep(step: string, name: string) {
    await this.yieldRandomly();
    this.onStep(step, name);
    await this.yieldRandomly();
  }
}
