import { AmqpError } from '../../message/amqp-error.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { OperationHandlers, OperationInput, OperationName, OperationOutput } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';

/**
 * Runs the operation `name` with an engine's `handlers`. Throws NOT_IMPLEMENTED if the queue type has no such handler.
 */
export async function dispatchOperation<Name extends OperationName>(
  queue: Queue,
  handlers: OperationHandlers,
  name: Name,
  input: OperationInput<Name>,
): Promise<OperationOutput<Name>> {
  const handler: OperationHandlers[Name] = handlers[name];
  if (!handler)
    throw new AmqpError(
      'NOT_IMPLEMENTED',
      `${name} is not supported by ${queue.definition.type} ${queue.resourceDescription}`,
    );
  return handler(input);
}

/** Resolves once all that the queue has written is durable, and rejects if it may never be. */
export async function waitUntilStored(queue: Queue, store: QueueStore): Promise<void> {
  const tracker = new ConfirmTracker(true);
  tracker.waitFor(store.durability);
  if (await tracker.waitUntilDurable()) return;
  throw new AmqpError('PRECONDITION_FAILED', `${queue.resourceDescription} could not make the change durable; retry`);
}
