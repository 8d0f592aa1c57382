import { OFFSET_SPEC_FORMS } from '../../engines/stream/offset-spec.ts';
import { filterYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import type { RewindBody } from '../api-types.ts';
import { createNotFoundError } from '../http/api-error.ts';
import {
  type Api,
  respondWithList,
  createNoContentResponse,
  getPathQueue,
  getReadableQueue,
  getPathVhosts,
} from '../http/api.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { requireOffsetSpec } from '../messages/offset-spec.ts';
import { listGroups } from '../views/groups.ts';
import { isDown } from '../views/queues.ts';

const checkRewind = is.createValidator<RewindBody>(
  is.object({ to: { type: ['string', 'number'], description: OFFSET_SPEC_FORMS }, partition: is.integer(0) }, ['to']),
);

const LISTING = createPlainListing('vhost', 'queue', 'name');

export function addGroupRoutes(api: Api, { cluster }: Management): void {
  api.get('/groups/:vhost?', async (context) => {
    const queues = flatMapItems(getPathVhosts(context), (vhost) => vhost.queues.values());
    const streams = await filterYielding(
      queues,
      (queue) => queue.definition.type === 'stream' && !isDown(cluster, queue),
    );
    const pendingGroups = streams.map((stream) =>
      listGroups(stream).catch((error) => (stream.isDeleted ? [] : Promise.reject(error))),
    );
    return respondWithList(context, (await Promise.all(pendingGroups)).flat(), LISTING);
  });

  api.get('/queues/:vhost/:queue/groups', async (context) =>
    respondWithList(context, await listGroups(getPathQueue(context)), LISTING),
  );

  api.post(
    '/queues/:vhost/:queue/groups/:group/rewind',
    withJsonBody(checkRewind, async (context, readBody) => {
      const { engine } = getReadableQueue(context);
      const body = await readBody();
      const to = requireOffsetSpec('to', body.to);
      const request = { group: context.req.param('group')!, to, partition: body.partition };
      if (await engine.runOperation('rewindGroup', request)) return createNoContentResponse();
      throw createNotFoundError();
    }),
  );

  api.delete('/queues/:vhost/:queue/groups/:group', async (context) => {
    if (await getReadableQueue(context).engine.runOperation('deleteGroup', { group: context.req.param('group') }))
      return createNoContentResponse();
    throw createNotFoundError();
  });
}
