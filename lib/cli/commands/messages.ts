import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, InvalidArgumentError } from 'commander';
import type { BrowsedMessage, Job, JsonObject, MessagePage, PublishResult } from '../../management/api-types.ts';
import { PROPERTY_NAMES } from '../../management/messages/property-names.ts';
import { formatCount } from '../../support/pluralize.ts';
import { buildPath, buildQuery, type ApiClient } from './api-client.ts';
import { registerApiCommand } from './operator-command.ts';
import { parseInteger, createPairsOption, splitPair, createVhostOption, type VhostOptions } from './options.ts';
import { formatByteSize, formatExchangeName, formatKeyValues, escapeControlCharacters } from './output.ts';

const PROGRESS_INTERVAL_MS = 200;

type PublishOptions = VhostOptions & { header?: JsonObject; property?: JsonObject; transient?: true };

/** Validates the name, since the API ignores unknown properties. The API parses numbers from strings. */
function parseProperty(text: string, previous: JsonObject = {}): JsonObject {
  const [name, value] = splitPair(text);
  const known = PROPERTY_NAMES.map(([, inApi]): string => inApi).filter((apiName) => apiName !== 'headers');
  if (!known.includes(name)) throw new InvalidArgumentError(`The properties are ${known.join(', ')}.`);
  return { ...previous, [name]: value };
}

export function addPublish(program: Command): void {
  const command = program
    .command('publish')
    .description('publish a persistent message; fails if no queue takes it')
    .argument('<exchange>', 'amq.default sends to the queue that the key names')
    .argument('<key>', 'the routing key')
    .argument('[payload]', 'by default, standard input')
    .addOption(createVhostOption())
    .addOption(createPairsOption('--header', 'a header'))
    .addOption(
      createPairsOption('--property', 'a property, such as content_type=application/json').argParser(parseProperty),
    )
    .option('--transient', 'do not keep it over a restart');
  registerApiCommand<PublishOptions, [string, string, string?]>(
    command,
    async (api, options, exchange, key, payload) => {
      const body = payload === undefined ? await buffer(process.stdin) : Buffer.from(payload);
      const target = buildPath`/exchanges/${options.vhost}/${formatExchangeName(exchange)}/publish`;
      const result = await api.send<PublishResult>('POST', target, {
        routing_key: key,
        payload: body.toString('base64'),
        payload_encoding: 'base64',
        properties: { delivery_mode: options.transient ? 1 : 2, headers: options.header, ...options.property },
      });
      if (result.routed) return { json: result, text: 'Published.' };
      return { json: result, text: 'Not routed.', failure: 'no queue took the message' };
    },
  );
}

function formatMessage(message: BrowsedMessage): string {
  const { headers = {}, ...properties } = message.properties;
  const encoding = message.payload_encoding === 'base64' ? 'base64' : 'utf8';
  const isTruncated = Buffer.byteLength(message.payload, encoding) < message.payload_bytes;
  const head = formatKeyValues({
    Id: message.id,
    Exchange: formatExchangeName(message.exchange),
    Key: message.routing_key,
    Redelivered: message.redelivered || undefined,
    Properties: properties,
    Headers: headers,
    Payload:
      formatByteSize(message.payload_bytes) +
      (encoding === 'base64' ? ', in base64' : '') +
      (isTruncated ? ', truncated' : ''),
  });
  return [head, ...message.payload.split(/\r?\n/).map((line) => `  ${escapeControlCharacters(line)}`)].join('\n');
}

export function addPeek(program: Command): void {
  const command = program
    .command('peek <queue>')
    .description('show ready messages without consuming or marking them')
    .addOption(createVhostOption())
    .option('-n, --count <number>', 'how many to show', parseInteger, 10)
    .option('--after <id>', 'start after this message')
    .option('--truncate <bytes>', 'show this much of each payload', parseInteger, 50_000);
  registerApiCommand<VhostOptions & { count: number; after?: string; truncate: number }>(
    command,
    async (api, { vhost, count, after, truncate }, queue) => {
      const page = await api.get<MessagePage>(
        buildPath`/queues/${vhost}/${queue}/messages` + buildQuery({ count, after, truncate }),
      );
      const hints = page.next === null ? [] : [`For more, add --after ${page.next}`];
      const { snapshot } = page;
      if (snapshot?.messages_ready) {
        hints.push(
          `To redrive only the ${formatCount(snapshot.messages_ready, 'message')} ready now, add --snapshot ${snapshot.token}`,
        );
      }
      return { json: page, text: [...page.items.map(formatMessage), ...hints].join('\n\n') || 'No ready messages.' };
    },
  );
}

async function waitForJob(api: ApiClient, started: Job): Promise<Job> {
  const showProgress = (line: string) => process.stderr.isTTY && process.stderr.write(`\r\x1b[K${line}`);
  let job = started;
  for (let pauseMs = 10; job.state === 'running'; pauseMs = Math.min(pauseMs * 2, PROGRESS_INTERVAL_MS)) {
    showProgress(`${job.done + job.skipped} of ${job.total}`);
    await sleep(pauseMs);
    job = await api.get<Job>(buildPath`/jobs/${job.id}`);
  }
  showProgress('');
  return job;
}

export function addRedrive(program: Command): void {
  const command = program
    .command('redrive <queue>')
    .description('move dead letters back to their source queues; fails if any is left')
    .argument('[ids...]', 'only these messages, as peek names them')
    .addOption(createVhostOption())
    .option('--to <queue>', 'move them to this queue instead')
    .option('--snapshot <token>', 'only the messages that were ready when peek printed this token');
  registerApiCommand<VhostOptions & { to?: string; snapshot?: string }, [string, string[]]>(
    command,
    async (api, { vhost, to, snapshot }, queue, ids) => {
      const target = buildPath`/queues/${vhost}/${queue}/messages/${to === undefined ? 'redrive' : 'move'}`;
      const selection = ids.length > 0 ? { ids } : { all: true };
      const job = await waitForJob(
        api,
        await api.send<Job>('POST', target, { ...selection, snapshot, destination: to }),
      );
      const isComplete = job.state === 'done' && job.skipped === 0;
      return {
        json: job,
        text: `Moved ${job.done} of ${formatCount(job.total, 'message')}.`,
        failure: isComplete ? undefined : (job.reason ?? `the job was ${job.state}`),
      };
    },
  );
}
