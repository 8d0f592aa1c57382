import { Slab } from '../../memory/slab.ts';
import type { Disk } from '../io/disk.ts';

const READ_BYTES = 1 << 20;

/**
 * Has the kernel set up pages for the later half of a new, sparse file by reading it, while the writer
 * fills the first. On a virtual machine, getting fresh pages is most of the cost of a large write.
 */
export async function prefaultSecondHalf(disk: Disk, name: string, bytes: number): Promise<void> {
  const buffer = Slab.acquire(READ_BYTES);
  try {
    for (let position = bytes - READ_BYTES; position >= bytes / 2; position -= READ_BYTES) {
      await disk.read(name, position, buffer.getRange(0, READ_BYTES));
    }
  } catch {
    // Prefaulting is only an optimization; the writer reports any error of the file.
  }
  buffer.release();
}
