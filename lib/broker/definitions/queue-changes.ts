import { AmqpError } from '../../message/amqp-error.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { getStringValue } from '../../message/field-values.ts';
import { enumeration, readArgument } from '../arguments.ts';
import type { DeletionConditions, ClusterCoordinator } from '../cluster-coordinator.ts';
import { type Queue, isDurableQueue } from '../queue.ts';
import { validateQueueArguments, comparedArguments } from '../policies/queue-settings.ts';
import { validateQueueType, queueTypes } from '../queue-types.ts';
import { createLockedError, type VhostSession } from '../session.ts';
import { requireSameValue, requireSameArguments } from './equivalence.ts';
import { checkNewName, stripLineBreaks, createRandomToken, describeResource } from './names.ts';
import { CascadeDelete } from './cascade-delete.ts';
import { createPutChange, type QueueDefinition } from './types.ts';

export type QueueRequest = {
  /** Empty, for the broker to choose one. */
  name: string;
  durable: boolean;
  exclusive: boolean;
  autoDelete: boolean;
  arguments: FieldTable;
};

/** Validates `request` without reading broker state, and returns its definition. */
export function createQueueDefinition(
  vhost: { name: string; defaultQueueType?: string },
  request: QueueRequest,
  connectionId?: string,
): QueueDefinition {
  const { durable, exclusive, autoDelete, arguments: args } = request;
  const serverNamed = stripLineBreaks(request.name) === '';
  const name = serverNamed ? `amq.gen-${createRandomToken()}` : stripLineBreaks(request.name);
  const resourceDescription = describeResource('queue', name, vhost.name);
  if (!serverNamed) checkNewName('queue', name);
  validateQueueArguments(args, resourceDescription);
  const canBeAnyType = durable && !exclusive && !autoDelete && !serverNamed;
  const defaultType =
    canBeAnyType && queueTypes.has(vhost.defaultQueueType ?? '') ? vhost.defaultQueueType! : 'classic';
  const type =
    readArgument(args, 'x-queue-type', enumeration(...queueTypes.keys()), resourceDescription) ?? defaultType;
  const owner = exclusive ? connectionId : undefined;
  const definition: QueueDefinition = {
    kind: 'queue',
    vhost: vhost.name,
    name,
    id: createRandomToken(),
    type,
    durable,
    autoDelete,
    owner,
    arguments: args,
  };
  validateQueueType(definition, serverNamed, resourceDescription);
  return definition;
}

function requireEquivalent(queue: Queue, requested: QueueDefinition): void {
  const { definition: current, resourceDescription } = queue;
  if (requested.owner !== current.owner) throw createLockedError(queue);
  requireSameValue('durable', resourceDescription, requested.durable, current.durable);
  requireSameValue('auto_delete', resourceDescription, requested.autoDelete, current.autoDelete);
  if (requested.type !== current.type) {
    requireSameArguments(['x-queue-type'], resourceDescription, requested.arguments, current.arguments);
    requireSameValue('x-queue-type', resourceDescription, requested.type, current.type);
  }
  requireSameArguments(comparedArguments, resourceDescription, requested.arguments, current.arguments);
}

export async function declareQueue(
  session: VhostSession,
  request: QueueRequest,
): Promise<{ name: string; created: boolean }> {
  const { vhost } = session;
  const definition = createQueueDefinition(vhost.definition, request, session.connectionId);
  const { name } = definition;
  session.requirePermission('configure', 'queue', name);
  session.broker.churn.queuesDeclared++;
  let created = false;
  await session.define(() => {
    const existing = vhost.queues.get(name);
    created = !existing;
    if (existing) {
      requireEquivalent(existing, definition);
      return [];
    }
    const deadLetterExchange = getStringValue(definition.arguments['x-dead-letter-exchange']);
    if (deadLetterExchange !== undefined) {
      session.requirePermission('read', 'queue', name);
      session.requirePermission('write', 'exchange', deadLetterExchange);
    }
    const { maxQueues = -1 } = vhost.definition;
    if (maxQueues >= 0 && vhost.queues.size >= maxQueues) {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `cannot declare queue '${name}': queue limit in vhost '${vhost.name}' (${maxQueues}) is reached`,
      );
    }
    if (request.exclusive) session.addExclusiveQueue(name);
    return [createPutChange(definition, isDurableQueue(definition))];
  });
  return { name, created };
}

const createInUseError = (queue: Queue): AmqpError =>
  new AmqpError('PRECONDITION_FAILED', `${queue.resourceDescription} in use`);

export function requireDeletable(queue: Queue, conditions: DeletionConditions): void {
  const { consumers, ready, delayed = 0, deadLetters = 0 } = queue.engine.getStats();
  if (conditions.ifUnused && consumers > 0) throw createInUseError(queue);
  if (conditions.ifEmpty && ready + delayed + deadLetters > 0)
    throw new AmqpError('PRECONDITION_FAILED', `${queue.resourceDescription} not empty`);
}

/**
 * A deletion in a cluster is asynchronous. Until it commits, the queue must not gain consumers or messages that violate
 * `conditions`.
 */
async function closeClusterWide(
  queue: Queue,
  conditions: DeletionConditions,
  coordinator: ClusterCoordinator,
): Promise<() => boolean> {
  requireDeletable(queue, conditions);
  if (conditions.ifUnused && (await coordinator.mayHaveConsumers(queue))) throw createInUseError(queue);
  return coordinator.closeQueue(queue, conditions);
}

/** Resolves to the number of ready messages deleted. A missing queue is not an error. */
export async function deleteQueue(
  session: VhostSession,
  rawName: string,
  conditions: DeletionConditions = {},
): Promise<number> {
  const name = stripLineBreaks(rawName);
  session.requirePermission('configure', 'queue', name);
  if (!session.vhost.queues.has(name)) return 0;
  const queue = session.getQueue(name);
  const { coordinator } = session.broker;
  const isConditional = conditions.ifUnused || conditions.ifEmpty;
  let ready = 0;
  while (!queue.isDeleted) {
    // A queue whose leader is down can still be deleted, unless the deletion is conditional on its stats.
    await queue.engine.runOperation('inspect', { use: false }).catch((error: unknown) => {
      if (isConditional && !queue.isDeleted) throw error;
    });
    const isClosed = isConditional && coordinator ? await closeClusterWide(queue, conditions, coordinator) : () => true;
    await session.define(() => {
      if (queue.isDeleted || !isClosed()) return [];
      requireDeletable(queue, conditions);
      ({ ready } = queue.engine.getStats());
      return new CascadeDelete().addEndpoint(queue).getChanges();
    });
  }
  return ready;
}

export function setQueuePaused(session: VhostSession, name: string, paused: boolean): Promise<void> {
  return session.define(() => {
    const queue = session.getQueue(name, 'configure');
    return [createPutChange({ ...queue.definition, paused }, queue.isDurable)];
  });
}
