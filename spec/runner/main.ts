// Usage: npm run spec -- [part of a path …]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { SkippedTest } from '../support/skip.ts';

type TestCounts = { passed: number; failed: number; skipped: SkippedTest[] };

const FILE_CONCURRENCY = 2;
const FILE_TIMEOUT_MS = Number(process.env.SPEC_FILE_TIMEOUT_MS ?? 300_000);
const ONE_FILE = join(import.meta.dirname, 'one-file.ts');

const cleanUps = new Set<() => void>();
process.on('exit', () => cleanUps.forEach((cleanUp) => cleanUp()));
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));

/** Each file leads a process group, so no broker, etcd or browser outlives it. */
function killGroup(leader: number) {
  try {
    process.kill(-leader, 'SIGKILL');
  } catch {
    // All of them have ended already.
  }
}

async function runFile(file: string): Promise<TestCounts> {
  const startedAt = performance.now();
  const tempDirectory = mkdtempSync(join(tmpdir(), 'spec-'));
  const child = spawn(process.execPath, [ONE_FILE, file], {
    detached: true,
    env: { ...process.env, TMPDIR: tempDirectory },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
  });
  const cleanUp = () => {
    killGroup(child.pid!);
    rmSync(tempDirectory, { recursive: true, force: true, maxRetries: 5 });
  };
  cleanUps.add(cleanUp);

  let output = '';
  let counts: TestCounts = { passed: 0, failed: 1, skipped: [] };
  for (const stream of [child.stdout!, child.stderr!]) {
    stream.setEncoding('utf8').on('data', (text) => (output += text));
  }
  child.on('message', (message) => (counts = message as TestCounts));
  child.on('exit', cleanUp);
  const timer = setTimeout(() => {
    output += `\nThe file timed out after ${FILE_TIMEOUT_MS} ms.`;
    killGroup(child.pid!);
  }, FILE_TIMEOUT_MS);
  const [code] = await once(child, 'close');
  clearTimeout(timer);
  cleanUps.delete(cleanUp);

  if (code !== 0) counts.failed ||= 1;
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  const status = counts.failed > 0 ? 'FAIL' : 'ok  ';
  console.log(`${status} ${file} (${counts.passed}/${counts.passed + counts.failed}, ${seconds} s)`);
  for (const { title, reason } of counts.skipped) console.log(`skip ${file}: ${title} (${reason})`);
  if (counts.failed > 0) console.log(output);
  return counts;
}

const filters = process.argv.slice(2);
const files = readdirSync('spec', { recursive: true, encoding: 'utf8' })
  .map((name) => join('spec', name))
  .filter((file) => file.endsWith('.spec.ts'))
  .filter((file) => filters.length === 0 || filters.some((filter) => file.includes(filter)))
  .sort();
const total: TestCounts = { passed: 0, failed: 0, skipped: [] };
if (files.length === 0) {
  console.log(`No spec file matches ${filters.join(' or ')}`);
  total.failed++;
}

const pendingFiles = files.values();
async function runPendingFiles() {
  for (const file of pendingFiles) {
    const { passed, failed, skipped } = await runFile(file);
    total.passed += passed;
    total.failed += failed;
    total.skipped.push(...skipped);
  }
}
await Promise.all(Array.from({ length: FILE_CONCURRENCY }, runPendingFiles));
const skippedSuffix = total.skipped.length > 0 ? `, ${total.skipped.length} skipped` : '';
console.log(`${total.passed} passed, ${total.failed} failed${skippedSuffix}`);
process.exitCode = total.failed > 0 ? 1 : 0;
