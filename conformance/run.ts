import { exec } from 'node:child_process';
import { promisify } from 'node:util';
import { Command, InvalidArgumentError } from 'commander';
import { formatReport } from './harness/report.ts';
import { loadCases, runCases } from './harness/runner.ts';
import { getDefaultManagementUrl, identifyBroker, type TargetBroker } from './harness/target.ts';

type Flags = {
  area?: string[];
  name?: string;
  management?: URL | false;
  restart?: string;
  jobs?: number;
  verbose?: true;
};

function parseUrl(text: string, scheme: 'amqp' | 'http'): URL {
  const url = URL.parse(text);
  if (url?.protocol === `${scheme}:` || url?.protocol === `${scheme}s:`) return url;
  throw new InvalidArgumentError(`It must be a URL that starts with ${scheme}:// or ${scheme}s://.`);
}

function parseJobs(text: string): number {
  if (/^[1-9]\d{0,2}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be an integer from 1 to 999.');
}

const program: Command = new Command('npm run conformance --')
  .description('Checks that a broker behaves as RabbitMQ clients expect. The user must be an administrator.')
  .argument('<url...>', 'an AMQP URL for each node', (text, urls?: URL[]) => [...(urls ?? []), parseUrl(text, 'amqp')])
  .option('--area <names>', 'run only these areas, separated by commas', (text) => text.split(','))
  .option('--name <text>', 'run only the cases whose name contains this')
  .option('--management <url>', 'the HTTP API (default: the AMQP port + 10000)', (text) => parseUrl(text, 'http'))
  .option('--no-management', 'skip the cases that need the HTTP API')
  .option('--restart <command>', 'a shell command that restarts the broker and returns when it is ready')
  .option('--jobs <count>', 'cases to run at a time (default: 32)', parseJobs)
  .option('--verbose', 'list every case')
  .parse();

const flags = program.opts<Flags>();
const urls: URL[] = program.processedArgs[0];

const allCases = await loadCases();
const areas = new Set(allCases.map(({ area }) => area));
const unknownArea = flags.area?.find((area) => !areas.has(area));
if (unknownArea !== undefined) program.error(`error: no area '${unknownArea}'; there are ${[...areas].join(', ')}`);
const cases = allCases.filter(
  ({ area, name }) =>
    (flags.area?.includes(area) ?? true) && name.toLowerCase().includes(flags.name?.toLowerCase() ?? ''),
);
if (cases.length === 0) program.error(`error: no case has '${flags.name}' in its name`);

const [{ brokerKind, title }] = await Promise.all(
  urls.map((url) => identifyBroker(url).catch((error: Error) => program.error(`error: ${url.host}: ${error.message}`))),
);

const target: TargetBroker = { urls };
if (flags.management !== false) {
  if (!flags.management && Number(urls[0].port) > 55_535) program.error('error: give --management or --no-management');
  const managementUrl = (target.managementUrl = flags.management ?? getDefaultManagementUrl(urls[0]));
  await fetch(managementUrl, { method: 'HEAD', signal: AbortSignal.timeout(10_000) }).catch(() =>
    program.error(`error: no HTTP API responds at ${managementUrl.host}; give --management or --no-management`),
  );
}
const { restart } = flags;
if (restart) target.restart = () => promisify(exec)(restart);

console.log(`${title}: ${cases.length} cases`);
const results = await runCases(cases, target, brokerKind, flags.jobs);
console.log(formatReport(results, flags.verbose));
process.exitCode = results.some(({ status }) => status === 'failed') ? 1 : 0;
