import type { TestResult, TestStatus } from './runner.ts';

const COLUMNS: TestStatus[] = ['passed', 'differs', 'skipped', 'failed'];

function formatResult({ area, name, status, details: note, differences }: TestResult): string {
  const differenceLabels = differences.map((id) => ` [${id}]`).join('');
  const details = note === '' ? '' : `\n${note.trimEnd().replace(/^/gm, '    ')}`;
  return `${status.padEnd(8)}${area}: ${name}${differenceLabels}${details}`;
}

function formatTable(results: TestResult[]): string[] {
  const areas = [...Map.groupBy(results, ({ area }) => area)];
  const width = Math.max('total'.length, ...areas.map(([name]) => name.length));
  const formatRow = (label: string, cells: (string | number)[]): string =>
    label.padEnd(width) + cells.map((cell) => String(cell).padStart(9)).join('');
  const countByStatus = (group: TestResult[]): number[] =>
    COLUMNS.map((column) => group.filter(({ status }) => status === column).length);
  const rows = areas.map(([name, group]) => formatRow(name, countByStatus(group)));
  return [formatRow('area', COLUMNS), ...rows, formatRow('total', countByStatus(results))];
}

/** The failures, or every case if `verbose`, and then the table by area. */
export function formatReport(results: TestResult[], verbose = false): string {
  const listed = results.filter(({ status }) => verbose || status === 'failed').map(formatResult);
  return [...listed, '', ...formatTable(results)].join('\n');
}
