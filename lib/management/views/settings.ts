import type { Permission, UserDefinition } from '../../auth/user-store.ts';
import type { ParameterDefinition, PolicyDefinition, VhostDefinition } from '../../broker/definitions/types.ts';
import type {
  JsonObject,
  PermissionInfo,
  PolicyInfo,
  TopicPermissionInfo,
  UserInfo,
  VhostInfo,
  VhostLimits,
  MessageCounts,
} from '../api-types.ts';
import type { Vhost } from '../../broker/vhost.ts';

// Serializes users, vhosts and policies, for both the API and definitions files.

export const DEFAULT_HASHING = 'rabbit_password_hashing_sha256';

export function serializeUser({ name, tags, credential, limits = {} }: UserDefinition): UserInfo {
  const hashing_algorithm = credential?.algorithm ?? DEFAULT_HASHING;
  return { name, password_hash: credential?.hash ?? '', hashing_algorithm, tags, limits };
}

export function serializePermission({ kind: _kind, ...permission }: Permission): PermissionInfo | TopicPermissionInfo {
  return permission;
}

export function serializeVhost(vhost: VhostDefinition): Omit<VhostInfo, keyof MessageCounts | 'tracing'> {
  const { name, description, tags, defaultQueueType = 'classic', protectedFromDeletion } = vhost;
  const metadata = {
    description,
    tags,
    default_queue_type: defaultQueueType,
    protected_from_deletion: protectedFromDeletion,
  };
  return { name, ...metadata, metadata };
}

/** Returns an empty array for a vhost without limits. */
export function serializeLimits({ definition: { name, maxConnections, maxQueues } }: Vhost): VhostLimits[] {
  if (maxConnections === undefined && maxQueues === undefined) return [];
  return [{ vhost: name, value: { 'max-connections': maxConnections, 'max-queues': maxQueues } }];
}

export function serializePolicy({ vhost, name, pattern, applyTo, definition, priority }: PolicyDefinition): PolicyInfo {
  return { vhost, name, pattern, 'apply-to': applyTo, definition, priority };
}

export const listPolicies = ({ policies }: Vhost, operator: boolean): PolicyDefinition[] =>
  policies.getDefinitions().filter((policy) => policy.operator === operator);

export type Parameter = { component: string; vhost: string; name: string; value: JsonObject };

/** RabbitMQ keeps a vhost's limits and operator policies as parameters. */
export function listParameters(vhost: Vhost): Parameter[] {
  const limits = serializeLimits(vhost).map((item) => ({ component: 'vhost-limits', name: 'limits', ...item }));
  const policies = listPolicies(vhost, true)
    .map(serializePolicy)
    .map(({ vhost, name, ...value }) => ({ component: 'operator_policy', vhost, name, value }));
  return [...limits, ...policies];
}

export const serializeGlobalParameter = ({ name, value }: ParameterDefinition) => ({ name, value });
