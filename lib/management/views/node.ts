import { readdir } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import type { Broker } from '../../broker/broker.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import type { AlarmInfo, BrokerStats, ChurnRates, Listener, NodeInfo } from '../api-types.ts';
import type { Management } from '../management.ts';
import { type ClientFilter, selectConnections } from './clients.ts';

type ClientTotals = { connections: number; channels: number; consumers: number; publishers: number };

/** One node's contribution to the overview. */
export type NodeSummary = {
  clients: ClientTotals;
  traffic: BrokerStats;
  churn: ChurnRates;
  listeners: Listener[];
  alarms: AlarmInfo[];
};

/** `fd_used` is 0 on a system without /proc, and `fd_total` on one without a limit. */
async function getDescriptorUsage(descriptorLimit: number): Promise<{ fd_used: number; fd_total: number }> {
  const open = await readdir('/proc/self/fd').catch(() => []);
  return { fd_used: open.length, fd_total: Number.isFinite(descriptorLimit) ? descriptorLimit : 0 };
}

export async function getLocalNodeInfo(
  { broker, cluster, connectionBudget, resources, statistics }: Management,
  _input: null,
): Promise<NodeInfo> {
  return {
    name: broker.node,
    type: 'disc',
    running: true,
    os_pid: String(process.pid),
    uptime: Date.now() - statistics.startedAt,
    processors: availableParallelism(),
    mem_used: resources.memoryUsed,
    mem_limit: resources.memoryLimit,
    mem_alarm: resources.alarms.includes('memory'),
    disk_free: resources.diskFree,
    disk_free_limit: resources.diskFreeLimit,
    disk_free_alarm: resources.alarms.includes('disk'),
    ...(await getDescriptorUsage(connectionBudget.descriptorLimit)),
    partitions: [],
    being_drained: cluster.control?.getStatus().nodes.find(({ name }) => name === broker.node)?.state === 'draining',
  };
}

export function createUnreachableNodeInfo(name: string): NodeInfo {
  const memory = { mem_used: 0, mem_limit: 0, mem_alarm: false };
  const disk = { disk_free: 0, disk_free_limit: 0, disk_free_alarm: false };
  const system = { os_pid: '', uptime: 0, processors: 0, fd_used: 0, fd_total: 0 };
  return { name, type: 'disc', running: false, ...system, ...memory, ...disk, partitions: [], being_drained: false };
}

export async function countClients(broker: Broker, filter: ClientFilter): Promise<ClientTotals> {
  const connections = selectConnections(broker, filter);
  const totals = { connections: connections.length, channels: 0, consumers: 0, publishers: 0 };
  await forEachYielding(connections, ({ channels }) => {
    totals.channels += channels.size;
    for (const { consumers, messageCounters } of channels.values()) {
      totals.consumers += consumers.size;
      if (messageCounters.published > 0) totals.publishers++;
    }
  });
  return totals;
}

export async function getLocalSummary(management: Management, filter: ClientFilter): Promise<NodeSummary> {
  const { broker, resources, statistics, listeners } = management;
  return {
    clients: await countClients(broker, filter),
    traffic: statistics.traffic.getCounters(broker.messageCounters, broker.messageCounters),
    churn: statistics.churn.getCounters(broker.churn, broker.churn),
    listeners,
    alarms: resources.alarms.map((resource) => ({ node: broker.node, resource })),
  };
}
