import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { launchProcess, PROJECT_ROOT } from '../support/command.ts';
import { createTempDirectory } from '../support/temp-files.ts';

const PASSING = `test('passes', () => {});`;
const FAULTS = {
  assertion: `test('a', () => { throw new Error('no'); }); test.run();`,
  'before-hook': `test.before(() => { throw new Error('no'); }); ${PASSING} test.run();`,
  'after-each-hook': `test.after.each(() => { throw new Error('no'); }); ${PASSING} test.run();`,
  'after-hook': `test.after(() => { throw new Error('no'); }); ${PASSING} test.run();`,
  'thrown-string': `test('a', () => { throw 'no'; }); test.run();`,
  'suite-never-run': `suite('forgotten')('a', () => {}); ${PASSING} test.run();`,
  only: `test.only('a', () => {}); ${PASSING} test.run();`,
  'no-tests': `test.run();`,
  hang: `test('a', () => new Promise(() => {})); test.run();`,
  'early-exit': `test('a', () => process.exit(0)); test.run();`,
};

function runSpecs(files: Record<string, string>, env = {}) {
  const cwd = createTempDirectory();
  mkdirSync(join(cwd, 'spec'));
  writeFileSync(join(cwd, 'package.json'), '{ "type": "module" }');
  for (const [name, body] of Object.entries(files)) {
    const source = `import { suite, test } from 'uvu';\n${body}`;
    writeFileSync(join(cwd, 'spec', `${name}.spec.ts`), source);
  }
  return launchProcess([process.execPath, `${PROJECT_ROOT}spec/runner/main.ts`], { cwd, env }).finished;
}

test('every way in which uvu would pass a broken file is a failure', async () => {
  const files = { ...FAULTS, good: `${PASSING} test.run();` };
  const { code, stdout } = await runSpecs(files, { SPEC_TEST_TIMEOUT_MS: '100' });
  for (const name of Object.keys(FAULTS)) assert.match(stdout, `FAIL spec/${name}.spec.ts`);
  assert.match(stdout, 'ok   spec/good.spec.ts');
  assert.match(stdout, /\n2 passed, 10 failed\n$/);
  assert.is(code, 1);
});

test('skipped tests are reported and counted, and a file with only skipped tests passes', async () => {
  const skipped = `import { skipUnless } from '${import.meta.resolve('../support/skip.ts')}';
    skipUnless(false, 'needs a GPU', test)('renders', () => { throw new Error('no'); });`;
  const { code, stdout } = await runSpecs({
    mixed: `${skipped} skipUnless(true, 'unused', test)('runs', () => {}); test.run();`,
    'only-skips': `${skipped} test.run();`,
  });
  for (const name of ['mixed', 'only-skips']) assert.match(stdout, `skip spec/${name}.spec.ts: renders (needs a GPU)`);
  assert.match(stdout, /\n1 passed, 0 failed, 2 skipped\n$/);
  assert.is(code, 0);
});

test('a file that spins is killed', async () => {
  const { code, stdout } = await runSpecs({ spin: 'for (;;);' }, { SPEC_FILE_TIMEOUT_MS: '300' });
  assert.match(stdout, 'timed out');
  assert.is(code, 1);
});

test('finding no file is a failure', async () => {
  assert.is((await runSpecs({})).code, 1);
});

test.run();
