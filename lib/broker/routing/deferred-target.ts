import type { Field } from '../../message/field-table.ts';
import { createStringField } from '../../message/field-values.ts';
import { editMessage, getRecentDeathCount } from '../../message/message.ts';
import type { Queue } from '../queue.ts';
import type { PublishTarget } from '../confirm-tracker.ts';

/**
 * Returns a target that publishes to `deferredQueue`. Routing keys after the first are stored in a BCC header until
 * release.
 */
export function createDeferredTarget(
  deferredQueue: Queue,
  routingKeys: readonly string[],
  addedHeaders?: Record<string, Field | null>,
): PublishTarget {
  if (routingKeys.length === 1 && !addedHeaders) return deferredQueue;
  const copyKeys: Field | null =
    routingKeys.length > 1 ? { type: 'A', value: routingKeys.slice(1).map(createStringField) } : null;
  return {
    underlyingTarget: deferredQueue,
    publish(message, tracker) {
      const edited = editMessage(deferredQueue.vhost.broker.store.arena, message, {
        properties: { headers: { ...addedHeaders, BCC: copyKeys } },
        recentDeaths: getRecentDeathCount(message),
      });
      deferredQueue.publish(edited, tracker);
      edited.slab.release();
    },
  };
}
