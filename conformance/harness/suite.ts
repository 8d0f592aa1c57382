import type { TestContext } from './test-context.ts';

export type TestCase = { area: string; name: string; run: (context: TestContext) => Promise<void>; isSerial: boolean };
type SuiteOptions = { extension?: string; isSerial?: boolean };

/** A group of cases. Every file in `areas/` exports one as `area`, and the runner finds it there. */
export class Suite {
  readonly name: string;
  readonly cases: TestCase[] = [];
  private readonly options: SuiteOptions;

  /** With `options.extension`, a row id in docs/compatibility.md, the cases run on Leveret only. */
  constructor(name: string, options: SuiteOptions = {}) {
    this.name = name;
    this.options = options;
  }

  addCase(name: string, body: TestCase['run']): void {
    const { extension, isSerial = false } = this.options;
    const run = async (context: TestContext): Promise<void> => {
      if (extension) context.onlyOnLeveret(extension);
      await body(context);
    };
    this.cases.push({ area: this.name, name, run, isSerial });
  }
}
