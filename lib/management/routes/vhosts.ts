import { getVhostDeletionChanges } from '../../broker/definitions/cascade-delete.ts';
import { MAX_DEFINITIONS_PER_TRANSACTION } from '../../broker/definitions/store.ts';
import { createPutChange } from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { iterateBatches } from '../../runtime/time-slicing.ts';
import type { VhostBody, VhostInfo, VhostLimitName } from '../api-types.ts';
import { parsePermission, parseVhost, applyVhostLimits } from '../definitions/from-json.ts';
import { ApiError } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  respondWithList,
  requireRole,
  createNoContentResponse,
  createPutResponse,
  getPathVhost,
  getPathVhosts,
} from '../http/api.ts';
import { createBodyValidator, checkLimitBody, checkName, VHOST, VHOST_LIMIT_NAMES } from '../http/request-schemas.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { QueueTotals } from '../stats/queue-totals.ts';
import { serializeLimits, serializeVhost } from '../views/settings.ts';

const FULL_PERMISSIONS = { configure: '.*', write: '.*', read: '.*' };

const checkVhost = createBodyValidator<VhostBody>(VHOST);
const checkLimitName = is.createValidator<VhostLimitName>(is.enumeration(...VHOST_LIMIT_NAMES));

/** Returns the path's `:vhost`, or throws RabbitMQ's 412 if it is protected from deletion. */
function getDeletableVhost(context: RequestContext): Vhost {
  const vhost = getPathVhost(context);
  if (!vhost.definition.protectedFromDeletion) return vhost;
  const reason = `Refusing to delete virtual host '${vhost.name}' because it is protected from deletion`;
  throw new ApiError(412, 'precondition_failed', reason);
}

export function addVhostRoutes(api: Api, { broker, cluster }: Management): void {
  async function serializeVhosts(vhosts: Vhost[]): Promise<VhostInfo[]> {
    await cluster.refreshQueueStats();
    const vhostInfos: VhostInfo[] = [];
    for (const { definition, queues } of vhosts) {
      const flags = { tracing: false, protected_from_deletion: definition.protectedFromDeletion ?? false };
      vhostInfos.push({
        ...serializeVhost(definition),
        ...flags,
        ...(await QueueTotals.sumQueues(queues.values())).counts,
      });
    }
    return vhostInfos;
  }

  async function setLimit(context: RequestContext, value: number): Promise<Response> {
    const name = checkLimitName(context.req.param('name'), 'the limit');
    await broker.define(() => [createPutChange(applyVhostLimits(getPathVhost(context).definition, { [name]: value }))]);
    return createNoContentResponse();
  }

  api.get('/vhosts', async (context) =>
    respondWithList(context, await serializeVhosts(getPathVhosts(context)), createPlainListing('name')),
  );
  api.get('/vhosts/:vhost', async (context) => Response.json((await serializeVhosts(getPathVhosts(context)))[0]));

  api.put(
    '/vhosts/:vhost',
    requireRole('administrator'),
    withJsonBody(checkVhost, async (context, readBody) => {
      const name = checkName(context.req.param('vhost'));
      const body = await readBody();
      const creator = context.var.caller.name;
      let isNew = false;
      await broker.define(() => {
        const current = broker.vhosts.get(name)?.definition;
        isNew = !current;
        const permissions =
          isNew && broker.userStore.users.has(creator) ? [parsePermission(name, creator, FULL_PERMISSIONS)] : [];
        return [parseVhost(name, body, current), ...permissions].map((definition) => createPutChange(definition));
      });
      return createPutResponse(isNew);
    }),
  );

  api.delete('/vhosts/:vhost', requireRole('administrator'), async (context) => {
    // One definition transaction for very many queues would block the event loop.
    for await (const batch of iterateBatches(
      [...getDeletableVhost(context).queues.values()],
      MAX_DEFINITIONS_PER_TRANSACTION,
    ))
      await broker.removeQueues(() => batch.filter((queue) => queue.vhost === getDeletableVhost(context)));
    await broker.define(() => getVhostDeletionChanges(getDeletableVhost(context), broker.userStore));
    return createNoContentResponse();
  });

  api.on(['POST', 'DELETE'], '/vhosts/:vhost/deletion/protection', requireRole('administrator'), async (context) => {
    const protectedFromDeletion = context.req.method === 'POST';
    await broker.define(() => [createPutChange({ ...getPathVhost(context).definition, protectedFromDeletion })]);
    return createNoContentResponse();
  });

  api.get('/vhost-limits/:vhost?', (context) =>
    respondWithList(context, getPathVhosts(context).flatMap(serializeLimits), createPlainListing('vhost')),
  );
  api.put(
    '/vhost-limits/:vhost/:name',
    requireRole('administrator'),
    withJsonBody(checkLimitBody, async (context, readBody) => setLimit(context, (await readBody()).value)),
  );
  api.delete('/vhost-limits/:vhost/:name', requireRole('administrator'), (context) => setLimit(context, -1));
}
