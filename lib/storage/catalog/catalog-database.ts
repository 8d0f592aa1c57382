import { mkdir, readdir } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { Level } from 'level';
import { hasBit, setBit } from '../../memory/bits.ts';
import { iterateBatches } from '../../runtime/time-slicing.ts';
import type { CatalogItem } from './catalog.ts';
import { CHECKSUM_KEY, type CatalogChecksum } from '../format.ts';

const ITEMS_PER_ITERATION = 1000;
const KEY_BITS = 1 << 22;

/** A key with its new value as JSON, or with `undefined` to delete it. */
export type RawChange = readonly [key: string, json: string | undefined];

/** The CRC-32 of an item's key followed by its value, continued from `keyChecksum`. */
const computeItemChecksum = (keyChecksum: number, json: string | undefined): number =>
  json === undefined ? 0 : crc32(json, keyChecksum);

/**
 * One LevelDB database with its own integrity check. LevelDB has none: it skips the corrupt part of a log,
 * and does not check what it reads from its tables. So each write also stores the sum of the checksums of all items.
 */
export class CatalogDatabase {
  /** The number of writes so far. */
  serial = 0;
  private sum = 0;
  /** A Bloom filter of all keys ever stored, so that most new keys need no lookup. */
  private readonly seenKeys = new Uint8Array(KEY_BITS / 8);
  private readonly level: Level;

  private constructor(level: Level) {
    this.level = level;
  }

  static async open(path: string): Promise<CatalogDatabase> {
    await mkdir(path, { recursive: true, mode: 0o700 });
    // Without its CURRENT file, LevelDB would create a new database and delete the other files.
    const createIfMissing = !(await readdir(path)).some((name) => /\.(log|ldb)$/.test(name));
    const level = new Level(path, { createIfMissing, cacheSize: 1 << 19, writeBufferSize: 1 << 20, maxOpenFiles: 100 });
    await level.open().catch((error: Error) => Promise.reject((error.cause ?? error) as Error));
    return new CatalogDatabase(level);
  }

  /** Reads all items, and throws if they do not match the stored checksum. */
  async verifyChecksum(): Promise<void> {
    const json: string | undefined = await this.level.get(CHECKSUM_KEY);
    const savedChecksum = JSON.parse(json ?? '{ "serial": 0, "check": 0 }') as CatalogChecksum;
    for await (const items of this.readItems('')) {
      for (const [key, value] of items) {
        const keyChecksum = crc32(key);
        this.markSeen(keyChecksum);
        this.sum = (this.sum + computeItemChecksum(keyChecksum, value)) | 0;
      }
    }
    this.serial = savedChecksum.serial;
    if (!Number.isInteger(savedChecksum.serial) || savedChecksum.check !== this.checksum.check)
      throw new Error('checksum mismatch');
  }

  /** The items as they are at this call, in order. */
  readItems(prefix: string): AsyncGenerator<CatalogItem[], void> {
    // Without a prefix there is no seek, which would trust a table's index.
    const range = prefix === '' ? {} : { gte: prefix, lt: `${prefix}\u{10ffff}` };
    const iterator = this.level.iterator({ ...range, highWaterMarkBytes: 1 << 18 });
    return (async function* () {
      try {
        for (let items; (items = await iterator.nextv(ITEMS_PER_ITERATION)).length > 0;) {
          yield items.filter(([key]) => key !== CHECKSUM_KEY);
        }
      } finally {
        await iterator.close();
      }
    })();
  }

  /** Builds the batch for `changes`. Returns a function that commits and flushes it under a serial number. */
  async prepareWrite(changes: readonly RawChange[]): Promise<(serial: number) => Promise<void>> {
    const batch = this.level.batch();
    let difference = 0;
    for await (const changeBatch of iterateBatches(changes, ITEMS_PER_ITERATION)) {
      const seenKeys: string[] = [];
      for (const [key, json] of changeBatch) {
        const keyChecksum = crc32(key);
        if (this.markSeen(keyChecksum)) seenKeys.push(key);
        difference = (difference + computeItemChecksum(keyChecksum, json)) | 0;
        if (json === undefined) batch.del(key);
        else batch.put(key, json);
      }
      for (const [index, json] of (await this.level.getMany(seenKeys)).entries()) {
        difference = (difference - computeItemChecksum(crc32(seenKeys[index]), json)) | 0;
      }
    }
    return (serial) => {
      this.serial = serial;
      this.sum = (this.sum + difference) | 0;
      return batch.put(CHECKSUM_KEY, JSON.stringify(this.checksum)).write({ sync: true });
    };
  }

  /** Copies `source` into this empty database. `serial` is 0 until the last write, so a crash leaves it behind. */
  async copyDatabase(source: CatalogDatabase): Promise<void> {
    let pendingChanges: RawChange[] = [];
    for await (const items of source.readItems('')) {
      if (pendingChanges.push(...items) < 10 * ITEMS_PER_ITERATION) continue;
      await (
        await this.prepareWrite(pendingChanges)
      )(0);
      pendingChanges = [];
    }
    await (
      await this.prepareWrite(pendingChanges)
    )(source.serial);
  }

  close(): Promise<void> {
    return this.level.close();
  }

  /** Returns whether the key may have been stored before. */
  private markSeen(keyChecksum: number): boolean {
    const bit = keyChecksum % KEY_BITS;
    const wasSeen = hasBit(this.seenKeys, bit);
    setBit(this.seenKeys, bit);
    return wasSeen;
  }

  private get checksum(): CatalogChecksum {
    return { serial: this.serial, check: (this.sum + this.serial) | 0 };
  }
}
