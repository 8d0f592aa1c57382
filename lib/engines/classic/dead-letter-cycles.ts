import type { FieldTable } from '../../message/field-table.ts';
import { getStringValue } from '../../message/field-values.ts';
import { getBccKeys } from '../../message/annotations.ts';
import { Route } from '../../broker/routing/route.ts';
import type { Message } from '../../message/message.ts';
import type { PublishTarget } from '../../broker/confirm-tracker.ts';
import { isRoutingLimitError } from '../transfers/route-copy.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { wouldCycle } from '../common/death-history.ts';
import { Queue } from '../../broker/queue.ts';

/** The number of a dead letter's latest routes that are searched for duplicates. */
const MAX_EARLIER_ROUTES = 8;

const omittedCountsByQueue = new WeakMap<Queue, number>();

/** Whether `target` makes dead letters without any client's action. */
function deadLettersAutomatically(target: PublishTarget): boolean {
  if (!(target instanceof Queue)) return false;
  const { settings } = target;
  const limit =
    settings.overflow === 'reject-publish' ? undefined : (settings['max-length'] ?? settings['max-length-bytes']);
  return settings['dead-letter-exchange'] !== undefined && (settings['message-ttl'] ?? limit) !== undefined;
}

/** The targets, by the current bindings, of the route that took `deadLetter` to the queue of `death`. */
function findEarlierTargets(vhost: Vhost, deadLetter: Message, death: FieldTable): readonly PublishTarget[] {
  const exchange = vhost.exchanges.get(getStringValue(death.exchange) ?? '');
  const keysField = death['routing-keys'];
  if (!exchange || keysField?.type !== 'A') return [];
  const keys = keysField.value.flatMap((key) => getStringValue(key) ?? []).concat(getBccKeys(deadLetter) ?? []);
  try {
    return keys.length > 0 ? new Route(vhost, exchange, keys, deadLetter).targets : [];
  } catch (error) {
    if (isRoutingLimitError(error)) return [];
    throw error;
  }
}

/**
 * Returns `targets` without the queues that have dead-lettered the message since a consumer last rejected it.
 *
 * That rule alone lets n queues that dead-letter to each other make n! copies of one message. So if the route leads
 * back to several such queues and on to several that would dead-letter it again, none of those gets a second copy.
 */
export function removeCycles(
  vhost: Vhost,
  deadLetter: Message,
  targets: readonly PublishTarget[],
  recentDeaths: readonly FieldTable[],
): PublishTarget[] {
  const acyclic = targets.filter((target) => !(target instanceof Queue && wouldCycle(recentDeaths, target.name)));
  if (targets.length - acyclic.length < 2) return acyclic;
  const branches = new Set(acyclic.filter(deadLettersAutomatically));
  if (branches.size < 2) return acyclic;
  const duplicates = new Set<PublishTarget>();
  for (const death of recentDeaths.slice(0, MAX_EARLIER_ROUTES)) {
    if (duplicates.size === branches.size || getStringValue(death.reason) === 'rejected') break;
    for (const target of findEarlierTargets(vhost, deadLetter, death)) if (branches.has(target)) duplicates.add(target);
  }
  return acyclic.filter((target) => !duplicates.has(target));
}

/** Counts the copies that `removeCycles` omitted for `queue`, and logs each time that the total gains a digit. */
export function logOmittedCopies(queue: Queue, count: number): void {
  if (count === 0) return;
  const previousCount = omittedCountsByQueue.get(queue) ?? 0;
  const omittedCount = previousCount + count;
  omittedCountsByQueue.set(queue, omittedCount);
  if (Math.floor(Math.log10(omittedCount)) === Math.floor(Math.log10(previousCount))) return;
  queue.vhost.broker.log.warn(
    { vhost: queue.vhost.name, queue: queue.publicName, omittedCount },
    'dead-letter cycle: copies are not sent to queues that have had the message already',
  );
}
