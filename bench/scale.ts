import { Argument, Command } from 'commander';
import { type Case, type Measurements, SINGLE_NODE_CASES } from './cases.ts';
import { CLUSTER_CASES } from './cluster-cases.ts';
import { FEATURE_CASES } from './feature-cases.ts';
import { useTemporaryDirectory } from './temp-directory.ts';
import { SOAK } from './soak/soak.ts';

const DEFAULT_CASES = { ...SINGLE_NODE_CASES, ...FEATURE_CASES, ...CLUSTER_CASES };
const CASES: Record<string, Case> = { ...DEFAULT_CASES, soak: SOAK };

const COLUMNS: [title: string, figure: keyof Measurements, digits: number][] = [
  ['Time, s', 'seconds', 1],
  ['Peak, MB', 'megabytes', 0],
  ['At rest, MB', 'restingMegabytes', 0],
  ['Restart, s', 'restartSeconds', 1],
  ['Its peak, MB', 'restartMegabytes', 0],
  ['Longest wait, ms', 'waitMs', 0],
  ['Late, ms', 'lateMs', 0],
  ['Rate, %', 'ratePercent', 0],
];

const program = new Command('npm run bench:scale --')
  .description(
    'Measures memory, restarts and the delay to other clients, on brokers that it starts itself. Needs Linux.',
  )
  .addArgument(new Argument('[case...]', 'run only these; soak runs only when named').choices(Object.keys(CASES)))
  .option('--tenth', 'at a tenth of each size')
  .parse();

function printRow(name: string, size: string, cells: string[]): void {
  const paddedCells = cells.map((cell, index) => cell.padStart(COLUMNS[index][0].length));
  console.log([name.padEnd(16), size.padEnd(20), ...paddedCells].join('  ').trimEnd());
}

useTemporaryDirectory();

printRow(
  'Case',
  'Size',
  COLUMNS.map(([title]) => title),
);
for (const name of program.args.length > 0 ? program.args : Object.keys(DEFAULT_CASES)) {
  const { size: fullSize = 0, unit, measure } = CASES[name];
  const size = program.opts().tenth ? fullSize / 10 : fullSize;
  const measurements = await measure(size);
  const cells = COLUMNS.map(([, key, digits]) => measurements[key]?.toFixed(digits) ?? '');
  printRow(name, unit ? `${size.toLocaleString('en-US')} ${unit}` : '', cells);
}
