import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { formatReport } from '../conformance/harness/report.ts';
import { loadCases, runCases } from '../conformance/harness/runner.ts';
import { withBrokerProcess } from './support/broker-process.ts';

const extractIds = (text: string, pattern: RegExp) =>
  [...new Set(Array.from(text.matchAll(pattern), ([, id]) => id))].sort();

test('Leveret passes every conformance case', () =>
  withBrokerProcess(async (broker) => {
    const restart = () => broker.kill('SIGTERM').then(() => broker.restart());
    const target = { urls: [new URL(broker.url)], managementUrl: new URL(broker.httpUrl), restart };
    const results = await runCases(await loadCases(), target, 'leveret');
    const failures = results.filter(({ status }) => status !== 'passed');
    assert.ok(results.length > 0 && failures.length === 0, formatReport(failures, true));
  }));

test('the differences that the cases mark are those that the docs list', () => {
  const cases = readdirSync('conformance/areas').map((file) => readFileSync(`conformance/areas/${file}`, 'utf8'));
  assert.equal(
    extractIds(readFileSync('docs/compatibility.md', 'utf8'), /^\| `([a-z][\w-]*)` +\|/gm),
    extractIds(cases.join(''), /(?:\.differs(?:<.*?>)?\(|\.onlyOnLeveret\(|\bextension:)\s*'([\w-]+)'/g),
  );
});

test.run();
