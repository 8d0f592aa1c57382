import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { join } from 'node:path';
import { getHeapStatistics } from 'node:v8';

/** The most that V8 adds to `heap_size_limit` for the young generation, which long-lived objects cannot use. */
const MAX_YOUNG_GENERATION_BYTES = 96 << 20;

function readOptionalFile(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/**
 * Returns the lowest memory limit of the process's cgroup and its ancestors, in cgroup v1 or v2, or Infinity.
 * `process.constrainedMemory()` omits the ancestors, where a systemd slice or a Kubernetes pod has its limit.
 */
export function getCgroupMemoryLimit(rootDirectory = '/'): number {
  const memberships = readOptionalFile(join(rootDirectory, 'proc/self/cgroup'));
  let limitBytes = Infinity;
  for (const [, controllers, path] of memberships.matchAll(/^\d+:([^:]*):(.*)$/gm)) {
    const isV1 = controllers.split(',').includes('memory');
    if (!isV1 && controllers !== '') continue;
    const mountPoint = join(rootDirectory, 'sys/fs/cgroup', isV1 ? 'memory' : '');
    const segments = path.split('/');
    for (let depth = segments.length; depth > 0; depth--) {
      for (const fileName of isV1 ? ['memory.limit_in_bytes'] : ['memory.max', 'memory.high']) {
        const value = Number(readOptionalFile(join(mountPoint, ...segments.slice(0, depth), fileName)));
        if (value > 0) limitBytes = Math.min(limitBytes, value);
      }
    }
  }
  return limitBytes;
}

export function getUsableMemoryBytes(): number {
  return Math.min(getCgroupMemoryLimit(), process.constrainedMemory() || Infinity, totalmem());
}

/** Returns the size of the old generation at which V8 aborts the process. */
export function getHeapLimitBytes(): number {
  const totalBytes = getHeapStatistics().heap_size_limit;
  return Math.max(totalBytes - MAX_YOUNG_GENERATION_BYTES, 0.4 * totalBytes);
}
