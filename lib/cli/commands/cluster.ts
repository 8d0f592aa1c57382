import type { Command } from 'commander';
import type { ClusterNodeInfo, ClusterQueueInfo, ClusterStatus, MirrorInfo } from '../../cluster/admin/status-types.ts';
import { formatCount } from '../../support/pluralize.ts';
import { addAcceptRollback } from './accept-rollback.ts';
import { buildPath } from './api-client.ts';
import { addDetach } from './data-directory.ts';
import { addDefaultCommand, createSuccessResult, registerApiCommand } from './operator-command.ts';
import { type VhostOptions, createVhostOption } from './options.ts';
import { formatByteSize, type Columns, formatKeyValues, formatTable } from './output.ts';
import { addRebalance, formatRebalanceProgress } from './rebalance.ts';

const NODE_COLUMNS: Columns<ClusterNodeInfo> = {
  NODE: (node) => node.name,
  ADDRESS: (node) => node.address,
  STATE: (node) => node.state,
  LEADERS: (node) => node.leaders,
  MIRRORS: (node) => node.mirrors,
};
const ZONED_NODE_COLUMNS: Columns<ClusterNodeInfo> = { ...NODE_COLUMNS, ZONE: (node) => node.zone };

const describeFollower = ({ node, state, progress }: MirrorInfo): string =>
  state === 'in-sync' ? node : `${node} (${state === 'down' ? state : `${Math.floor(progress * 100)}%`})`;

const QUEUE_COLUMNS: Columns<ClusterQueueInfo> = {
  VHOST: (queue) => queue.vhost,
  QUEUE: (queue) => queue.name,
  STATE: (queue) => queue.state,
  LEADER: (queue) => queue.leader,
  MIRRORS: (queue) => queue.mirrors.map(describeFollower).join(', '),
};

function listProblems({ etcd, nodes, queue_totals: totals, problems: reported }: ClusterStatus): string[] {
  const unavailableNodes = nodes.filter(({ state }) => state === 'down' || state === 'unreachable');
  const unhealthyTotals = Object.entries(totals).filter(([state, count]) => state !== 'healthy' && count > 0);
  return [
    ...(etcd === 'unreachable' ? ['etcd is unreachable'] : []),
    ...unavailableNodes.map(({ name, state }) => `${name} is ${state}`),
    ...unhealthyTotals.map(([state, count]) => `${count} ${count === 1 ? 'queue is' : 'queues are'} ${state}`),
    ...reported,
  ];
}

const formatEtcdSize = ({ size_bytes: size = 0, quota_bytes: quota }: ClusterStatus['etcd_storage']): string =>
  quota === undefined ? formatByteSize(size) : `${formatByteSize(size)} of ${formatByteSize(quota)}`;

function addStatus(group: Command): void {
  const command = addDefaultCommand(group, 'status', 'show the nodes, and the queues that are not healthy').option(
    '--all',
    'list healthy queues too',
  );
  registerApiCommand<{ all?: true }>(command, async (api, { all }) => {
    const status = await api.get<ClusterStatus>('/cluster');
    const queues = (await api.get<ClusterQueueInfo[]>('/cluster/queues')).filter(
      ({ state }) => all ?? state !== 'healthy',
    );
    const totals = Object.entries(status.queue_totals).map(([state, count]) => `${count} ${state}`);
    const summary = formatKeyValues({
      'Seen from': status.node,
      etcd: status.etcd,
      ...(status.etcd_storage.size_bytes !== undefined && { 'etcd size': formatEtcdSize(status.etcd_storage) }),
      Queues: totals.join(', '),
      ...(status.quarantined_queues > 0 && {
        Quarantined: `${formatCount(status.quarantined_queues, 'queue')} on this node; see 'leveret quarantine'`,
      }),
      ...(status.rebalance?.state === 'running' && { Rebalance: formatRebalanceProgress(status.rebalance) }),
    });
    const nodeColumns = status.nodes.some(({ zone }) => zone !== undefined) ? ZONED_NODE_COLUMNS : NODE_COLUMNS;
    return {
      json: { ...status, queues },
      text: [summary, formatTable(status.nodes, nodeColumns, ''), formatTable(queues, QUEUE_COLUMNS, '')]
        .join('\n\n')
        .trimEnd(),
      failure: listProblems(status).join('; ') || undefined,
    };
  });
}

export function addCluster(program: Command): void {
  const group = program.command('cluster').description('inspect a cluster, and move its queues');
  addStatus(group);

  const drain = group
    .command('drain <node>')
    .description("move a node's queues to the others, until it restarts")
    .option('--undo', 'let it take queues again');
  registerApiCommand<{ undo?: true }>(drain, async (api, { undo }, node) => {
    await api.send(undo ? 'DELETE' : 'PUT', buildPath`/cluster/nodes/${node}/drain`);
    if (undo) return createSuccessResult(`${node} takes queues again.`);
    const { leaders, mirrors } = (await api.get<ClusterStatus>('/cluster')).nodes.find(({ name }) => name === node)!;
    return createSuccessResult(`${node} is draining. Leaders left there: ${leaders}. Mirrors: ${mirrors}.`);
  });

  addRebalance(group);

  registerApiCommand(
    group.command('forget <node>').description('remove a stopped node permanently'),
    async (api, _options, node) => {
      await api.send('DELETE', buildPath`/cluster/nodes/${node}`);
      return createSuccessResult(`Forgot ${node}.`);
    },
  );

  const promote = group
    .command('promote <queue> <node>')
    .description("make a node a queue's leader")
    .option('--accept-loss', 'if the queue is down, use the replica on that node, and lose the messages that it lacks')
    .addOption(createVhostOption());
  registerApiCommand<VhostOptions & { acceptLoss?: true }>(promote, async (api, { vhost, acceptLoss }, queue, node) => {
    await api.send('POST', buildPath`/cluster/queues/${vhost}/${queue}/promote`, { node, accept_loss: acceptLoss });
    return createSuccessResult(`${node} leads ${queue}.`);
  });

  addDetach(group);
  addAcceptRollback(group);
}
