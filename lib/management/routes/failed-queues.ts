import type { PermissionType } from '../../auth/user-store.ts';
import type { Queue } from '../../broker/queue.ts';
import { filterYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import {
  type Api,
  type RequestContext,
  createNoContentResponse,
  getPathQueue,
  createPathSession,
} from '../http/api.ts';
import type { Management } from '../management.ts';
import { createHealthResponse } from './health.ts';

const MAX_LISTED_QUEUES = 100;

const getFailure = (queue: Queue): string | undefined => queue.engine.getStats().failure;

/** The path's `:queue`. An administrator may also name an internal queue, as the health check lists it. */
export function getQueueIncludingInternal(context: RequestContext, permissionType: PermissionType): Queue {
  const session = createPathSession(context);
  const internal = session.vhost.internalQueues.get(context.req.param('queue')!);
  if (!internal) return session.getQueue(getPathQueue(context).name, permissionType);
  context.var.caller.requireRole('administrator');
  session.requirePermission(permissionType, 'queue', internal.publicName);
  return internal;
}

/** Queues that an exception in their engine has stopped. */
export function addFailedQueueRoutes(api: Api, { cluster }: Management): void {
  api.put('/queues/:vhost/:queue/restart', async (context) => {
    const queue = getQueueIncludingInternal(context, 'configure');
    await Promise.all(queue.partitions.map(({ engine }) => engine.runOperation('restart', null)));
    return createNoContentResponse();
  });

  api.get('/health/checks/failed-queues', async (context) => {
    await cluster.refreshQueueStats();
    const visible = flatMapItems(context.var.caller.listVisibleVhosts(), (vhost) => vhost.getAllQueues());
    // A partitioned queue reports the failure of its partition.
    const failed = await filterYielding(
      visible,
      (queue) => queue.definition.hidden?.partition === undefined && getFailure(queue) !== undefined,
    );
    const queues = failed
      .slice(0, MAX_LISTED_QUEUES)
      .map((queue) => ({ name: queue.name, virtual_host: queue.vhost.name, reason: getFailure(queue) }));
    return createHealthResponse(failed.length > 0 && `failed queues: ${failed.length}`, { queues });
  });
}
