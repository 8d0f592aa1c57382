import type { Command } from 'commander';
import type { GroupInfo } from '../../management/api-types.ts';
import { buildPath } from './api-client.ts';
import { addListCommand, createSuccessResult, registerApiCommand } from './operator-command.ts';
import { parseInteger, createVhostOption, type VhostOptions } from './options.ts';
import { formatTable } from './output.ts';

export function addGroups(program: Command): void {
  const command = program.command('groups').description('show the lag of consumer groups, rewind and delete them');
  const addGroupCommand = (verb: string, description: string) =>
    command.command(`${verb} <stream> <group>`).description(description).addOption(createVhostOption());

  addListCommand<GroupInfo>(command, {
    getVhostPath: (vhost) => buildPath`/groups/${vhost}`,
    columns: {
      VHOST: (group) => group.vhost,
      STREAM: (group) => group.queue,
      GROUP: (group) => group.name,
      LAG: (group) => group.lag,
      UNACKED: (group) => group.unacknowledged,
      CONSUMERS: (group) => group.consumers,
    },
  });

  registerApiCommand<VhostOptions>(
    addGroupCommand('show', 'show where a group is in each partition'),
    async (api, { vhost }, stream, name) => {
      const groups = await api.get<GroupInfo[]>(buildPath`/queues/${vhost}/${stream}/groups`);
      const group = groups.find((candidate) => candidate.name === name);
      if (!group) throw new Error(`${stream} has no group ${name}`);
      const text = formatTable(
        group.positions,
        {
          PARTITION: (position) => position.partition ?? '-',
          FIRST: (position) => position.first_offset,
          OFFSET: (position) => position.offset,
          NEXT: (position) => position.next_offset,
          LAG: (position) => position.lag,
          UNACKED: (position) => position.unacknowledged,
        },
        '',
      );
      return { json: group, text };
    },
  );

  registerApiCommand<VhostOptions & { partition?: number }>(
    addGroupCommand('rewind', 'move a group, back or forward')
      .argument('<to>', 'first, last, next, an offset, an interval such as 15m, or a time such as 2030-01-31T08:00:00Z')
      .option('--partition <number>', 'only in this partition', parseInteger),
    async (api, { vhost, partition }, stream, name, to) => {
      await api.send('POST', buildPath`/queues/${vhost}/${stream}/groups/${name}/rewind`, { to, partition });
      return createSuccessResult(`Moved group ${name} to ${to}.`);
    },
  );

  registerApiCommand<VhostOptions>(
    addGroupCommand('delete', 'delete a group that has no consumers'),
    async (api, { vhost }, stream, name) => {
      await api.send('DELETE', buildPath`/queues/${vhost}/${stream}/groups/${name}`);
      return createSuccessResult(`Deleted group ${name}.`);
    },
  );
}
