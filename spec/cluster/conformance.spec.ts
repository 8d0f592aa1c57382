import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { formatReport } from '../../conformance/harness/report.ts';
import { loadCases, runCases } from '../../conformance/harness/runner.ts';
import { withCluster } from '../support/cluster.ts';

test('every conformance case passes with its connections spread over three nodes', () =>
  withCluster(async ({ nodes }) => {
    async function restart() {
      await Promise.all(nodes.map((node) => node.kill('SIGTERM')));
      await Promise.all(nodes.map((node) => node.restart()));
    }
    const target = { urls: nodes.map(({ url }) => new URL(url)), managementUrl: new URL(nodes[0].httpUrl), restart };
    const results = await runCases(await loadCases(), target, 'leveret');
    const others = results.filter(({ status }) => status !== 'passed');
    assert.ok(results.length > 0 && others.length === 0, formatReport(others, true));
  }));

test.run();
