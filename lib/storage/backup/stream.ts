import type { CatalogItem } from '../catalog/catalog.ts';
import type { Disk } from '../io/disk.ts';
import { METADATA_PREFIX } from '../format.ts';

export const BACKUP_TYPE = 'application/x-leveret-backup';

/** The key of a `BackupOrigin` value, in a directory that came from a cluster and has not been served since. */
export const BACKUP_ORIGIN_KEY = 'backup-origin';
/** `cluster` is the id of the cluster whose nodes may start on the directory. A detached directory has none. */
export type BackupOrigin = { cluster?: string };

/**
 * A backup is a series of frames: a kind (u8), a length (u32, little-endian) and that many bytes. A store's is `items`,
 * then each `file` and its `bytes`, then `end`. A cluster's is `values`, then for each source a `node` frame with the
 * ids of the selected queues and that node's store, then `end`. Either may end early with `error` and its message.
 */
export const BackupFrameKind = { items: 1, file: 2, bytes: 3, end: 4, values: 5, node: 6, error: 7 } as const;
export type BackupFrame = { kind: number; body: Buffer };
const FRAME_HEADER_BYTES = 5;
const CHUNK_BYTES = 1 << 20;

/** A crash-consistent snapshot: the catalog's items, and each file's length at the same instant. */
export type StoreSnapshot = {
  items: AsyncIterable<CatalogItem[]>;
  files: { name: string; bytes: number }[];
  /** Allows the files to be deleted again. */
  release(): void;
};

function allocateFrame(kind: number, length: number): Buffer {
  const frame = Buffer.allocUnsafe(FRAME_HEADER_BYTES + length);
  frame.writeUInt8(kind);
  frame.writeUInt32LE(length, 1);
  return frame;
}

function encodeStringFrame(kind: number, payload: string): Buffer {
  const frame = allocateFrame(kind, Buffer.byteLength(payload));
  frame.write(payload, FRAME_HEADER_BYTES);
  return frame;
}

export const encodeJsonFrame = (kind: number, value: unknown): Buffer => encodeStringFrame(kind, JSON.stringify(value));

export async function* generateBackupFrames(
  disk: Disk,
  createSnapshot: () => Promise<StoreSnapshot>,
  excludedPrefixes: readonly string[],
): AsyncGenerator<Buffer, void> {
  const isBackedUp = ([key]: CatalogItem): boolean =>
    !excludedPrefixes.some((prefix) => key.startsWith(METADATA_PREFIX + prefix));
  const snapshot = await createSnapshot();
  try {
    for await (const items of snapshot.items) yield encodeJsonFrame(BackupFrameKind.items, items.filter(isBackedUp));
    for (const { name, bytes } of snapshot.files) {
      yield encodeStringFrame(BackupFrameKind.file, name);
      for (let position = 0; position < bytes; position += CHUNK_BYTES) {
        const frame = allocateFrame(BackupFrameKind.bytes, Math.min(CHUNK_BYTES, bytes - position));
        const buffer = frame.subarray(FRAME_HEADER_BYTES);
        if ((await disk.read(name, position, buffer)) < buffer.length)
          throw new Error(`${name} is truncated: expected ${bytes} bytes`);
        yield frame;
      }
    }
    yield encodeStringFrame(BackupFrameKind.end, '');
  } finally {
    snapshot.release();
  }
}

export async function* readBackupFrames(stream: AsyncIterable<Uint8Array>): AsyncGenerator<BackupFrame, void> {
  let chunks: Uint8Array[] = [];
  let bytes = 0;
  let neededBytes = FRAME_HEADER_BYTES;
  for await (const chunk of stream) {
    chunks.push(chunk);
    if ((bytes += chunk.length) < neededBytes) continue;
    let remaining = Buffer.concat(chunks);
    for (;;) {
      neededBytes = FRAME_HEADER_BYTES + (remaining.length < FRAME_HEADER_BYTES ? 0 : remaining.readUInt32LE(1));
      if (remaining.length < neededBytes) break;
      yield { kind: remaining[0], body: remaining.subarray(FRAME_HEADER_BYTES, neededBytes) };
      remaining = remaining.subarray(neededBytes);
    }
    chunks = [remaining];
    bytes = remaining.length;
  }
}
