import { readFileSync, writeFileSync } from 'node:fs';

/** `location` is a fraction of the file's length, or a string that the file contains. */
export function flipBit(path: string, location: number | string, bit = 0) {
  const bytes = readFileSync(path);
  const position = typeof location === 'number' ? Math.floor(location * bytes.length) : bytes.indexOf(location);
  bytes.writeUInt8(bytes.readUInt8(position) ^ (1 << bit), position);
  writeFileSync(path, bytes);
}
