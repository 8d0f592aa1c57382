import { readFile, writeFile } from 'node:fs/promises';
import { buffer, text as readText } from 'node:stream/consumers';
import type { Command } from 'commander';
import type { ImportReport } from '../../management/api-types.ts';
import { buildPath } from './api-client.ts';
import { createSuccessResult, registerApiCommand } from './operator-command.ts';
import { escapeControlCharacters } from './output.ts';

type Scope = { vhost?: string };

function getDefinitionsPath({ vhost }: Scope): string {
  return vhost === undefined ? '/definitions' : buildPath`/definitions/${vhost}`;
}

function formatImportReport({ imported, warnings }: ImportReport): string {
  const counts = Object.entries(imported).map(([kind, count]) => `${kind.replace('_', ' ')}: ${count}`);
  const summary = counts.length > 0 ? `Imported ${counts.join(', ')}.` : 'The file defines nothing.';
  return [summary, ...warnings.map((warning) => `Warning: ${escapeControlCharacters(warning)}`)].join('\n');
}

/** A reviver for JSON that is only written out again. As a number, a 64-bit integer would be rounded. */
const keepNumberSource = (_key: string, value: unknown, { source }: { source?: string } = {}): unknown =>
  typeof value === 'number' ? JSON.rawJSON(source!) : value;

export function addDefinitions(program: Command): void {
  const group = program.command('definitions').description("import and export definitions, in RabbitMQ's format");

  registerApiCommand<Scope>(
    group
      .command('import')
      .argument('<file>', 'an export of Leveret or RabbitMQ; - is standard input')
      .description('check a whole file, then merge it into the broker')
      .option('--vhost <name>', "import one virtual host's export into this one"),
    async (api, scope, file) => {
      const content = await (file === '-' ? buffer(process.stdin) : readFile(file));
      const report = await api.send<ImportReport | undefined>(
        'POST',
        `${getDefinitionsPath(scope)}?report=true`,
        content,
      );
      return report ? { json: report, text: formatImportReport(report) } : createSuccessResult('Imported.');
    },
  );

  registerApiCommand<Scope, [string?]>(
    group
      .command('export')
      .argument('[file]', 'by default, standard output')
      .description('write out users, virtual hosts, policies, exchanges, queues and bindings')
      .option('--vhost <name>', 'only this virtual host, without users'),
    async (api, scope, file) => {
      const definitions = JSON.parse(
        await readText(api.download('GET', getDefinitionsPath(scope), 'json')),
        keepNumberSource,
      ) as object;
      const text = JSON.stringify(definitions, null, 2);
      if (file === undefined || file === '-') return { json: definitions, text };
      await writeFile(file, `${text}\n`, { mode: 0o600 }); // It holds password hashes.
      return createSuccessResult(`Wrote ${file}.`);
    },
  );
}
