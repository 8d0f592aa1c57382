import type { QueueStats } from '../../broker/queue-engine.ts';
import type { ClusterQueueInfo, MirrorInfo } from './status-types.ts';
import { getConnectedNode } from '../context.ts';
import type { Link } from '../transport/link.ts';
import { defineRpc, ignoreUnreachable, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { findReplicaId } from '../replication/assignment.ts';
import { getQueueState, getListedQueues } from './status.ts';

type FollowerProgress = Record<string, { lag: number; sent: number }>;

/** Most queues are idle, so a report has only those whose stats have changed since an earlier report. */
type StatsReport = { report: number; changed: [id: string, stats: QueueStats][] };

/** Collects queue stats and replication progress from the queues' leaders. */
export class StatsCollector {
  private readonly host: ClusterQueueManager;
  private readonly requestStats: Rpc<number, StatsReport>;
  private readonly requestProgress: Rpc<null, [id: string, mirrors: FollowerProgress][]>;
  private reportCount = 0;
  /** The number of the latest report received on each link. */
  private readonly lastReportByLink = new WeakMap<Link, number>();

  constructor(host: ClusterQueueManager) {
    const { peers } = host.context;
    this.host = host;
    this.requestStats = defineRpc(peers, 'stats', (since: number) => this.createStatsReport(since));
    this.requestProgress = defineRpc(peers, 'progress', () =>
      this.listLocalLeaders().map(([id, { leaderState }]) => [
        id,
        Object.fromEntries(
          leaderState.sessions.map(({ node, lag, sentRecords }) => [node, { lag, sent: sentRecords }]),
        ),
      ]),
    );
  }

  async refreshStats(): Promise<void> {
    await Promise.all(this.host.context.peers.nodes.map((node) => this.fetchStats(node).catch(ignoreUnreachable)));
  }

  async describeQueues(): Promise<ClusterQueueInfo[]> {
    const { context } = this.host;
    const nodes = [context.self.node, ...context.peers.nodes];
    const responses = await Promise.all(nodes.map((node) => this.requestProgress(node, null).catch(ignoreUnreachable)));
    const progress = new Map(responses.flatMap((response) => response ?? []));
    return getListedQueues(this.host).map((clusterQueue) =>
      describeQueue(this.host, clusterQueue, progress.get(clusterQueue.id) ?? {}),
    );
  }

  private async fetchStats(node: string): Promise<void> {
    const { context, queues } = this.host;
    const link = context.peers.getLink(node)!;
    const { report, changed } = await this.requestStats(node, this.lastReportByLink.get(link) ?? 0);
    this.lastReportByLink.set(link, report);
    for (const [id, stats] of changed) queues.get(id)?.cacheStats(stats);
  }

  private createStatsReport(since: number): StatsReport {
    const report = ++this.reportCount;
    const changed: StatsReport['changed'] = [];
    for (const [id, leader] of this.listLocalLeaders()) {
      const stats = leader.engine.getStats();
      if (!leader.lastReport || !areStatsEqual(leader.lastReport.stats, stats)) leader.lastReport = { report, stats };
      if (leader.lastReport.report > since) changed.push([id, stats]);
    }
    return { report, changed };
  }

  private listLocalLeaders() {
    return [...this.host.queues.values()].flatMap(({ id, replicaController }) =>
      replicaController?.leader ? [[id, replicaController.leader] as const] : [],
    );
  }
}

function areStatsEqual(a: QueueStats, b: QueueStats): boolean {
  if (a.failure !== b.failure) return false;
  for (const field in b) if (a[field as keyof QueueStats] !== b[field as keyof QueueStats]) return false;
  return true;
}

function describeQueue(
  { context, placement }: ClusterQueueManager,
  clusterQueue: ClusterQueue,
  progress: FollowerProgress,
): ClusterQueueInfo {
  const { leader, epoch, copies, inSync, minInSync } = clusterQueue.assignment;
  const { vhost, name, hidden } = clusterQueue.queue.definition;
  const mirrors = copies
    .filter((node) => node !== leader)
    .map((node): MirrorInfo => {
      const { lag, sent } = Object.hasOwn(progress, node) ? progress[node] : { lag: 0, sent: 0 };
      const isInSync = findReplicaId(node, inSync) !== undefined;
      const state = !getConnectedNode(context, node) ? 'down' : isInSync ? 'in-sync' : 'syncing';
      return { node, state, lag, progress: state === 'in-sync' ? 1 : sent / Math.max(1, sent + lag) };
    });
  const unknownNodes = placement.findUnknownNodes(clusterQueue.queue);
  const info = {
    vhost,
    name,
    hidden,
    leader,
    epoch,
    state: getQueueState(clusterQueue, unknownNodes),
    min_in_sync: minInSync,
    mirrors,
  };
  return unknownNodes.length > 0 ? { ...info, unknown_nodes: unknownNodes } : info;
}
