import type { Command } from 'commander';
import type { Identity, NodeInfo, Overview } from '../../management/api-types.ts';
import { formatCount } from '../../support/pluralize.ts';
import { registerApiCommand } from './operator-command.ts';
import { formatByteSize, formatKeyValues, formatTable, type Columns } from './output.ts';

const NODE_COLUMNS: Columns<NodeInfo> = {
  NODE: (node) => node.name,
  RUNNING: (node) => node.running,
  UPTIME: (node) => (node.uptime ? formatDuration(node.uptime) : undefined),
  MEMORY: (node) => (node.uptime ? `${formatByteSize(node.mem_used)} of ${formatByteSize(node.mem_limit)}` : undefined),
  'DISK FREE': (node) => (node.uptime ? formatByteSize(node.disk_free) : undefined),
};

function formatDuration(milliseconds: number): string {
  const days = Math.floor(milliseconds / 86_400_000);
  return `${days > 0 ? `${days}d ` : ''}${new Date(milliseconds).toISOString().slice(11, 19)}`;
}

function listProblems(nodes: NodeInfo[], { alarms = [] }: Partial<Overview>): string[] {
  return [
    ...alarms.map(({ node, resource }) => `${resource} alarm on ${node}`),
    ...nodes.filter((node) => !node.running).map((node) => `${node.name} is down`),
  ];
}

function formatSummary(overview: Overview): string {
  const { object_totals: objects, queue_totals: messages, message_stats: stats } = overview;
  const perSecond = [stats.publish_details, stats.deliver_get_details, stats.ack_details].map(
    (details) => details?.rate ?? 0,
  );
  return formatKeyValues({
    Broker: `${overview.product_name} ${overview.product_version} (${overview.cluster_name})`,
    Listening: overview.listeners
      .map(({ protocol, ip_address, port }) => `${protocol} ${ip_address}:${port}`)
      .join(', '),
    Clients: `${formatCount(objects.connections, 'connection')}, ${formatCount(objects.channels, 'channel')}, ${formatCount(objects.consumers, 'consumer')}`,
    Topology: `${formatCount(objects.exchanges, 'exchange')}, ${formatCount(objects.queues, 'queue')}`,
    Messages: `${messages.messages_ready ?? 0} ready, ${messages.messages_unacknowledged ?? 0} unacknowledged`,
    'Per second': `${perSecond[0]} published, ${perSecond[1]} delivered, ${perSecond[2]} acknowledged`,
  });
}

export function addStatus(program: Command): void {
  const command = program.command('status').description('show the status of a broker; fails under an alarm');
  registerApiCommand(command, async (api) => {
    const { tags } = await api.get<Identity>('/whoami');
    const overview = await api.get<Overview>('/overview');
    const canListNodes = tags.includes('administrator') || tags.includes('monitoring');
    const nodes = canListNodes ? await api.get<NodeInfo[]>('/nodes') : [];
    return {
      json: { ...overview, nodes },
      text: `${formatSummary(overview)}\n\n${formatTable(nodes, NODE_COLUMNS, '')}`.trimEnd(),
      failure: listProblems(nodes, overview).join('; ') || undefined,
    };
  });
}
