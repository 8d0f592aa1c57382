import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type {
  ClusterStatus,
  PlannedMove,
  RebalanceOptions,
  RebalanceStatus,
} from '../../cluster/admin/status-types.ts';
import type { ApiClient } from './api-client.ts';
import { createSuccessResult, type CommandResult, registerApiCommand } from './operator-command.ts';
import { parseInteger } from './options.ts';
import { type Columns, formatTable } from './output.ts';

const POLL_INTERVAL_MS = 250;

type RebalanceFlags = { dryRun?: true; leadersOnly?: true; concurrency?: number; cancel?: true; json?: true };

const formatChange = (from: string, to: string): string => (from === to ? from : `${from} -> ${to}`);

const MOVE_COLUMNS: Columns<PlannedMove> = {
  VHOST: ({ vhost }) => vhost,
  QUEUE: ({ queue }) => queue,
  LEADER: ({ from, to }) => formatChange(from.leader, to.leader),
  REPLICAS: ({ from, to }) => formatChange(from.replicas.toSorted().join(', '), to.replicas.toSorted().join(', ')),
};

export const formatRebalanceProgress = (status: RebalanceStatus): string =>
  `replicas of ${status.replicas_moved}/${status.replicas_planned} queues and ${status.moved}/${status.leaders_planned} leaders moved`;

/** Prints each change of the progress to the standard error stream, unless `isQuiet`. */
async function waitForRebalance(api: ApiClient, started: RebalanceStatus, isQuiet: boolean): Promise<CommandResult> {
  let status = started;
  for (let printedProgress = ''; status.state === 'running';) {
    const progress = formatRebalanceProgress(status);
    if (!isQuiet && progress !== printedProgress && status.replicas_planned > 0) console.error(progress);
    printedProgress = progress;
    await sleep(POLL_INTERVAL_MS);
    const { rebalance } = await api.get<ClusterStatus>('/cluster');
    if (rebalance?.started_at !== started.started_at) {
      throw new Error("the node has restarted or another rebalance has started; see 'leveret cluster status'");
    }
    status = rebalance;
  }
  const failure =
    status.state === 'cancelled' ? 'the rebalance was cancelled' : `the rebalance failed: ${status.error}`;
  return {
    json: status,
    text: `Leaders moved: ${status.moved}. Queues whose replicas moved: ${status.replicas_moved}.`,
    failure: status.state === 'done' ? undefined : failure,
  };
}

export function addRebalance(cluster: Command): void {
  const command = cluster
    .command('rebalance')
    .description('spread the replicas and the leaders evenly over the nodes')
    .option('--dry-run', 'list the moves, and make none')
    .option('--leaders-only', 'copy no messages: only transfer leadership to existing replicas')
    .option('--concurrency <count>', 'how many queues move their replicas at a time (4)', parseInteger)
    .option('--cancel', 'stop the rebalance that is running');
  registerApiCommand<RebalanceFlags>(command, async (api, { dryRun, leadersOnly, concurrency, cancel, json }) => {
    const options: RebalanceOptions = { dry_run: dryRun, leaders_only: leadersOnly, concurrency, wait: false };
    if (dryRun) {
      const plan = await api.send<{ moves: PlannedMove[] }>('POST', '/cluster/rebalance', options);
      return { json: plan, text: formatTable(plan.moves, MOVE_COLUMNS, 'The cluster is balanced.') };
    }
    if (cancel) {
      await api.send('DELETE', '/cluster/rebalance');
      return createSuccessResult('Cancelled the rebalance.');
    }
    return waitForRebalance(api, await api.send<RebalanceStatus>('POST', '/cluster/rebalance', options), json === true);
  });
}
