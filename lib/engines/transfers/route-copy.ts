import { AmqpError } from '../../message/amqp-error.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import { Route } from '../../broker/routing/route.ts';
import type { Message } from '../../message/message.ts';
import type { Vhost } from '../../broker/vhost.ts';

const exchangesLogged = new WeakSet<Exchange>();

export const isRoutingLimitError = (error: unknown): error is AmqpError =>
  error instanceof AmqpError && error.reply === 'PRECONDITION_FAILED';

/** Routes a message that the broker has just created. If routing exceeds its budget, releases `copy` and throws. */
export function routeCopy(vhost: Vhost, exchange: Exchange, routingKeys: readonly string[], copy: Message): Route {
  try {
    return new Route(vhost, exchange, routingKeys, copy);
  } catch (error) {
    copy.slab.release();
    if (isRoutingLimitError(error) && !exchangesLogged.has(exchange)) {
      exchangesLogged.add(exchange);
      vhost.broker.log.warn(
        `a message for ${vhost.describeResource('exchange', exchange.name)} stays in its source: ${error.detail}`,
      );
    }
    throw error;
  }
}
