export type SkippedTest = { title: string; reason: string };

/** The skips of this process's spec file, which the runner reports. */
export const skippedTests: SkippedTest[] = [];

/** Returns `test` if `condition` is true, and otherwise a function that records its test as skipped for `reason`. */
export function skipUnless<Handler>(
  condition: boolean,
  reason: string,
  test: (title: string, handler: Handler) => void,
): (title: string, handler: Handler) => void {
  return condition ? test : (title) => void skippedTests.push({ title, reason });
}
