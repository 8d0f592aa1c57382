import { readdir } from 'node:fs/promises';
import type { Suite, TestCase } from './suite.ts';
import { TestContext, SkipError } from './test-context.ts';
import type { BrokerKind, TargetBroker } from './target.ts';
import { withTimeout } from './async.ts';

const CASE_TIMEOUT_MS = 120_000;

/** `differs` is a pass in which the broker's documented behaviour differs from Leveret's. */
export type TestStatus = 'passed' | 'differs' | 'skipped' | 'failed';
export type TestResult = { area: string; name: string; status: TestStatus; details: string; differences: string[] };

export async function loadCases(): Promise<TestCase[]> {
  const directory = new URL('../areas/', import.meta.url);
  const files = (await readdir(directory)).filter((file) => file.endsWith('.ts')).toSorted();
  const modules: { area: Suite }[] = await Promise.all(files.map((file) => import(new URL(file, directory).href)));
  return modules.flatMap(({ area }) => area.cases);
}

/** The message, and the line of the case that it came from. */
function formatFailure(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const line = /areas\/[\w-]+\.ts:\d+/.exec(error.stack ?? '')?.[0];
  return line ? `${line}: ${error.message}` : error.message;
}

async function runCase({ area, name, run }: TestCase, context: TestContext): Promise<TestResult> {
  let status: TestStatus;
  let details = '';
  try {
    await withTimeout('the case to end', run(context), CASE_TIMEOUT_MS);
    status = context.differsFromLeveret ? 'differs' : 'passed';
  } catch (error) {
    status = error instanceof SkipError ? 'skipped' : 'failed';
    details = error instanceof SkipError ? error.message : formatFailure(error);
  }
  await context.tearDown();
  return { area, name, status, details, differences: [...context.differences] };
}

/** Runs `jobs` cases concurrently, then the `isSerial` cases sequentially. Results are in the order of `cases`. */
export async function runCases(
  cases: TestCase[],
  target: TargetBroker,
  brokerKind: BrokerKind,
  jobs = 32,
): Promise<TestResult[]> {
  const results: TestResult[] = [];
  const runWorker = async (pendingCases: TestCase[]): Promise<void> => {
    for (let next; (next = pendingCases.shift());) {
      const index = cases.indexOf(next);
      results[index] = await runCase(next, new TestContext(target, brokerKind, index));
    }
  };
  const concurrentCases = cases.filter(({ isSerial }) => !isSerial);
  await Promise.all(Array.from({ length: jobs }, () => runWorker(concurrentCases)));
  await runWorker(cases.filter(({ isSerial }) => isSerial));
  return results;
}
