import { Argument, type Command } from 'commander';
import type { PermissionBody, PermissionInfo, UserInfo, VhostInfo } from '../../management/api-types.ts';
import { buildPath } from './api-client.ts';
import { registerDirectoryCommand } from './data-directory.ts';
import { readNewPassword } from './new-password.ts';
import { addListCommand, createSuccessResult, registerApiCommand, requireForceIfNotEmpty } from './operator-command.ts';
import { parseInteger, createVhostOption, type VhostOptions } from './options.ts';
import { escapeControlCharacters } from './output.ts';

const TAGS_HELP = 'separated by commas: administrator, monitoring, policymaker, management, impersonator';
const PROTECTION_COMMANDS = [
  ['protect', 'POST', 'protected'],
  ['unprotect', 'DELETE', 'not protected'],
];

function addResetAdministrator(group: Command): void {
  const command = group
    .command('reset-administrator <name>')
    .description('on a stopped node, make a user an administrator with a password from standard input');
  registerDirectoryCommand(command, async (dataDir) => {
    const { hashPassword } = await import('../../auth/passwords.ts');
    const { requestAdministratorReset } = await import('../../broker/definitions/administrator-reset.ts');
    const { withDataDirectory } = await import('../../storage/verify.ts');
    const [name] = command.args;
    const nameBytes = Buffer.byteLength(name);
    if (nameBytes === 0 || nameBytes > 255) throw new Error(`the name must have 1 to 255 bytes, not ${nameBytes}`);
    const credential = await hashPassword(await readNewPassword());
    await withDataDirectory(dataDir, false, (store) => requestAdministratorReset(store, { name, credential }));
    return escapeControlCharacters(
      `When the node of ${dataDir} starts, ${name} becomes an administrator with this password.`,
    );
  });
}

export function addUsers(program: Command): void {
  const group = program.command('users').description('list, create, change and delete users');

  addListCommand<UserInfo>(group, { columns: { NAME: (user) => user.name, TAGS: (user) => user.tags.join(', ') } });

  registerApiCommand<{ tags: string }>(
    group
      .command('create <name>')
      .description('create a user, reading the password from standard input')
      .option('--tags <tags>', TAGS_HELP, ''),
    async (api, { tags }, name) => {
      const users = await api.get<UserInfo[]>('/users');
      if (users.some((user) => user.name === name)) throw new Error(`user ${name} exists already`);
      await api.send('PUT', buildPath`/users/${name}`, { tags, password: await readNewPassword() });
      return createSuccessResult(`Created user ${name}. Give access with: leveret permissions set ${name}`);
    },
  );

  registerApiCommand(
    group.command('set-password <name>').description('change a password, reading it from standard input'),
    async (api, _options, name) => {
      const { tags } = await api.get<UserInfo>(buildPath`/users/${name}`);
      await api.send('PUT', buildPath`/users/${name}`, { tags, password: await readNewPassword() });
      return createSuccessResult(`Changed the password of ${name}.`);
    },
  );

  registerApiCommand(
    group.command('set-tags <name>').argument('<tags>', TAGS_HELP).description("replace a user's tags"),
    async (api, _options, name, tags) => {
      // A body without the hash would remove the password.
      const { password_hash, hashing_algorithm } = await api.get<UserInfo>(buildPath`/users/${name}`);
      await api.send('PUT', buildPath`/users/${name}`, { tags, password_hash, hashing_algorithm });
      return createSuccessResult(`Changed the tags of ${name}.`);
    },
  );

  registerApiCommand(
    group.command('delete <name>').description('delete a user and close their connections'),
    async (api, _options, name) => {
      await api.send('DELETE', buildPath`/users/${name}`);
      return createSuccessResult(`Deleted user ${name}.`);
    },
  );

  addResetAdministrator(group);
}

export function addPermissions(program: Command): void {
  const group = program.command('permissions').description("list, set and delete users' access to virtual hosts");

  addListCommand<PermissionInfo>(group, {
    getVhostPath: (vhost) => buildPath`/vhosts/${vhost}/permissions`,
    columns: {
      VHOST: (permission) => permission.vhost,
      USER: (permission) => permission.user,
      CONFIGURE: (permission) => permission.configure,
      WRITE: (permission) => permission.write,
      READ: (permission) => permission.read,
    },
  });

  registerApiCommand<VhostOptions & Partial<PermissionBody>>(
    group
      .command('set <name>')
      .description('give a user full access, or only what the patterns grant if any is given')
      .addOption(createVhostOption())
      .option('--configure <pattern>', 'the names that they may declare and delete')
      .option('--write <pattern>', 'the names that they may publish and bind to')
      .option('--read <pattern>', 'the names that they may consume and bind from'),
    async (api, { vhost, configure, write, read }, name) => {
      const defaultPattern = (configure ?? write ?? read) === undefined ? '.*' : '';
      const body = {
        configure: configure ?? defaultPattern,
        write: write ?? defaultPattern,
        read: read ?? defaultPattern,
      };
      await api.send('PUT', buildPath`/permissions/${vhost}/${name}`, body);
      return createSuccessResult(
        `In ${vhost}, ${name} may configure '${body.configure}', write '${body.write}' and read '${body.read}'.`,
      );
    },
  );

  registerApiCommand<VhostOptions>(
    group.command('delete <name>').description("take away a user's access").addOption(createVhostOption()),
    async (api, { vhost }, name) => {
      await api.send('DELETE', buildPath`/permissions/${vhost}/${name}`);
      return createSuccessResult(`${name} has no access to ${vhost} now.`);
    },
  );
}

export function addVhosts(program: Command): void {
  const group = program.command('vhosts').description('list, create, limit and delete virtual hosts');

  addListCommand<VhostInfo>(group, {
    columns: {
      NAME: (vhost) => vhost.name,
      MESSAGES: (vhost) => vhost.messages ?? 0,
      DESCRIPTION: (vhost) => vhost.description,
    },
  });

  registerApiCommand<{ description?: string; defaultQueueType?: string }>(
    group
      .command('create <name>')
      .description('create a virtual host, with full access for you')
      .option('--description <text>', 'what it is for')
      .option('--default-queue-type <type>', 'the type of queues that are declared without one'),
    async (api, { description, defaultQueueType }, name) => {
      await api.send('PUT', buildPath`/vhosts/${name}`, { description, default_queue_type: defaultQueueType });
      return createSuccessResult(`Virtual host ${name} is ready.`);
    },
  );

  registerApiCommand<object, [string, string, number?]>(
    group
      .command('limit <name>')
      .addArgument(new Argument('<limit>').choices(['max-connections', 'max-queues']))
      .argument('[value]', 'leave it out to lift the limit', parseInteger)
      .description('limit the connections or queues of a virtual host'),
    async (api, _options, name, limit, value) => {
      const target = buildPath`/vhost-limits/${name}/${limit}`;
      await (value === undefined ? api.send('DELETE', target) : api.send('PUT', target, { value }));
      return createSuccessResult(`${limit} of ${name} is ${value ?? 'lifted'}.`);
    },
  );

  for (const [verb, method, state] of PROTECTION_COMMANDS) {
    registerApiCommand(
      group.command(`${verb} <name>`).description(`mark a virtual host as ${state} from deletion`),
      async (api, _options, name) => {
        await api.send(method, buildPath`/vhosts/${name}/deletion/protection`);
        return createSuccessResult(`Virtual host ${name} is ${state} from deletion.`);
      },
    );
  }

  registerApiCommand<{ force?: true }>(
    group
      .command('delete <name>')
      .description('delete a virtual host with all that is in it')
      .option('--force', 'delete it even if it holds messages'),
    async (api, { force }, name) => {
      const { messages } = await api.get<VhostInfo>(buildPath`/vhosts/${name}`);
      if (!force) requireForceIfNotEmpty(messages, name);
      await api.send('DELETE', buildPath`/vhosts/${name}`);
      return createSuccessResult(`Deleted virtual host ${name}.`);
    },
  );
}
