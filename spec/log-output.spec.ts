import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { launchProcess, PROJECT_ROOT } from './support/command.ts';
import { waitUntil } from './support/wait-until.ts';

/**
 * Starts a process that logs `lineCount` lines of 1 kB, writes 'logged' to standard error, and then runs `epilogue`.
 */
function launchLogger(lineCount: number, epilogue: string) {
  const program = `
    import { createLogger } from '${PROJECT_ROOT}lib/support/logger.ts';
    const log = createLogger('info');
    for (let index = 0; index < ${lineCount}; index++) log.info({ index }, 'x'.repeat(1000));
    console.error('logged');
    ${epilogue}`;
  const run = launchProcess([process.execPath, '--input-type=module', '--eval', program]);
  run.child.stdout.pause();
  return run;
}

const parseLines = (output: string) =>
  output
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));

test('lines that standard output does not accept are dropped and counted, and the others stay intact', async () => {
  const run = launchLogger(5000, 'process.stdin.resume()');
  await waitUntil(() => run.printed.stderr.includes('logged'));
  run.child.stdout.resume();
  await waitUntil(() => run.printed.stdout.includes('droppedLineCount'));
  run.child.stdin.end();
  const lines = parseLines((await run.finished).stdout);
  const { droppedLineCount } = lines.pop();
  assert.ok(droppedLineCount > 0);
  assert.equal(
    lines.map(({ index }) => index),
    Array.from({ length: 5000 - droppedLineCount }, (_, index) => index),
  );
});

test('a process exits although nothing reads its standard output', async () => {
  const run = launchLogger(5000, '');
  await waitUntil(() => run.child.exitCode === 0);
  run.child.stdout.destroy();
  assert.match((await run.finished).stderr, 'logged');
});

test('pending lines are written before process.exit', async () => {
  const run = launchLogger(900, 'process.exit(1)');
  await waitUntil(() => run.printed.stderr.includes('logged'));
  run.child.stdout.resume();
  const { code, stdout } = await run.finished;
  assert.equal([code, parseLines(stdout).length], [1, 900]);
});

test.run();
