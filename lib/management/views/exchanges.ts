import type { Exchange } from '../../broker/routing/exchange.ts';
import { getDefinitionKey } from '../../broker/definitions/types.ts';
import { getDeferredQueueName } from '../../broker/routing/deferred-names.ts';
import { tableToJson } from '../../message/field-values.ts';
import { forEachYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import type { ExchangeInfo, ExchangeStats } from '../api-types.ts';
import type { Fields } from '../http/listing.ts';
import type { Management } from '../management.ts';
import { addCounts } from '../stats/rates.ts';

export type ExchangeTraffic = [key: string, stats: ExchangeStats][];

/** Of the exchanges in these vhosts that have had a message on this node. */
export async function getLocalExchangeTraffic(
  { broker, statistics }: Management,
  vhosts: string[],
): Promise<ExchangeTraffic> {
  const traffic: ExchangeTraffic = [];
  const exchanges = flatMapItems(vhosts, (name) => broker.vhosts.get(name)?.exchanges.values() ?? []);
  await forEachYielding(exchanges, (exchange) => {
    if (exchange.messagesIn > 0)
      traffic.push([getDefinitionKey(exchange.definition), statistics.exchanges.getCounters(exchange, exchange)]);
  });
  return traffic;
}

/** `remoteTraffic` has the other nodes' counters. */
export function createExchangeFields(
  { broker, statistics }: Management,
  remoteTraffic: ExchangeTraffic[],
): Fields<Exchange, ExchangeInfo> {
  const others = remoteTraffic.map((traffic) => new Map(traffic));
  return {
    name: ({ name }) => name,
    vhost: ({ definition }) => definition.vhost,
    type: ({ definition }) => definition.type,
    durable: ({ definition }) => definition.durable,
    auto_delete: ({ definition }) => definition.autoDelete,
    internal: ({ definition }) => definition.internal,
    arguments: ({ definition }) => tableToJson(definition.arguments),
    policy: ({ policy }) => policy?.name,
    messages_held: ({ name, definition }) =>
      broker.vhosts.get(definition.vhost)?.internalQueues.get(getDeferredQueueName(name))?.engine.getStats().ready,
    message_stats: (exchange) =>
      others.reduce(
        (sum, traffic) => addCounts(sum, traffic.get(getDefinitionKey(exchange.definition)) ?? {}),
        statistics.exchanges.getCounters(exchange, exchange),
      ),
  };
}
