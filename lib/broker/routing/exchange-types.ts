import { AmqpError } from '../../message/amqp-error.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { createInvalidArgumentError, enumeration, readArgument } from '../arguments.ts';
import type { ExchangeDefinition } from '../definitions/types.ts';
import { DELAYED_TYPE, PREPARED_EXCHANGE } from './deferred-names.ts';
import { ConsistentHashRouter } from './consistent-hash.ts';
import { DirectRouter } from './direct.ts';
import type { Router } from './exchange.ts';
import { FanoutRouter } from './fanout.ts';
import { HeadersRouter } from './headers.ts';
import { TopicRouter } from './topic.ts';

type RouterFactory = (args: FieldTable) => Router;

const routingTypes = new Map<string, RouterFactory>([
  ['direct', () => new DirectRouter()],
  ['fanout', () => new FanoutRouter()],
  ['topic', () => new TopicRouter()],
  ['headers', () => new HeadersRouter()],
  ['x-consistent-hash', (args) => new ConsistentHashRouter(args)],
]);

/** A delayed exchange routes like its `x-delayed-type`. `Route` applies the delay. */
function createDelayedRouter(args: FieldTable): Router {
  const resourceDescription = `an exchange of type '${DELAYED_TYPE}'`;
  const validator = enumeration(...routingTypes.keys());
  const type = readArgument(args, 'x-delayed-type', validator, resourceDescription);
  if (type === undefined)
    throw createInvalidArgumentError(
      'x-delayed-type',
      resourceDescription,
      `expected ${validator.expected}, got nothing`,
    );
  return routingTypes.get(type)!(args);
}

export const exchangeTypes = new Map<string, RouterFactory>([...routingTypes, [DELAYED_TYPE, createDelayedRouter]]);

/** Throws if the type is unknown, or the arguments do not suit it. */
export function createRouter(type: string, args: FieldTable): Router {
  const create = exchangeTypes.get(type);
  if (!create) throw new AmqpError('PRECONDITION_FAILED', `unknown exchange type '${type}'`);
  return create(args);
}

const builtInTypes = new Map([
  ['', 'direct'],
  ['amq.direct', 'direct'],
  ['amq.fanout', 'fanout'],
  ['amq.topic', 'topic'],
  ['amq.headers', 'headers'],
  ['amq.match', 'headers'],
  [PREPARED_EXCHANGE, 'direct'],
  ['amq.rabbitmq.trace', 'topic'],
]);

export const isBuiltInExchange = (name: string): boolean => builtInTypes.has(name);

/** Every vhost has these; they are never stored. */
export function getBuiltInExchanges(vhost: string): ExchangeDefinition[] {
  return [...builtInTypes].map(([name, type]) => ({
    kind: 'exchange',
    vhost,
    name,
    type,
    durable: true,
    autoDelete: false,
    internal: name === 'amq.rabbitmq.trace',
    arguments: {},
  }));
}
