import { isDeepStrictEqual } from 'node:util';
import type { Command } from 'commander';
import type { BindingInfo, ExchangeInfo, JsonObject, RouteTest } from '../../management/api-types.ts';
import { buildPath } from './api-client.ts';
import { addListCommand, createSuccessResult, registerApiCommand } from './operator-command.ts';
import { createPairsOption, createVhostOption, type VhostOptions } from './options.ts';
import { formatExchangeName, escapeControlCharacters, formatTable, type Columns } from './output.ts';

const BINDING_COLUMNS: Columns<BindingInfo> = {
  VHOST: (binding) => binding.vhost,
  SOURCE: (binding) => formatExchangeName(binding.source),
  KEY: (binding) => binding.routing_key,
  TO: (binding) => binding.destination_type,
  DESTINATION: (binding) => binding.destination,
  ARGUMENTS: (binding) => binding.arguments,
};

function describeRoute({ steps, queues }: RouteTest): string {
  const matched = steps.flatMap((step) => step.matched);
  const reached = queues.length > 0 ? `\n\nQueues: ${escapeControlCharacters(queues.join(', '))}` : '';
  return formatTable(matched, BINDING_COLUMNS, 'No binding matches.') + reached;
}

type NewExchange = VhostOptions & {
  type: string;
  transient?: true;
  autoDelete?: true;
  internal?: true;
  arg?: JsonObject;
};

export function addExchanges(program: Command): void {
  const group = program.command('exchanges').description('list, create and delete exchanges, and test routes');
  const addExchangeCommand = (verb: string, description: string) =>
    group.command(`${verb} <exchange>`).description(description).addOption(createVhostOption());

  addListCommand<ExchangeInfo>(group, {
    getVhostPath: (vhost) => buildPath`/exchanges/${vhost}`,
    columns: {
      VHOST: (exchange) => exchange.vhost,
      NAME: (exchange) => formatExchangeName(exchange.name),
      TYPE: (exchange) => exchange.type,
      DURABLE: (exchange) => exchange.durable,
      INTERNAL: (exchange) => exchange.internal,
      ARGUMENTS: (exchange) => exchange.arguments,
    },
  });

  registerApiCommand<NewExchange>(
    addExchangeCommand('create', 'create a durable exchange')
      .option('--type <type>', 'such as direct, fanout, topic or headers', 'direct')
      .option('--transient', 'delete it when the broker stops')
      .option('--auto-delete', 'delete it when its last binding goes')
      .option('--internal', 'take messages from other exchanges only')
      .addOption(createPairsOption('--arg', 'an argument, such as alternate-exchange=unrouted')),
    async (api, { vhost, type, transient, autoDelete = false, internal = false, arg = {} }, name) => {
      const body = { type, durable: !transient, auto_delete: autoDelete, internal, arguments: arg };
      await api.send('PUT', buildPath`/exchanges/${vhost}/${name}`, body);
      return createSuccessResult(`Exchange ${name} is ready.`);
    },
  );

  registerApiCommand<VhostOptions>(
    addExchangeCommand('delete', 'delete an exchange and its bindings'),
    async (api, { vhost }, name) => {
      await api.send('DELETE', buildPath`/exchanges/${vhost}/${name}`);
      return createSuccessResult(`Deleted exchange ${name}.`);
    },
  );

  registerApiCommand<VhostOptions & { header?: JsonObject }>(
    addExchangeCommand('route', 'show where a message would go, without publishing; fails if nowhere')
      .argument('[key]', 'the routing key', '')
      .addOption(createPairsOption('--header', 'a header of the message')),
    async (api, { vhost, header }, name, key) => {
      const target = buildPath`/exchanges/${vhost}/${formatExchangeName(name)}/route`;
      const test = await api.send<RouteTest>('POST', target, { routing_key: key, headers: header });
      return { json: test, text: describeRoute(test), failure: test.routed ? undefined : 'no queue would get it' };
    },
  );
}

type BindingOptions = VhostOptions & { toExchange?: true; arg?: JsonObject };

function getBindingsPath({ vhost, toExchange }: BindingOptions, source: string, destination: string): string {
  return buildPath`/bindings/${vhost}/e/${source}/${toExchange ? 'e' : 'q'}/${destination}`;
}

export function addBindings(program: Command): void {
  const group = program.command('bindings').description('list, create and delete bindings');
  const addBindingCommand = (verb: string, description: string) =>
    group
      .command(`${verb} <exchange> <destination>`)
      .argument('[key]', 'the binding key', '')
      .description(description)
      .addOption(createVhostOption())
      .option('--to-exchange', 'the destination is an exchange, not a queue')
      .addOption(createPairsOption('--arg', 'an argument, such as x-match=any'));

  addListCommand(group, { columns: BINDING_COLUMNS, getVhostPath: (vhost) => buildPath`/bindings/${vhost}` });

  registerApiCommand<BindingOptions>(
    addBindingCommand('create', 'add a binding'),
    async (api, options, source, destination, key) => {
      const body = { routing_key: key, arguments: options.arg ?? {} };
      await api.send('POST', getBindingsPath(options, source, destination), body);
      return createSuccessResult(`Bound ${destination} to ${source}.`);
    },
  );

  registerApiCommand<BindingOptions>(
    addBindingCommand('delete', 'remove a binding'),
    async (api, options, source, destination, key) => {
      const listPath = getBindingsPath(options, source, destination);
      const binding = (await api.get<BindingInfo[]>(listPath)).find(
        (candidate) => candidate.routing_key === key && isDeepStrictEqual(candidate.arguments, options.arg ?? {}),
      );
      if (!binding) throw new Error(`no binding from ${source} to ${destination} has that key and those arguments`);
      await api.send('DELETE', listPath + buildPath`/${binding.properties_key}`);
      return createSuccessResult(`Unbound ${destination} from ${source}.`);
    },
  );
}
