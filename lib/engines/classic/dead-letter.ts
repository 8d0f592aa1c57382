import type { FieldTable } from '../../message/field-table.ts';
import { getBccKeys } from '../../message/annotations.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import { Route } from '../../broker/routing/route.ts';
import {
  DELIVERY_COUNT,
  editMessage,
  getHeaderStrings,
  type Message,
  type MessageEdits,
  getRecentDeathCount,
  getRoutingKey,
} from '../../message/message.ts';
import { routeCopy } from '../transfers/route-copy.ts';
import { logOmittedCopies, removeCycles } from './dead-letter-cycles.ts';
import { DeathHistory, type DeathReason, getDeaths } from '../common/death-history.ts';
import type { Attempt, RoutedMessage } from '../transfers/message-transfer.ts';
import type { Queue } from '../../broker/queue.ts';

const NO_KEYS: readonly string[] = [];

/** The keys that `x-death` shows, which exclude the BCC keys. */
const getVisibleKeys = (message: Message): string[] => [getRoutingKey(message), ...getHeaderStrings(message, 'CC')];

export function findDeadLetterExchange({ vhost, settings }: Queue): Exchange | undefined {
  const { 'dead-letter-exchange': name } = settings;
  return name === undefined ? undefined : vhost.exchanges.get(name);
}

function getDeadLetterKeys({ settings }: Queue, message: Message, visibleKeys: string[]): string[] {
  const { 'dead-letter-routing-key': newKey } = settings;
  if (newKey !== undefined) return [newKey];
  const bccKeys = getBccKeys(message);
  return bccKeys ? visibleKeys.concat(bccKeys) : visibleKeys;
}

const getRecentDeaths = (deadLetter: Message): FieldTable[] =>
  getDeaths(deadLetter).slice(0, getRecentDeathCount(deadLetter));

/** Copies `source` with the given history and the dead-letter envelope, and routes the copy. */
function copyAndRoute(
  queue: Queue,
  exchange: Exchange,
  source: Message,
  visibleKeys: string[],
  { recentDeaths, properties }: { recentDeaths: readonly FieldTable[]; properties?: MessageEdits['properties'] },
  attempt: Attempt | undefined,
): RoutedMessage {
  const { vhost, settings } = queue;
  const { 'dead-letter-routing-key': newKey } = settings;
  const message = editMessage(vhost.broker.store.arena, source, {
    exchange: exchange.name,
    routingKey: newKey,
    properties,
    recentDeaths: recentDeaths.length,
    bccKeys: newKey === undefined ? undefined : NO_KEYS,
    transfer: { kind: 'dead-letter', id: attempt?.id, isRetry: attempt?.isRetry },
  });
  const route = routeCopy(vhost, exchange, getDeadLetterKeys(queue, source, visibleKeys), message);
  route.recordMessage();
  const targets = removeCycles(vhost, message, route.targets, recentDeaths);
  logOmittedCopies(queue, route.targets.length - targets.length);
  return { message, targets };
}

function recordDeath(queue: Queue, original: Message, reason: DeathReason, visibleKeys: string[]) {
  const { recentDeaths, headers } = new DeathHistory(original, queue.publicName, reason, visibleKeys);
  return { recentDeaths, properties: { expiration: null, headers: { ...headers, [DELIVERY_COUNT]: null } } };
}

/**
 * Creates and routes the dead letter of `original`. Returns undefined if the queue's dead-letter exchange does not
 * exist. The caller releases the slab of the new message.
 */
export function routeNewDeadLetter(
  queue: Queue,
  original: Message,
  reason: DeathReason,
  attempt?: Attempt,
): RoutedMessage | undefined {
  const exchange = findDeadLetterExchange(queue);
  if (!exchange) return undefined;
  const visibleKeys = getVisibleKeys(original);
  return copyAndRoute(
    queue,
    exchange,
    original,
    visibleKeys,
    recordDeath(queue, original, reason, visibleKeys),
    attempt,
  );
}

/**
 * Copies `original` with an `x-death` entry added and its envelope unchanged, to be routed later. The caller releases
 * it.
 */
export function createRetainedDeadLetter(queue: Queue, original: Message, reason: DeathReason): Message {
  const { recentDeaths, properties } = recordDeath(queue, original, reason, getVisibleKeys(original));
  return editMessage(queue.vhost.broker.store.arena, original, { properties, recentDeaths: recentDeaths.length });
}

/** As `routeNewDeadLetter`, for a result of `createRetainedDeadLetter`. */
export function routeRetainedDeadLetter(
  queue: Queue,
  deadLetter: Message,
  attempt: Attempt,
): RoutedMessage | undefined {
  const exchange = findDeadLetterExchange(queue);
  const history = { recentDeaths: getRecentDeaths(deadLetter) };
  return exchange && copyAndRoute(queue, exchange, deadLetter, getVisibleKeys(deadLetter), history, attempt);
}

/** Whether `routeRetainedDeadLetter` would find a target. It copies nothing. */
export function isRoutable(queue: Queue, exchange: Exchange, deadLetter: Message): boolean {
  const route = new Route(
    queue.vhost,
    exchange,
    getDeadLetterKeys(queue, deadLetter, getVisibleKeys(deadLetter)),
    deadLetter,
  );
  return (
    route.targets.length > 0 &&
    removeCycles(queue.vhost, deadLetter, route.targets, getRecentDeaths(deadLetter)).length > 0
  );
}
