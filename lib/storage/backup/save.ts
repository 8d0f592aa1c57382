import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { mergeNodeDirectories, type NodeDirectory } from './merge.ts';
import { type BackupFrame, BackupFrameKind, readBackupFrames } from './stream.ts';
import type { Catalog, CatalogChange, CatalogItem } from '../catalog/catalog.ts';
import { type Corruption, describeCorruption } from '../corruption.ts';
import { prepareDataDirectory } from '../data-directory.ts';
import { type Disk, createDisk, syncDirectory, type WritableFile } from '../io/disk.ts';
import { isMessageFile, MESSAGES_DIRECTORY } from '../format.ts';
import { type IntegrityReport, verifyDataDirectory } from '../verify.ts';

/** Returns the next frame. Throws at the end of the stream or on an `error` frame. */
type ReadFrame = () => Promise<BackupFrame>;

function createFrameReader(frames: AsyncIterator<BackupFrame, void>): ReadFrame {
  return async () => {
    const { value: frame } = await frames.next();
    if (!frame) throw new Error("the backup stream ended before its end frame; see the broker's log");
    if (frame.kind === BackupFrameKind.error)
      throw new Error(`the backup failed: ${JSON.parse(frame.body.toString())}`);
    return frame;
  };
}

async function unpackStore(firstFrame: BackupFrame, readFrame: ReadFrame, disk: Disk, catalog: Catalog): Promise<void> {
  let file: WritableFile | undefined;
  let position = 0;
  try {
    for (let { kind, body } = firstFrame; ; { kind, body } = await readFrame()) {
      if (kind === BackupFrameKind.items) {
        const items = JSON.parse(body.toString()) as CatalogItem[];
        await catalog.write(items.map(([key, json]) => [key, JSON.parse(json)]));
      } else if (kind === BackupFrameKind.bytes && file) {
        await file.write([body], position);
        position += body.length;
      } else {
        await file?.sync();
        await file?.close();
        if (kind === BackupFrameKind.end) return await disk.syncDirectory();
        if (kind !== BackupFrameKind.file || !isMessageFile(body.toString()))
          throw new Error(`the response is not a backup: invalid frame of kind ${kind}`);
        file = await disk.openForWriting(body.toString(), false);
        position = 0;
      }
    }
  } finally {
    await file?.close();
  }
}

async function saveStore(path: string, firstFrame: BackupFrame, readFrame: ReadFrame): Promise<void> {
  const catalog = await prepareDataDirectory(path, {
    onCorruption(corruption) {
      throw new Error(describeCorruption(corruption));
    },
  });
  try {
    await unpackStore(firstFrame, readFrame, createDisk(join(path, MESSAGES_DIRECTORY)), catalog);
  } finally {
    await catalog.close();
  }
}

/** Saves the first node's store as `path`, and merges the others into it from a temporary directory inside it. */
async function saveCluster(path: string, firstFrame: BackupFrame, readFrame: ReadFrame): Promise<Corruption[]> {
  const temporaryDirectory = join(path, 'other-nodes');
  const metadata: CatalogChange[] = [];
  const directories: NodeDirectory[] = [];
  for (let { kind, body } = firstFrame; kind !== BackupFrameKind.end; { kind, body } = await readFrame()) {
    if (kind === BackupFrameKind.values) {
      metadata.push(...(JSON.parse(body.toString()) as CatalogChange[]));
      continue;
    }
    if (kind !== BackupFrameKind.node)
      throw new Error(`the backup has a frame of kind ${kind}; use the broker's version of leveret`);
    const nodePath = directories.length === 0 ? path : join(temporaryDirectory, String(directories.length));
    directories.push({ path: nodePath, queueIds: JSON.parse(body.toString()) as string[] });
    await saveStore(nodePath, await readFrame(), readFrame);
  }
  const corruption = await mergeNodeDirectories(directories, metadata);
  await rm(temporaryDirectory, { recursive: true, force: true });
  return corruption;
}

/** Writes `stream` as a data directory and verifies every record. `path` appears only once it is complete. */
export async function saveBackup(path: string, stream: AsyncIterable<Uint8Array>): Promise<IntegrityReport> {
  const target = resolve(path);
  if (existsSync(target) && (await readdir(target)).length > 0) {
    throw new Error(`${target} is not empty; choose a new directory`);
  }
  await mkdir(dirname(target), { recursive: true });
  const partial = await mkdtemp(`${target}.partial-`);
  const frames = readBackupFrames(stream);
  try {
    const readFrame = createFrameReader(frames);
    const firstFrame = await readFrame();
    const save = firstFrame.kind === BackupFrameKind.values ? saveCluster : saveStore;
    const mergeCorruption = (await save(partial, firstFrame, readFrame)) ?? [];
    const { messages, corruption } = await verifyDataDirectory(partial, false);
    await rename(partial, target);
    await syncDirectory(dirname(target));
    return { messages, corruption: [...mergeCorruption, ...corruption] };
  } finally {
    await frames.return();
    await rm(partial, { recursive: true, force: true });
  }
}
