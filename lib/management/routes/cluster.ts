import { filterYielding } from '../../runtime/time-slicing.ts';
import type {
  ClusterControl,
  ClusterQueueInfo,
  PromotionBody,
  RebalanceOptions,
} from '../../cluster/admin/status-types.ts';
import { ApiError } from '../http/api-error.ts';
import { type Api, respondWithList, requireRole, createNoContentResponse } from '../http/api.ts';
import { type Listing, createPlainListing } from '../http/listing.ts';
import { compareValues } from '../http/ordering.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { createHealthResponse } from './health.ts';

const checkPromotion = is.createValidator<PromotionBody>(
  is.object({ node: is.name, accept_loss: is.booleanValue }, ['node']),
);

const MAX_REBALANCE_CONCURRENCY = 64;
export const checkRebalanceOptions = is.createValidator<RebalanceOptions>(
  is.object({
    dry_run: is.booleanValue,
    leaders_only: is.booleanValue,
    concurrency: is.integer(1, MAX_REBALANCE_CONCURRENCY),
    wait: is.booleanValue,
  }),
);

const getOwnerName = ({ name, hidden }: ClusterQueueInfo): string => hidden?.of ?? name;

/** A queue's partitions sort together, under the queue's name. */
const LISTING: Listing<ClusterQueueInfo> = {
  ...createPlainListing('name'),
  compare: (a, b) =>
    compareValues(a.vhost, b.vhost) ||
    compareValues(getOwnerName(a), getOwnerName(b)) ||
    (a.hidden?.partition ?? 0) - (b.hidden?.partition ?? 0),
};

const MAX_LISTED_QUEUES = 100;

/** Whether a replicated queue would stop confirming without this node. */
function isCriticalNode(node: string, { leader, mirrors, min_in_sync }: ClusterQueueInfo): boolean {
  const inSync = [leader, ...mirrors.filter(({ state }) => state === 'in-sync').map((follower) => follower.node)];
  return mirrors.length > 0 && inSync.includes(node) && inSync.length <= min_in_sync;
}

export function addClusterRoutes(api: Api, { broker, cluster }: Management): void {
  function getControl(): ClusterControl {
    if (cluster.control) return cluster.control;
    throw new ApiError(404, 'not_found', 'this broker is a single node, started without --etcd');
  }

  api.get('/cluster', requireRole('monitoring'), () => Response.json(getControl().getStatus()));

  api.get('/cluster/queues', requireRole('monitoring'), async (context) => {
    const { state, vhost, queue } = context.req.query();
    const matchesQuery = (info: ClusterQueueInfo): boolean =>
      (!state || state === info.state) &&
      (!vhost || vhost === info.vhost) &&
      (!queue || queue === (info.hidden?.partition === undefined ? info.name : info.hidden.of));
    const queues = await filterYielding(await getControl().listQueues(), matchesQuery);
    return respondWithList(context, queues, LISTING);
  });

  api.post(
    '/cluster/queues/:vhost/:queue/promote',
    requireRole('administrator'),
    withJsonBody(checkPromotion, async (context, readBody) => {
      const body = await readBody();
      await getControl().promoteReplica(context.req.param('vhost'), context.req.param('queue'), body);
      return createNoContentResponse();
    }),
  );

  api.post(
    '/cluster/rebalance',
    requireRole('administrator'),
    withJsonBody(checkRebalanceOptions, async (context, readBody) => {
      // A `dry_run` that was ignored would move queues, so the options count in the query as well as in the body.
      const options = {
        ...checkRebalanceOptions(context.req.query()),
        ...(await readBody()),
      };
      if (options.dry_run) return Response.json({ moves: await getControl().planRebalance(options) });
      const status = await getControl().rebalance(options);
      return Response.json(status, { status: status.state === 'running' ? 202 : 200 });
    }),
  );

  api.delete('/cluster/rebalance', requireRole('administrator'), async () => {
    await getControl().cancelRebalance();
    return createNoContentResponse();
  });

  api.on(['PUT', 'DELETE'], '/cluster/nodes/:node/drain', requireRole('administrator'), async (context) => {
    await getControl().drainNode(context.req.param('node'), context.req.method === 'PUT');
    return createNoContentResponse();
  });

  api.delete('/cluster/nodes/:node', requireRole('administrator'), async (context) => {
    await getControl().forgetNode(context.req.param('node'));
    return createNoContentResponse();
  });

  api.post('/rebalance/queues', requireRole('administrator'), async () => {
    await cluster.control?.rebalance({ leaders_only: true });
    return createNoContentResponse();
  });

  api.get('/health/checks/etcd', () => {
    const status = cluster.control?.getStatus();
    return createHealthResponse(
      status?.etcd === 'unreachable' ? 'etcd is unreachable' : status?.etcd_storage.problems.join('; '),
    );
  });

  for (const name of ['node-is-quorum-critical', 'node-is-mirror-sync-critical']) {
    api.get(`/health/checks/${name}`, async (context) => {
      const critical = await filterYielding((await cluster.control?.listQueues()) ?? [], (queue) =>
        isCriticalNode(broker.node, queue),
      );
      const listedQueues = context.var.caller.hasRole('monitoring') ? critical.slice(0, MAX_LISTED_QUEUES) : [];
      const queues = listedQueues.map(({ vhost, name }) => ({ name, virtual_host: vhost }));
      return createHealthResponse(
        critical.length > 0 && `${critical.length} mirrored queues would stop confirming without this node`,
        { queues },
      );
    });
  }
}
