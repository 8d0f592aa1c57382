import type { BrowsedMessage, OperationInput, QueueEngine } from '../../broker/queue-engine.ts';
import type { MessagePage } from '../api-types.ts';
import { requireFound } from '../http/api-error.ts';
import { createJsonStreamResponse } from '../http/json-response.ts';
import type { Query } from '../http/listing.ts';
import * as is from '../http/schema.ts';
import { BROWSE_OPTIONS, decodeBrowsedMessage, generateMessageChunks, generateMessageListChunks } from './json.ts';
import { requireOffsetSpec } from './offset-spec.ts';

const MAX_BROWSED_BODY_BYTES = 16 * 1024 * 1024;

export const checkBrowseQuery = is.createValidator<{
  after?: string;
  from?: string;
  count?: number;
  skip?: number;
  truncate?: number;
}>(
  is.object({
    after: is.shortString,
    from: is.shortString,
    count: is.integer(1, 500),
    skip: is.integer(0),
    truncate: is.integer(0, MAX_BROWSED_BODY_BYTES),
  }),
);

/** One list of messages, such as a queue's ready ones. */
export type MessageBrowser = (request: OperationInput<'browse'>) => Promise<BrowsedMessage[]>;

export const createMessageBrowser =
  (engine: QueueEngine): MessageBrowser =>
  (request) =>
    engine.runOperation('browse', request);

/** The fields that one kind of list adds to each of its messages. */
export type MetadataProvider = (message: BrowsedMessage) => object;

function decodeWithMetadata(
  browsed: BrowsedMessage,
  getMetadata: MetadataProvider,
): ReturnType<typeof decodeBrowsedMessage> {
  const message = decodeBrowsedMessage(browsed);
  return { ...message, metadata: { ...message.metadata, ...getMetadata(browsed) } };
}

/** Responds with the `MessagePage` that `query` selects. */
export async function createMessagePageResponse(
  browse: MessageBrowser,
  query: Query,
  getMetadata: MetadataProvider,
  snapshot?: MessagePage['snapshot'],
): Promise<Response> {
  const { after, from, count = 20, truncate = 50_000 } = checkBrowseQuery(query);
  const page = await browse({
    after: after || undefined,
    from: from ? requireOffsetSpec('from', from) : undefined,
    limit: count,
    bodyLimit: truncate,
  });
  const last = page.at(-1)?.id;
  const hasMore = last !== undefined && (await browse({ after: last, limit: 1, bodyLimit: 0 })).length > 0;
  const messages = page.map((browsed) => decodeWithMetadata(browsed, getMetadata));
  async function* generateChunks(): AsyncGenerator<string> {
    yield `${JSON.stringify({ next: hasMore ? last : null, snapshot }).slice(0, -1)},"items":`;
    yield* generateMessageListChunks(messages, BROWSE_OPTIONS);
    yield '}';
  }
  return createJsonStreamResponse(generateChunks());
}

export async function createMessageResponse(
  browse: MessageBrowser,
  id: string,
  query: Query,
  getMetadata: MetadataProvider,
): Promise<Response> {
  const { skip, truncate = MAX_BROWSED_BODY_BYTES } = checkBrowseQuery(query);
  const page = await browse({
    after: id,
    inclusive: true,
    limit: 1,
    bodyStart: skip,
    bodyLimit: truncate,
  });
  return createJsonStreamResponse(
    generateMessageChunks(
      decodeWithMetadata(requireFound(page.find((message) => message.id === id)), getMetadata),
      BROWSE_OPTIONS,
    ),
  );
}
