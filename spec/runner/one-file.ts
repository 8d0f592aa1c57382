// Runs one spec file. uvu's own result is not trusted: it passes a file whose hook threw or whose
// suite was never run. Here every test that was declared and did not pass is a failure.
import { registerHooks } from 'node:module';
import { pathToFileURL } from 'node:url';
import { skippedTests } from '../support/skip.ts';

type RunSuite = () => Promise<[errors: string | true, passed: number]>;

const suites: RunSuite[] = [];
// uvu queues its suites here and leaves running them to us.
Object.assign(globalThis, { UVU_DEFER: 1, UVU_QUEUE: [suites] });
const { declared } = await import('./strict-uvu.ts');
const STRICT_UVU = import.meta.resolve('./strict-uvu.ts');
registerHooks({ resolve: (specifier, context, next) => next(specifier === 'uvu' ? STRICT_UVU : specifier, context) });

await import(pathToFileURL(process.argv[2]).href);
if (declared.length + skippedTests.length === 0) throw new Error('the file declares no test');

let passed = 0;
for (const runSuite of suites) {
  const [errors, passedInSuite] = await runSuite();
  if (errors !== true) console.log(errors);
  passed += passedInSuite;
}
for (const test of declared.filter(({ hasStarted }) => !hasStarted)) {
  console.log(`Never ran (a hook failed, or run() is missing): ${test.name}`);
}
// An empty write calls back once the earlier output is flushed.
process.stdout.write('', () => {
  process.send!({ passed, failed: declared.length - passed, skipped: skippedTests }, () => process.exit(0));
});
