import { Option, type Command } from 'commander';
import { readVariable } from '../../config/variables.ts';
import { formatCount } from '../../support/pluralize.ts';
import { ApiClient, buildQuery, type ApiConnectionOptions } from './api-client.ts';
import { createVhostFilterOption } from './options.ts';
import { escapeControlCharacters, formatTable, type Columns } from './output.ts';

/** `json` is printed for scripts and `text` for people. With `failure`, the command then exits with 1. */
export type CommandResult = { json: unknown; text: string; failure?: string };

type ApiAction<Options, Args extends unknown[]> = (
  api: ApiClient,
  options: Options,
  ...args: Args
) => Promise<CommandResult>;

const LOGIN_VARIABLES = { url: 'LEVERET_URL', user: 'LEVERET_USER', password: 'LEVERET_PASSWORD' };

/** Commander reads only the plain variables, and not their `_FILE` forms. */
function applyLoginVariables(command: Command): void {
  for (const [key, name] of Object.entries(LOGIN_VARIABLES)) {
    const value = command.getOptionValueSource(key) === 'cli' ? undefined : readVariable(process.env, name);
    if (value !== undefined) command.setOptionValueWithSource(key, value, 'env');
  }
}

/** Adds the connection options to `command`, and sets `run` as its action. `args` are its positional arguments. */
export function registerApiCommand<Options = object, Args extends unknown[] = string[]>(
  command: Command,
  run: ApiAction<Options, Args>,
): void {
  command
    .optionsGroup('Connection and output:')
    .addOption(
      new Option('--url <url>', "the broker's HTTP port").env(LOGIN_VARIABLES.url).default('http://127.0.0.1:15672'),
    )
    .addOption(new Option('-u, --user <name>', 'who to log in as, by default guest').env(LOGIN_VARIABLES.user))
    .addOption(new Option('-p, --password <password>', "that user's password").env(LOGIN_VARIABLES.password))
    .option('--json', 'print JSON instead of text')
    .action(async () => {
      applyLoginVariables(command);
      const options = command.opts<ApiConnectionOptions & Options & { json?: true }>();
      const args = command.processedArgs as Args;
      const result = await run(new ApiClient(options), options, ...args).catch((error: Error) => {
        throw new Error(escapeControlCharacters(error.message));
      });
      console.log(options.json ? JSON.stringify(result.json, null, 2) : result.text);
      if (result.failure !== undefined) throw new Error(escapeControlCharacters(result.failure));
    });
}

export function createSuccessResult(message: string): CommandResult {
  return { json: { ok: true }, text: escapeControlCharacters(message) };
}

export function requireForceIfNotEmpty(messages: number, resourceName: string): void {
  if (messages > 0)
    throw new Error(`${resourceName} holds ${formatCount(messages, 'message')}; --force deletes it anyway`);
}

/** Adds the subcommand that runs when `group` is given none. A mistyped one is not taken for its argument. */
export function addDefaultCommand(group: Command, name: string, description: string): Command {
  group.hook('preSubcommand', () => {
    const [subcommand = name] = group.args;
    const known = group.commands.map((command) => command.name());
    if (subcommand.startsWith('-') || known.includes(subcommand)) return;
    group.error(
      `error: unknown command '${escapeControlCharacters(subcommand)}'; '${group.name()}' has ${known.join(', ')}`,
    );
  });
  return group.command(name, { isDefault: true }).description(`${description} (the default)`);
}

type ListSpec<Row> = {
  columns: Columns<Row>;
  /** Returns the API path of one vhost's items, if the items belong to vhosts. */
  getVhostPath?: (vhost: string) => string;
};
type ListOptions = { vhost?: string; name?: string; sort?: string; reverse?: true };

/** Adds `list` as the default. The group's name is its path in the API. */
export function addListCommand<Row>(group: Command, { columns, getVhostPath }: ListSpec<Row>): void {
  const noun = group.name();
  const command = addDefaultCommand(group, 'list', `list ${noun}`)
    .option('--name <text>', 'only those whose name contains this')
    .option('--sort <field>', 'order by a field of the JSON output')
    .option('--reverse', 'reverse the order');
  if (getVhostPath) command.addOption(createVhostFilterOption());
  registerApiCommand<ListOptions>(command, async (api, { vhost, name, sort, reverse }) => {
    const target = getVhostPath && vhost !== undefined ? getVhostPath(vhost) : `/${noun}`;
    const rows = await api.get<Row[]>(target + buildQuery({ name, sort, sort_reverse: reverse }));
    return { json: rows, text: formatTable(rows, columns, `No ${noun}.`) };
  });
}
