import { spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

export const PROJECT_ROOT = fileURLToPath(new URL('../..', import.meta.url));
/** Runs what is in dist/, so build first. */
export const LEVERET = [process.execPath, `${PROJECT_ROOT}bin/leveret.js`];

/** Starts a program and collects what it prints. `env` adds to this process's variables. */
export function launchProcess([program, ...args]: string[], options: SpawnOptions = {}) {
  const env = { ...process.env, ...options.env };
  const child = spawn(program, args, { ...options, env, stdio: 'pipe' });
  const printed = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (printed.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (printed.stderr += text));
  const finished = once(child, 'close').then(([code]) => ({ code, ...printed }));
  return { child, printed, finished };
}

/** Runs `leveret …args` to its end: `{ code, stdout, stderr }`. */
export function runLeveret(args: string[], options?: SpawnOptions) {
  return launchProcess([...LEVERET, ...args], options).finished;
}
