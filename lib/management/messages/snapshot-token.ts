import type { QueueSnapshot } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { createBadRequestError } from '../http/api-error.ts';
import * as is from '../http/schema.ts';

type TokenContents = QueueSnapshot & { queueId: string };

const RANGE = { type: 'array', items: is.integer(0), minItems: 2, maxItems: 2 };
const checkContents = is.createValidator<TokenContents>(
  is.object(
    { queueId: is.stringValue, readyCount: is.integer(0), ranges: { type: 'object', additionalProperties: RANGE } },
    ['queueId', 'readyCount', 'ranges'],
  ),
);

/** The token needs no signature: it can only narrow what `all` selects. */
export function encodeSnapshotToken(queue: Queue, snapshot: QueueSnapshot): string {
  return Buffer.from(JSON.stringify({ ...snapshot, queueId: queue.definition.id })).toString('base64url');
}

export function decodeSnapshotToken(queue: Queue, token: string): QueueSnapshot {
  let contents: TokenContents;
  try {
    contents = checkContents(JSON.parse(Buffer.from(token, 'base64url').toString()));
  } catch {
    throw createBadRequestError('snapshot must be the snapshot.token of a page of messages');
  }
  if (contents.queueId === queue.definition.id) return contents;
  throw createBadRequestError(
    `snapshot is not of ${queue.resourceDescription}, or the queue has been deleted and declared again since`,
  );
}
