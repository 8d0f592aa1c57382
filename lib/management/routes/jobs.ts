import type { MessageAction } from '../../broker/queue-engine.ts';
import type { Job, MessageSelection, MoveBody } from '../api-types.ts';
import { ApiError, createBadRequestError, requireFound } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  respondWithList,
  createNoContentResponse,
  getReadableQueue,
  createPathSession,
} from '../http/api.ts';
import type { Listing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { decodeSnapshotToken } from '../messages/snapshot-token.ts';
import { callAllNodes } from '../nodes/rpc.ts';

const MAX_IDS = 10_000;
const MAX_RUNNING_PER_USER = 16;

const SELECTION = {
  ids: { type: 'array', items: is.name, maxItems: MAX_IDS, description: `a list of at most ${MAX_IDS} ids` },
  all: is.booleanValue,
  snapshot: is.stringValue,
};
const checkSelection = is.createValidator<MessageSelection>(is.object(SELECTION));
const checkMove = is.createValidator<MoveBody>(is.object({ ...SELECTION, destination: is.name }, ['destination']));

const LISTING: Listing<Job> = {
  serialize: (job) => job,
  getSearchStrings: ({ queue }) => [queue],
  compare: (a, b) => b.started_at - a.started_at,
};

export function addJobRoutes(api: Api, management: Management): void {
  const { jobs } = management;

  async function startJob(
    context: RequestContext,
    messageAction: MessageAction,
    { ids, all, snapshot }: MessageSelection,
  ): Promise<Response> {
    if (!ids === !all) throw createBadRequestError('give either ids or all');
    if (ids && snapshot !== undefined) throw createBadRequestError('snapshot is valid only with all, not with ids');
    const session = createPathSession(context);
    const queue = getReadableQueue(context);
    if (queue.definition.type === 'stream')
      throw createBadRequestError('only retention removes messages from a stream');
    const { readyCount, ranges } =
      snapshot === undefined ? await queue.engine.runOperation('snapshot', null) : decodeSnapshotToken(queue, snapshot);
    if (
      jobs.list().filter(({ user, state }) => user === session.user && state === 'running').length >=
      MAX_RUNNING_PER_USER
    ) {
      throw new ApiError(429, 'too_many_requests', `a user may run ${MAX_RUNNING_PER_USER} jobs at a time`);
    }
    const uniqueIds = ids && [...new Set(ids)];
    const selection = uniqueIds ? { ids: uniqueIds, total: uniqueIds.length } : { ranges, total: readyCount };
    return Response.json(jobs.start({ session, queue, messageAction, ...selection }), { status: 202 });
  }

  async function listVisibleJobs({ var: { caller } }: RequestContext): Promise<Job[]> {
    const all = (await callAllNodes(management, 'jobs', null)).flat();
    return all.filter(({ user }) => user === caller.name || caller.hasRole('administrator'));
  }

  const getPathJob = async (context: RequestContext) =>
    requireFound((await listVisibleJobs(context)).find(({ id }) => id === context.req.param('id')));

  for (const action of ['delete', 'redrive'] as const) {
    api.post(
      `/queues/:vhost/:queue/messages/${action}`,
      withJsonBody(checkSelection, async (context, readBody) => startJob(context, { action }, await readBody())),
    );
  }

  api.post(
    '/queues/:vhost/:queue/messages/move',
    withJsonBody(checkMove, async (context, readBody) => {
      const body = await readBody();
      const destination = createPathSession(context).getQueue(body.destination, 'write');
      if (destination === getReadableQueue(context)) throw createBadRequestError('destination must be another queue');
      return startJob(context, { action: 'move', queue: destination.name }, body);
    }),
  );

  api.get('/jobs', async (context) => respondWithList(context, await listVisibleJobs(context), LISTING));
  api.get('/jobs/:id', async (context) => Response.json(await getPathJob(context)));

  api.delete('/jobs/:id', async (context) => {
    await callAllNodes(management, 'cancelJob', (await getPathJob(context)).id);
    return createNoContentResponse();
  });
}
