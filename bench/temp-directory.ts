import { rmSync } from 'node:fs';
import { createTempDirectory } from '../spec/support/temp-files.ts';

/** Has all temporary data go to one directory, which is removed even if the run is interrupted. */
export function useTemporaryDirectory(): void {
  const directory = (process.env.TMPDIR = createTempDirectory());
  process.on('exit', () => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
}
