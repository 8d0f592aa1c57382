import type { Command } from 'commander';
import type { JsonObject, PolicyInfo } from '../../management/api-types.ts';
import { buildPath } from './api-client.ts';
import { addListCommand, createSuccessResult, registerApiCommand } from './operator-command.ts';
import { parseInteger, parsePair, createVhostOption, type VhostOptions } from './options.ts';

export function addPolicies(program: Command): void {
  const group = program.command('policies').description('list, set and delete policies');

  addListCommand<PolicyInfo>(group, {
    getVhostPath: (vhost) => buildPath`/policies/${vhost}`,
    columns: {
      VHOST: (policy) => policy.vhost,
      NAME: (policy) => policy.name,
      PATTERN: (policy) => policy.pattern,
      'APPLY TO': (policy) => policy['apply-to'],
      PRIORITY: (policy) => policy.priority,
      DEFINITION: (policy) => policy.definition,
    },
  });

  registerApiCommand<VhostOptions & { applyTo: string; priority: number }, [string, string, JsonObject]>(
    group
      .command('set <name>')
      .argument('<pattern>', 'a regular expression for the names that it applies to')
      .argument('<key=value...>', 'its settings, such as max-length=1000', parsePair)
      .description('create or replace a policy')
      .addOption(createVhostOption())
      .option('--apply-to <kind>', 'all, queues, exchanges, classic_queues, quorum_queues or streams', 'all')
      .option('--priority <number>', 'of the policies that match, the highest applies', parseInteger, 0),
    async (api, { vhost, applyTo, priority }, name, pattern, definition) => {
      await api.send('PUT', buildPath`/policies/${vhost}/${name}`, {
        pattern,
        definition,
        priority,
        'apply-to': applyTo,
      });
      return createSuccessResult(`Policy ${name} is in force.`);
    },
  );

  registerApiCommand<VhostOptions>(
    group.command('delete <name>').description('delete a policy').addOption(createVhostOption()),
    async (api, { vhost }, name) => {
      await api.send('DELETE', buildPath`/policies/${vhost}/${name}`);
      return createSuccessResult(`Deleted policy ${name}.`);
    },
  );
}
