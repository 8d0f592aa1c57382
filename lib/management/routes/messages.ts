import type { Queue } from '../../broker/queue.ts';
import type { GetBody, MessagePage, PublishBody, QueuedMessageMetadata } from '../api-types.ts';
import { type Api, getPathExchange, getReadableQueue, createPathSession } from '../http/api.ts';
import { createJsonStreamResponse } from '../http/json-response.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { generateMessageListChunks, PROPERTIES } from '../messages/json.ts';
import {
  createMessagePageResponse,
  createMessageBrowser,
  type MetadataProvider,
  createMessageResponse,
} from '../messages/page.ts';
import { withPublishBudget } from '../messages/publish-budget.ts';
import { publishMessage } from '../messages/publish.ts';
import { encodeSnapshotToken } from '../messages/snapshot-token.ts';
import { getMessages } from '../messages/get-messages.ts';

const MAX_PUBLISH_BYTES = 10 * 1024 * 1024;

const checkPublish = is.createValidator<PublishBody>(
  is.object(
    {
      routing_key: is.shortString,
      payload: is.stringValue,
      payload_encoding: is.enumeration('string', 'base64'),
      properties: PROPERTIES,
    },
    ['routing_key', 'payload'],
  ),
);

const checkGet = is.createValidator<GetBody>(
  is.object(
    {
      count: is.integer(0),
      ackmode: is.enumeration('ack_requeue_true', 'ack_requeue_false', 'reject_requeue_true', 'reject_requeue_false'),
      encoding: is.enumeration('auto', 'base64'),
      truncate: is.integer(0),
    },
    ['count', 'ackmode'],
  ),
);

function createMetadataProvider({ definition }: Queue): MetadataProvider {
  return ({ time, sequence, partition }): QueuedMessageMetadata => ({
    stored_at: time,
    offset: definition.type === 'stream' ? sequence : undefined,
    partition,
  });
}

async function createPageSnapshot(queue: Queue): Promise<MessagePage['snapshot']> {
  if (queue.definition.type === 'stream') return undefined;
  const snapshot = await queue.engine.runOperation('snapshot', null);
  return { token: encodeSnapshotToken(queue, snapshot), messages_ready: snapshot.readyCount };
}

export function addMessageRoutes(api: Api, management: Management): void {
  api.post(
    '/exchanges/:vhost/:exchange/publish',
    withJsonBody(
      checkPublish,
      async (context, readBody) => {
        const session = createPathSession(context);
        const { name } = getPathExchange(context);
        session.requirePermission('write', 'exchange', name);
        return withPublishBudget(management.broker, context.req.raw, MAX_PUBLISH_BYTES, async () => {
          const body = await readBody();
          return Response.json({ routed: await publishMessage(management, session, name, body) });
        });
      },
      MAX_PUBLISH_BYTES,
    ),
  );

  api.post(
    '/queues/:vhost/:queue/get',
    withJsonBody(checkGet, async (context, readBody) => {
      const body = await readBody();
      const messages = await getMessages(getReadableQueue(context), body);
      return createJsonStreamResponse(
        generateMessageListChunks(messages, { asBase64: body.encoding === 'base64', noProperties: [] }),
      );
    }),
  );

  api.get('/queues/:vhost/:queue/messages', async (context) => {
    const queue = getReadableQueue(context);
    // It is taken first, so that it covers no message which arrives too late for the page.
    const snapshot = await createPageSnapshot(queue);
    return createMessagePageResponse(
      createMessageBrowser(queue.engine),
      context.req.query(),
      createMetadataProvider(queue),
      snapshot,
    );
  });

  api.get('/queues/:vhost/:queue/messages/:id', (context) => {
    const queue = getReadableQueue(context);
    return createMessageResponse(
      createMessageBrowser(queue.engine),
      context.req.param('id'),
      context.req.query(),
      createMetadataProvider(queue),
    );
  });
}
