import type { Command } from 'commander';
import type { QuarantinedQueueInfo, RecoveryBody } from '../../cluster/admin/quarantine-types.ts';
import { buildPath } from './api-client.ts';
import { addListCommand, createSuccessResult, registerApiCommand } from './operator-command.ts';
import type { Columns } from './output.ts';

const COLUMNS: Columns<QuarantinedQueueInfo> = {
  ID: (queue) => queue.id,
  VHOST: (queue) => queue.vhost,
  QUEUE: (queue) => queue.name,
  SINCE: (queue) => new Date(queue.time).toISOString(),
  MESSAGES: (queue) => queue.replicas.map(({ node, messages }) => `${messages} on ${node}`).join(', '),
};

export function addQuarantine(program: Command): void {
  const group = program
    .command('quarantine')
    .description("recover or discard stored messages of queues that a cluster's etcd does not define");
  addListCommand(group, { columns: COLUMNS });

  // An id can begin with a hyphen.
  const recover = group
    .command('recover <id>')
    .allowUnknownOption()
    .description('define the queue again, with its messages')
    .option('--name <name>', 'use this name, and no bindings, if the original name is taken')
    .option('--node <node>', "use this node's replica instead of the most advanced one");
  registerApiCommand<RecoveryBody>(recover, async (api, { name, node }, id) => {
    await api.send('POST', buildPath`/quarantine/${id}/recover`, { name, node });
    return createSuccessResult(`Recovered ${id}.`);
  });

  const discard = group.command('discard <id>').allowUnknownOption().description('delete its messages permanently');
  registerApiCommand(discard, async (api, _options, id) => {
    await api.send('DELETE', buildPath`/quarantine/${id}`);
    return createSuccessResult(`Discarded ${id}.`);
  });
}
