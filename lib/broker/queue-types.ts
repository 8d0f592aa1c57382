import { AmqpError } from '../message/amqp-error.ts';
import { createInvalidArgumentError } from './arguments.ts';
import type { QueueDefinition } from './definitions/types.ts';

type QueueType = {
  /** Whether it must be durable, named by the client, and neither exclusive nor auto-delete. */
  requiresDurable: boolean;
  unsupportedArguments: string[];
};

export const queueTypes = new Map<string, QueueType>([
  ['classic', { requiresDurable: false, unsupportedArguments: [] }],
  ['quorum', { requiresDurable: true, unsupportedArguments: ['x-queue-mode', 'x-max-priority'] }],
  [
    'stream',
    {
      requiresDurable: true,
      unsupportedArguments: [
        'x-dead-letter-exchange',
        'x-delayed-retry-max',
        'x-delayed-retry-min',
        'x-delayed-retry-multiplier',
        'x-delayed-retry-type',
        'x-delivery-limit',
        'x-expires',
        'x-max-length',
        'x-max-priority',
        'x-message-ttl',
        'x-overflow',
        'x-queue-mode',
        'x-single-active-consumer',
      ],
    },
  ],
]);

export function validateQueueType(
  definition: QueueDefinition,
  serverNamed: boolean,
  resourceDescription: string,
): void {
  const { requiresDurable, unsupportedArguments } = queueTypes.get(definition.type)!;
  const unsupportedArgument = unsupportedArguments.find((name) => name in definition.arguments);
  if (unsupportedArgument)
    throw createInvalidArgumentError(
      unsupportedArgument,
      resourceDescription,
      `a ${definition.type} queue does not take it`,
    );
  const invalidProperty = Object.entries({
    'auto-delete': definition.autoDelete,
    'exclusive-owner': definition.owner !== undefined,
    'non-durable': !definition.durable,
    'server-named': serverNamed,
  }).find(([, isSet]) => isSet);
  if (requiresDurable && invalidProperty)
    throw new AmqpError('PRECONDITION_FAILED', `invalid property '${invalidProperty[0]}' for ${resourceDescription}`);
}
