import { spawnSync } from 'node:child_process';
import { launchProcess } from './command.ts';
import { waitUntil } from './wait-until.ts';
import { createTempDirectory } from './temp-files.ts';

const UNSHARE = ['--user', '--map-root-user', '--mount'];

/** False where the system gives no user namespaces. */
export const canMountSmallDisk =
  spawnSync('unshare', [...UNSHARE, 'mount', '-t', 'tmpfs', 'none', createTempDirectory()]).status === 0;

/** A file system of its own, in a mount namespace that vanishes with the process that holds it. */
export async function withSmallDisk(sizeMib: number, use: (path: string) => Promise<unknown>) {
  const mountPoint = createTempDirectory();
  const script = 'mount -t tmpfs -o "size=$0m" none "$1" && echo mounted && exec cat';
  const namespaceProcess = launchProcess(['unshare', ...UNSHARE, 'sh', '-c', script, `${sizeMib}`, mountPoint]);
  try {
    await waitUntil(() => namespaceProcess.printed.stdout.includes('mounted'));
    await use(`/proc/${namespaceProcess.child.pid}/root${mountPoint}`);
  } finally {
    namespaceProcess.child.kill();
  }
}
