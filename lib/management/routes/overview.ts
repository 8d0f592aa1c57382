import { ChurnCounters, MessageCounters } from '../../broker/counters.ts';
import { exchangeTypes } from '../../broker/routing/exchange-types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { forEachYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import { LEVERET_VERSION, RABBITMQ_VERSION } from '../../support/version.ts';
import type { BrokerStats, FeatureFlag, NodeInfo, Overview } from '../api-types.ts';
import { requireFound } from '../http/api-error.ts';
import { type Api, respondWithList, createNoContentResponse } from '../http/api.ts';
import { createColumnPicker, createPlainListing } from '../http/listing.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { callAllNodes } from '../nodes/rpc.ts';
import type { Principal } from '../security/principal.ts';
import { QueueTotals } from '../stats/queue-totals.ts';
import { combineHistories, HISTORY_SECONDS } from '../stats/history.ts';
import { addCounts } from '../stats/rates.ts';
import { createUnreachableNodeInfo } from '../views/node.ts';

/** Clients query these by name before they use a feature. */
const FEATURE_FLAGS: FeatureFlag[] = Object.entries({
  quorum_queue: 'Queues of type quorum',
  stream_queue: 'Queues of type stream',
  implicit_default_bindings: 'Every queue is bound to the default exchange',
  virtual_host_metadata: 'Virtual hosts have a description and tags',
}).map(([name, desc]) => ({
  name,
  desc,
  state: 'enabled',
  stability: 'required',
  doc_url: '',
  provided_by: 'leveret',
}));

/** They mean nothing here, but rabbitmqadmin cannot list a node without them. */
const ERLANG_STATS = { run_queue: 0, proc_total: 0, rates_mode: 'basic', enabled_plugins: [] };

export const checkHistoryQuery = is.createValidator<{ seconds?: number }>(is.object({ seconds: is.integer(1) }));

/** For a caller who may not see the whole broker's traffic. */
async function sumQueueStats({ statistics }: Management, vhosts: Vhost[]): Promise<BrokerStats> {
  const sum = statistics.traffic.getCounters({}, new MessageCounters());
  await forEachYielding(
    flatMapItems(vhosts, ({ queues }) => queues.values()),
    (queue) => {
      const stats = queue.engine.getStats();
      if (stats.published + stats.delivered > 0) addCounts(sum, statistics.queues.getCounters(queue, stats));
    },
  );
  return sum;
}

async function getOverview(management: Management, caller: Principal): Promise<Overview> {
  const { broker, cluster, statistics } = management;
  const vhosts = caller.listVisibleVhosts();
  const isMonitor = caller.hasRole('monitoring');
  const filter = isMonitor ? {} : { vhosts: vhosts.map(({ name }) => name) };
  const [nodes] = await Promise.all([callAllNodes(management, 'summary', filter), cluster.refreshQueueStats()]);
  const { connections, channels, consumers } = nodes.map(({ clients }) => clients).reduce(addCounts);
  const objects = { connections, channels, consumers, exchanges: 0, queues: 0 };
  const queueTotals = statistics.queueTotals.getCounters({}, new QueueTotals());
  for (const vhost of vhosts) {
    objects.exchanges += vhost.exchanges.size;
    objects.queues += vhost.queues.size;
    addCounts(
      queueTotals,
      statistics.queueTotals.getCounters(vhost, await QueueTotals.sumQueues(vhost.queues.values())),
    );
  }
  return {
    product_name: 'Leveret',
    product_version: LEVERET_VERSION,
    rabbitmq_version: RABBITMQ_VERSION,
    management_version: RABBITMQ_VERSION,
    erlang_version: process.versions.node,
    erlang_full_version: `Node.js ${process.version}`,
    cluster_name: broker.clusterName,
    node: broker.node,
    rates_mode: 'basic',
    disable_stats: false,
    statistics_db_event_queue: 0,
    exchange_types: Array.from(exchangeTypes.keys(), (name) => ({
      name,
      description: `${name} exchange`,
      enabled: true,
    })),
    object_totals: objects,
    queue_totals: queueTotals,
    message_stats: isMonitor
      ? nodes.map(({ traffic }) => traffic).reduce(addCounts)
      : await sumQueueStats(management, vhosts),
    churn_rates: isMonitor
      ? nodes.map(({ churn }) => churn).reduce(addCounts)
      : statistics.churn.getCounters({}, new ChurnCounters()),
    listeners: nodes.flatMap(({ listeners }) => listeners),
    alarms: nodes.flatMap(({ alarms }) => alarms),
  };
}

async function listNodes(management: Management, caller: Principal): Promise<NodeInfo[]> {
  caller.requireRole('monitoring');
  const reachableNodes = await callAllNodes(management, 'node', null);
  const unreachableNodes = management.cluster
    .listOtherNodes()
    .filter(({ name }) => !reachableNodes.some((node) => node.name === name));
  return [...reachableNodes, ...unreachableNodes.map(({ name }) => createUnreachableNodeInfo(name))].map((node) => ({
    ...node,
    ...ERLANG_STATS,
  }));
}

export function addOverviewRoutes(api: Api, management: Management): void {
  api.get('/whoami', (context) => Response.json(context.var.caller.identity));

  api.get('/overview', async (context) =>
    Response.json(createColumnPicker(context.req.query())(await getOverview(management, context.var.caller))),
  );

  api.get('/history', async (context) => {
    context.var.caller.requireRole('monitoring');
    const { seconds = HISTORY_SECONDS } = checkHistoryQuery(context.req.query());
    const since = (Math.floor(Date.now() / 1000) - seconds) * 1000;
    return Response.json(combineHistories(await callAllNodes(management, 'history', since)));
  });

  api.get('/nodes', async (context) =>
    respondWithList(context, await listNodes(management, context.var.caller), createPlainListing('name')),
  );

  api.get('/nodes/:name', async (context) => {
    const nodes = await listNodes(management, context.var.caller);
    return Response.json(requireFound(nodes.find(({ name }) => name === context.req.param('name'))));
  });

  api.get('/version', () => Response.json(RABBITMQ_VERSION));

  api.get('/feature-flags', (context) => respondWithList(context, FEATURE_FLAGS, createPlainListing('name')));

  api.put('/feature-flags/:name/enable', (context) => {
    context.var.caller.requireRole('administrator');
    requireFound(FEATURE_FLAGS.find(({ name }) => name === context.req.param('name')));
    return createNoContentResponse();
  });
}
