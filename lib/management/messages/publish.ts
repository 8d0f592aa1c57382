import { PREPARE_ID } from '../../broker/routing/prepare-headers.ts';
import { createMessage } from '../../message/message.ts';
import { Publisher } from '../../broker/publisher.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { VhostSession } from '../../broker/session.ts';
import { yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import type { PublishBody } from '../api-types.ts';
import { createBadRequestError, createUnavailableError } from '../http/api-error.ts';
import type { Management } from '../management.ts';
import { propertiesFromJson } from './json.ts';
import { requireNoAlarm } from './publish-budget.ts';

/** What a content header frame holds besides the properties. */
const HEADER_FRAME_OVERHEAD_BYTES = 20;

function decodePayload({ payload, payload_encoding: encoding }: PublishBody): Buffer {
  if (encoding !== 'base64') return Buffer.from(payload);
  // Node's decoder skips characters that are not base64, which would publish a corrupted body.
  if (/[^\w+/=\s-]|=[^=\s]/.test(payload))
    throw createBadRequestError('payload must be base64, as payload_encoding says');
  return Buffer.from(payload, 'base64');
}

/** Resolves, once the message is as durable as a publisher confirm guarantees, to whether it was routed. */
export async function publishMessage(
  { broker, config }: Management,
  session: VhostSession,
  exchange: string,
  request: PublishBody,
): Promise<boolean> {
  requireNoAlarm(broker);
  const body = decodePayload(request);
  const properties = propertiesFromJson(request.properties ?? {});
  if (body.length > config.maxMessageBytes)
    throw createBadRequestError(
      `payload is larger than ${config.maxMessageBytes} bytes (max-message-bytes): it has ${body.length}`,
    );
  if (properties.length > config.frameMax - HEADER_FRAME_OVERHEAD_BYTES) {
    throw createBadRequestError(
      `properties must fit in a frame of ${config.frameMax} bytes (frame-max): they have ${properties.length}`,
    );
  }
  await yieldIfSliceExpired();
  await broker.store.waitUntilUncongested();

  const headers = request.properties?.headers ?? {};
  const hasRouteHeaders = 'CC' in headers || 'BCC' in headers || PREPARE_ID in headers;
  const publisher = new Publisher(session);
  const tracker = new ConfirmTracker(true);
  const message = createMessage(broker.store.arena, { exchange, routingKey: request.routing_key, properties, body });
  let isRouted: boolean;
  try {
    const route = publisher.route(message, hasRouteHeaders);
    isRouted = route.targets.length > 0;
    publisher.send(route, message, hasRouteHeaders, tracker);
  } finally {
    message.slab.release();
  }
  if (!isRouted) broker.messageCounters.returned++;
  if (await tracker.waitUntilDurable()) return isRouted;
  throw tracker.failed
    ? createUnavailableError('the message could not be stored')
    : createBadRequestError("a queue refused the message: it is full, or the prepared id is another user's");
}
