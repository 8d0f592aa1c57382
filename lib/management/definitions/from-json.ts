import type { PermissionDefinition, TopicPermissionDefinition, UserDefinition } from '../../auth/user-store.ts';
import { type Credential, hashPassword } from '../../auth/passwords.ts';
import type { BindingRequest, ExchangeRequest } from '../../broker/definitions/exchange-changes.ts';
import type { QueueRequest } from '../../broker/definitions/queue-changes.ts';
import type { ParameterDefinition, PolicyDefinition, VhostDefinition } from '../../broker/definitions/types.ts';
import { validatePolicy } from '../../broker/policies/policies.ts';
import { queueTypes } from '../../broker/queue-types.ts';
import { getErrorMessage } from '../../support/errors.ts';
import { compilePattern } from '../../support/pattern.ts';
import type {
  BindingBody,
  ExchangeBody,
  Json,
  PermissionBody,
  PolicyBody,
  QueueBody,
  TopicPermissionBody,
  UserBody,
  VhostBody,
  VhostLimits,
} from '../api-types.ts';
import { createBadRequestError } from '../http/api-error.ts';
import { parseFieldTable, parseTags } from '../http/request-schemas.ts';
import { DEFAULT_HASHING } from '../views/settings.ts';

// Converts a validated body, or an entry of a definitions file, to the broker's definitions and requests.

/** Fields that `request` omits keep their values from `current`. */
export function parseVhost(name: string, request: VhostBody, current?: VhostDefinition): VhostDefinition {
  const body = { default_queue_type: request.defaultqueuetype, ...request.metadata, ...request };
  // RabbitMQ writes "undefined" for a vhost that has no default.
  const type = body.default_queue_type === 'undefined' ? '' : body.default_queue_type;
  if (type && !queueTypes.has(type)) {
    throw createBadRequestError(`default_queue_type must be one of ${[...queueTypes.keys()].join(', ')}`);
  }
  return {
    ...current,
    kind: 'vhost',
    name,
    description: body.description ?? current?.description ?? '',
    tags: parseTags(body.tags ?? current?.tags),
    defaultQueueType: type || current?.defaultQueueType,
    // Go clients send false for a field that they did not set, so only the endpoint for it removes protection.
    protectedFromDeletion:
      request.protected_from_deletion || request.metadata?.protected_from_deletion || current?.protectedFromDeletion,
  };
}

/** A negative value removes a limit. */
export function applyVhostLimits(vhost: VhostDefinition, limits: VhostLimits['value']): VhostDefinition {
  const normalizeLimit = (value: number | undefined) => (value === undefined || value < 0 ? undefined : value);
  return {
    ...vhost,
    maxConnections: normalizeLimit(limits['max-connections'] ?? vhost.maxConnections),
    maxQueues: normalizeLimit(limits['max-queues'] ?? vhost.maxQueues),
  };
}

/** A negative value in `changes` removes a limit. Returns undefined if no limit remains. */
export function mergeUserLimits(
  current: UserDefinition['limits'],
  changes: UserBody['limits'],
): UserDefinition['limits'] {
  const entries = Object.entries({ ...current, ...changes }).filter(([, value]) => value >= 0);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** The tags and limits that `body` omits keep their values from `current`. */
export function createUserDefinition(
  name: string,
  body: UserBody,
  credential: Credential | null,
  current?: UserDefinition,
): UserDefinition {
  // `administrator` is RabbitMQ's older alternative to `tags`.
  const defaultTags = body.administrator === undefined ? current?.tags : body.administrator ? 'administrator' : '';
  const tags = parseTags(body.tags === undefined ? defaultTags : body.tags);
  return { kind: 'user', name, credential, tags, limits: mergeUserLimits(current?.limits, body.limits) };
}

/** Null if `body` has neither a password nor a hash: as in RabbitMQ, that removes an existing user's password. */
export async function parseCredential(body: UserBody, defaultHashing = DEFAULT_HASHING): Promise<Credential | null> {
  const { password, password_hash: hash, hashing_algorithm: algorithm } = body;
  if (password && hash) throw createBadRequestError('give either password or password_hash, not both');
  if (password) return hashPassword(password);
  return hash ? { algorithm: algorithm || defaultHashing, hash } : null;
}

function checkPatterns(patterns: Record<string, string>): void {
  for (const [field, source] of Object.entries(patterns)) {
    try {
      compilePattern(source);
    } catch (error) {
      throw createBadRequestError(`${field}: ${getErrorMessage(error)}`);
    }
  }
}

export function parsePermission(
  vhost: string,
  user: string,
  { configure, write, read }: PermissionBody,
): PermissionDefinition {
  checkPatterns({ configure, write, read });
  return { kind: 'permission', user, vhost, configure, write, read };
}

export function parseTopicPermission(
  vhost: string,
  user: string,
  { exchange, write, read }: TopicPermissionBody,
): TopicPermissionDefinition {
  checkPatterns({ write, read });
  return { kind: 'topic-permission', user, vhost, exchange, write, read };
}

export function parsePolicy(vhost: string, name: string, body: PolicyBody, operator: boolean): PolicyDefinition {
  const { pattern, definition, priority = 0, 'apply-to': applyTo = operator ? 'queues' : 'all' } = body;
  const policy: PolicyDefinition = { kind: 'policy', vhost, name, operator, pattern, applyTo, priority, definition };
  parseFieldTable(definition);
  validatePolicy(policy);
  return policy;
}

export function parseParameter(name: string, value: Json): ParameterDefinition {
  parseFieldTable({ value });
  return { kind: 'parameter', name, value };
}

export function parseQueueRequest(name: string, body: QueueBody): QueueRequest {
  const { durable = true, auto_delete: autoDelete = false } = body;
  return { name, durable, autoDelete, exclusive: false, arguments: parseFieldTable(body.arguments) };
}

export function parseExchangeRequest(name: string, body: ExchangeBody): ExchangeRequest {
  const { type = 'direct', durable = true, auto_delete: autoDelete = false, internal = false } = body;
  return { name, type, durable, autoDelete, internal, arguments: parseFieldTable(body.arguments) };
}

export function parseBindingRequest(
  endpoints: Omit<BindingRequest, 'routingKey' | 'arguments'>,
  body: BindingBody,
): BindingRequest {
  return { ...endpoints, routingKey: body.routing_key ?? '', arguments: parseFieldTable(body.arguments) };
}
