import { setImmediate as nextTurn } from 'node:timers/promises';
import { AmqpError } from '../../message/amqp-error.ts';
import { getStringValue } from '../../message/field-values.ts';
import { readArgument, shortString } from '../arguments.ts';
import { createRouter } from '../routing/exchange-types.ts';
import { PREPARED_EXCHANGE } from '../routing/deferred-names.ts';
import type { VhostSession } from '../session.ts';
import { requireSameValue, requireSameArguments } from './equivalence.ts';
import { checkNewName, stripLineBreaks, rejectDefaultExchange, describeResource } from './names.ts';
import { CascadeDelete } from './cascade-delete.ts';
import { MAX_DEFINITIONS_PER_TRANSACTION } from './store.ts';
import { type BindingDefinition, type ExchangeDefinition, createPutChange } from './types.ts';

export type ExchangeRequest = Omit<ExchangeDefinition, 'kind' | 'vhost'>;
export type BindingRequest = Omit<BindingDefinition, 'kind' | 'vhost'>;

/** Validates `request` without reading broker state, and returns its definition. */
export function createExchangeDefinition(vhost: string, request: ExchangeRequest): ExchangeDefinition {
  const { type, durable, autoDelete, internal, arguments: args } = request;
  const name = stripLineBreaks(request.name);
  createRouter(type, args);
  rejectDefaultExchange(name);
  readArgument(args, 'alternate-exchange', shortString, describeResource('exchange', name, vhost));
  return { kind: 'exchange', vhost, name, type, durable, autoDelete, internal, arguments: args };
}

/** Resolves to whether the exchange is new. */
export async function declareExchange(session: VhostSession, request: ExchangeRequest): Promise<boolean> {
  const { vhost } = session;
  const definition = createExchangeDefinition(vhost.name, request);
  const { name, type, durable, autoDelete, internal, arguments: args } = definition;
  const resourceDescription = vhost.describeResource('exchange', name);
  session.requirePermission('configure', 'exchange', name);
  const alternate = getStringValue(args['alternate-exchange']);
  let created = false;
  await session.define(() => {
    const current = vhost.exchanges.get(name)?.definition;
    created = !current;
    if (current) {
      requireSameValue('type', resourceDescription, type, current.type);
      requireSameValue('durable', resourceDescription, durable, current.durable);
      requireSameValue('auto_delete', resourceDescription, autoDelete, current.autoDelete);
      requireSameValue('internal', resourceDescription, internal, current.internal);
      requireSameArguments(['alternate-exchange', 'x-delayed-type'], resourceDescription, args, current.arguments);
      return [];
    }
    checkNewName('exchange', name);
    if (alternate !== undefined) {
      session.requirePermission('read', 'exchange', name);
      session.requirePermission('write', 'exchange', alternate);
    }
    return [createPutChange(definition, durable)];
  });
  return created;
}

/**
 * Deletes an exchange's bindings in batches, until the rest fit in one transaction that does not block the event loop.
 */
async function deleteBindingsInBatches(session: VhostSession, name: string): Promise<void> {
  const bindings = [...(session.vhost.exchanges.get(name)?.outgoing.values() ?? [])];
  while (bindings.length > MAX_DEFINITIONS_PER_TRANSACTION) {
    const batch = bindings.splice(-MAX_DEFINITIONS_PER_TRANSACTION);
    await session.define(() => {
      const cascadeDelete = new CascadeDelete();
      for (const binding of batch)
        if (session.vhost.findBinding(binding.definition) === binding) cascadeDelete.addBinding(binding);
      return cascadeDelete.getChanges();
    });
    await nextTurn();
  }
}

/** A missing exchange is no error. */
export async function deleteExchange(session: VhostSession, rawName: string, ifUnused = false): Promise<void> {
  const name = stripLineBreaks(rawName);
  const resourceDescription = session.vhost.describeResource('exchange', name);
  rejectDefaultExchange(name);
  if (name.startsWith('amq.'))
    throw new AmqpError('ACCESS_REFUSED', `deletion of system ${resourceDescription} not allowed`);
  session.requirePermission('configure', 'exchange', name);
  if (!ifUnused) await deleteBindingsInBatches(session, name);
  await session.define(() => {
    const exchange = session.vhost.exchanges.get(name);
    if (ifUnused && exchange?.outgoing.size)
      throw new AmqpError('PRECONDITION_FAILED', `${resourceDescription} in use`);
    return exchange ? new CascadeDelete().addEndpoint(exchange).getChanges() : [];
  });
}

function authorizeBinding(session: VhostSession, request: BindingRequest): BindingDefinition {
  const { destinationType, routingKey, arguments: args } = request;
  const source = stripLineBreaks(request.source);
  const destination = stripLineBreaks(request.destination);
  rejectDefaultExchange(source);
  if (destinationType === 'exchange') rejectDefaultExchange(destination);
  if (source === PREPARED_EXCHANGE || (destinationType === 'exchange' && destination === PREPARED_EXCHANGE)) {
    throw new AmqpError('ACCESS_REFUSED', `exchange '${PREPARED_EXCHANGE}' takes no bindings`);
  }
  session.requirePermission('write', destinationType, destination);
  session.requirePermission('read', 'exchange', source);
  const exchange = session.vhost.exchanges.get(source);
  if (exchange) session.requireTopicPermission('read', exchange, routingKey);
  if (destinationType === 'queue' && session.vhost.queues.has(destination)) session.getQueue(destination);
  return {
    kind: 'binding',
    vhost: session.vhost.name,
    source,
    destinationType,
    destination,
    routingKey,
    arguments: args,
  };
}

export function createBinding(session: VhostSession, request: BindingRequest): Promise<void> {
  const { vhost } = session;
  return session.define(() => {
    const definition = authorizeBinding(session, request);
    const source = vhost.requireExchange(definition.source);
    const { destinationType, destination: name } = definition;
    const destination = destinationType === 'queue' ? vhost.requireQueue(name) : vhost.requireExchange(name);
    source.router.validateBinding?.(definition);
    return vhost.findBinding(definition)
      ? []
      : [createPutChange(definition, source.isDurable && destination.isDurable)];
  });
}

/** A missing binding is no error. */
export function deleteBinding(session: VhostSession, request: BindingRequest): Promise<void> {
  return session.define(() => {
    const binding = session.vhost.findBinding(authorizeBinding(session, request));
    return binding ? new CascadeDelete().addBinding(binding).getChanges() : [];
  });
}
