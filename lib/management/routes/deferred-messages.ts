import { DELAYED_TYPE, getDeferredQueueName, PREPARED_EXCHANGE } from '../../broker/routing/deferred-names.ts';
import { getSettlingUser, parsePrepareOptions } from '../../broker/routing/prepare-headers.ts';
import type { BrowsedMessage, QueueEngine } from '../../broker/queue-engine.ts';
import { decodeLossless, encodeLossless, formatForDisplay } from '../../message/lossless-text.ts';
import { decodeProperties } from '../../message/properties.ts';
import type { DelayedMessageMetadata, PreparedMessageMetadata } from '../api-types.ts';
import { ApiError, createBadRequestError, requireFound, createNotFoundError } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  getPathExchange,
  createNoContentResponse,
  getReadableQueue,
  createPathSession,
} from '../http/api.ts';
import * as is from '../http/schema.ts';
import {
  type MessageBrowser,
  createMessagePageResponse,
  createMessageBrowser,
  createMessageResponse,
} from '../messages/page.ts';

/** The engine that stores the deferred messages of `exchange`, if the caller may read from that exchange. */
function getReadableDeferredEngine(context: RequestContext, exchange: string): QueueEngine {
  const session = createPathSession(context);
  session.requirePermission('read', 'exchange', exchange);
  return requireFound(session.vhost.internalQueues.get(getDeferredQueueName(exchange))).engine;
}

function getDelayedEngine(context: RequestContext): QueueEngine {
  const { name, definition } = getPathExchange(context);
  if (definition.type !== DELAYED_TYPE)
    throw createBadRequestError(`only an exchange of type ${DELAYED_TYPE} delays messages`);
  return getReadableDeferredEngine(context, name);
}

function createRetryBrowser(context: RequestContext): MessageBrowser {
  const { engine, definition } = getReadableQueue(context);
  if (definition.type === 'stream') throw createBadRequestError('a stream does not retry messages');
  return (request) => engine.runOperation('browse', { ...request, retrying: true });
}

const getDelayedMetadata = ({ time }: BrowsedMessage): DelayedMessageMetadata => ({ due_at: time });

function getPreparedMetadata({ time, properties }: BrowsedMessage): PreparedMessageMetadata {
  const { id, user, checkQueue } = parsePrepareOptions(decodeProperties(Buffer.from(properties, 'base64')).headers!);
  const base64Id = id.isWellFormed() ? undefined : encodeLossless(id).toString('base64');
  return { prepare_id: id, prepare_id_base64: base64Id, user, check_queue: checkQueue, prepared_at: time };
}

export const checkIdEncoding = is.createValidator<{ encoding?: 'base64' }>(
  is.object({ encoding: is.enumeration('base64') }),
);

/** A path must be UTF-8, so any other id is given in base64. */
function getPrepareId(context: RequestContext): string {
  const id = context.req.param('id')!;
  return checkIdEncoding(context.req.query()).encoding ? decodeLossless(Buffer.from(id, 'base64')) : id;
}

async function settlePrepared(context: RequestContext, outcome: 'commit' | 'rollback'): Promise<Response> {
  const session = createPathSession(context);
  session.requirePermission('write', 'exchange', PREPARED_EXCHANGE);
  const { engine } = requireFound(session.vhost.internalQueues.get(PREPARED_EXCHANGE));
  const id = getPrepareId(context);
  const description = `prepare id '${formatForDisplay(id)}'`;
  switch (await engine.runOperation('settlePrepared', { id, outcome, user: getSettlingUser(session) })) {
    case 'settled':
      return createNoContentResponse();
    case 'forbidden':
      throw createBadRequestError(`${description} is another user's`);
    case 'conflict':
      throw new ApiError(
        409,
        'conflict',
        `${description} is ${outcome === 'commit' ? 'rolled back' : 'committed'} already`,
      );
    case 'unknown':
      throw new ApiError(404, 'not_found', `no message has ${description}; it may have been committed or rolled back`);
  }
}

/** Messages that are delayed, wait for a retry, or are prepared. */
export function addDeferredMessageRoutes(api: Api): void {
  api.get('/exchanges/:vhost/:exchange/delayed', (context) =>
    createMessagePageResponse(createMessageBrowser(getDelayedEngine(context)), context.req.query(), getDelayedMetadata),
  );

  api.get('/exchanges/:vhost/:exchange/delayed/:id', (context) =>
    createMessageResponse(
      createMessageBrowser(getDelayedEngine(context)),
      context.req.param('id'),
      context.req.query(),
      getDelayedMetadata,
    ),
  );

  api.delete('/exchanges/:vhost/:exchange/delayed', async (context) => {
    await getDelayedEngine(context).runOperation('purge', null);
    return createNoContentResponse();
  });

  api.delete('/exchanges/:vhost/:exchange/delayed/:id', async (context) => {
    if (await getDelayedEngine(context).runOperation('cancelDelayed', { id: context.req.param('id') }))
      return createNoContentResponse();
    throw createNotFoundError();
  });

  api.get('/queues/:vhost/:queue/retries', (context) =>
    createMessagePageResponse(createRetryBrowser(context), context.req.query(), getDelayedMetadata),
  );

  api.get('/queues/:vhost/:queue/retries/:id', (context) =>
    createMessageResponse(
      createRetryBrowser(context),
      context.req.param('id'),
      context.req.query(),
      getDelayedMetadata,
    ),
  );

  api.get('/prepared/:vhost', (context) =>
    createMessagePageResponse(
      createMessageBrowser(getReadableDeferredEngine(context, PREPARED_EXCHANGE)),
      context.req.query(),
      getPreparedMetadata,
    ),
  );

  api.get('/prepared/:vhost/:message', (context) =>
    createMessageResponse(
      createMessageBrowser(getReadableDeferredEngine(context, PREPARED_EXCHANGE)),
      context.req.param('message'),
      context.req.query(),
      getPreparedMetadata,
    ),
  );

  for (const outcome of ['commit', 'rollback'] as const) {
    api.post(`/prepared/:vhost/:id/${outcome}`, (context) => settlePrepared(context, outcome));
  }
}
