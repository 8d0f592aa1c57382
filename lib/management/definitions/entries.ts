import { verifyPassword } from '../../auth/passwords.ts';
import { createExchangeDefinition } from '../../broker/definitions/exchange-changes.ts';
import { stripLineBreaks } from '../../broker/definitions/names.ts';
import { createQueueDefinition } from '../../broker/definitions/queue-changes.ts';
import type {
  BindingDefinition,
  Definition,
  ExchangeDefinition,
  QueueDefinition,
} from '../../broker/definitions/types.ts';
import { createRouter, isBuiltInExchange } from '../../broker/routing/exchange-types.ts';
import { canonicalizeTable } from '../../message/field-values.ts';
import { createBadRequestError } from '../http/api-error.ts';
import type { ImportPlan } from './import-plan.ts';
import { checkOperatorPolicy, type Entries, parseLimits, type ListName } from './format.ts';
import {
  parseBindingRequest,
  createUserDefinition,
  parseCredential,
  parseExchangeRequest,
  parseParameter,
  parsePermission,
  parsePolicy,
  parseQueueRequest,
  parseTopicPermission,
  parseVhost,
  applyVhostLimits,
} from './from-json.ts';

/** `defaultHashing` is for hashes that name no algorithm. `warn` adds a warning about the current entry. */
export type ParseContext = { draft: ImportPlan; defaultHashing?: string; warn: (warning: string) => void };

/** Throws if the entry cannot be imported, and returns undefined if it needs no change. */
type EntryReader<Entry> = (
  entry: Entry,
  parseContext: ParseContext,
) => Definition | Promise<Definition> | undefined | void;

const RESERVED_NAME_WARNING = "left out: names that start with 'amq.' are the broker's own";

function computeEquivalenceKey(definition: QueueDefinition | ExchangeDefinition): string {
  const { 'x-queue-type': _type, ...args } = definition.arguments;
  const isInternal = 'internal' in definition && definition.internal;
  return [definition.type, definition.durable, definition.autoDelete, isInternal, canonicalizeTable(args)].join();
}

function skipIfExists<Requested extends QueueDefinition | ExchangeDefinition>(
  requested: Requested,
  { draft: plan, warn }: ParseContext,
): Requested | undefined {
  const current = plan.broker.vhosts.get(requested.vhost)?.[`${requested.kind}s`].get(requested.name)?.definition;
  if (!current) return requested;
  if (computeEquivalenceKey(current) !== computeEquivalenceKey(requested))
    warn('exists with other settings, and stays as it is');
  return undefined;
}

function requireUser({ draft: plan }: ParseContext, name: string): string {
  if (!plan.hasUser(name)) throw createBadRequestError(`there is no user '${name}'`);
  return name;
}

async function readUser(
  entry: Entries['users'],
  { draft: plan, defaultHashing, warn }: ParseContext,
): Promise<Definition> {
  const { name, password } = entry;
  const current = plan.broker.userStore.users.get(name);
  // A new hash of the same password would end the user's sessions.
  const isSame = password && current?.credential && (await verifyPassword(current.credential, password));
  const credential = isSame ? current.credential : await parseCredential(entry, defaultHashing);
  if (!credential) warn('has no password, and can log in only with a certificate');
  return createUserDefinition(name, entry, credential, current);
}

function readParameter(
  { component, vhost, name, value }: Entries['parameters'],
  { draft: plan }: ParseContext,
): Definition | void {
  if (component === 'operator_policy') return parsePolicy(vhost, name, checkOperatorPolicy(value, 'value'), true);
  if (component !== 'vhost-limits')
    throw createBadRequestError(`Leveret does not support the component '${component}'`);
  plan.add(applyVhostLimits(plan.requireVhost(vhost), parseLimits(value, 'value')));
}

function readBinding(entry: Entries['bindings'], { draft: plan, warn }: ParseContext): Definition | void {
  const { vhost, destination_type: destinationType } = entry;
  const [source, destination] = [stripLineBreaks(entry.source), stripLineBreaks(entry.destination)];
  const binding: BindingDefinition = {
    kind: 'binding',
    vhost,
    ...parseBindingRequest({ source, destinationType, destination }, entry),
  };
  if (source === '') {
    if (destinationType === 'queue' && binding.routingKey === destination) return;
    throw createBadRequestError('the default exchange takes no bindings');
  }
  const exchange = plan.findExchange(vhost, source);
  const hasDestination =
    destinationType === 'queue' ? plan.hasQueue(vhost, destination) : plan.findExchange(vhost, destination);
  if (!exchange || !hasDestination) {
    const [kind, name] = exchange ? [destinationType, destination] : ['exchange', source];
    // `rabbitmqctl` exports the bindings of internal exchanges and exclusive queues, but not those themselves.
    return warn(`left out: there is no ${kind} '${name}' in vhost '${vhost}'`);
  }
  createRouter(exchange.type, exchange.arguments).validateBinding?.(binding);
  return binding;
}

export const ENTRY_READERS: { [List in ListName]: EntryReader<Entries[List]> } = {
  vhosts: ({ name, limits, ...body }, { draft: plan }) =>
    applyVhostLimits(
      parseVhost(name, { ...body, ...body.metadata }, plan.broker.vhosts.get(name)?.definition),
      parseLimits(limits, 'limits'),
    ),
  users: readUser,
  permissions: (entry, parseContext) => parsePermission(entry.vhost, requireUser(parseContext, entry.user), entry),
  topic_permissions: (entry, parseContext) =>
    parseTopicPermission(entry.vhost, requireUser(parseContext, entry.user), entry),
  global_parameters: ({ name, value }) => (name === 'internal_cluster_id' ? undefined : parseParameter(name, value)),
  parameters: readParameter,
  policies: (entry) => parsePolicy(entry.vhost, entry.name, entry, false),
  exchanges(entry, parseContext) {
    if (isBuiltInExchange(entry.name) || entry.name.startsWith('amq.rabbitmq.')) return;
    if (entry.name.startsWith('amq.')) return parseContext.warn(RESERVED_NAME_WARNING);
    return skipIfExists(createExchangeDefinition(entry.vhost, parseExchangeRequest(entry.name, entry)), parseContext);
  },
  queues(entry, parseContext) {
    if (entry.name.startsWith('amq.')) return parseContext.warn(RESERVED_NAME_WARNING);
    const { name, defaultQueueType } = parseContext.draft.requireVhost(entry.vhost);
    const vhost = { name, defaultQueueType: entry.type ?? defaultQueueType };
    return skipIfExists(createQueueDefinition(vhost, parseQueueRequest(entry.name, entry)), parseContext);
  },
  bindings: readBinding,
};
