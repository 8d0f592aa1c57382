import type { PolicyDefinition, QueueDefinition } from '../definitions/types.ts';
import type { Vhost } from '../vhost.ts';
import { findUnsupportedKey } from './policy-support.ts';
import { combinePolicies, type QueueSettings, resolveSettings } from './queue-settings.ts';

export type QueueConfiguration = {
  policy: PolicyDefinition | undefined;
  operatorPolicy: PolicyDefinition | undefined;
  settings: QueueSettings;
};

/** The queue types for which each policy has been logged as skipped. */
const loggedTypesByPolicy = new WeakMap<PolicyDefinition, Set<string>>();

function isApplicable(policy: PolicyDefinition, queueType: string, vhost: Vhost): boolean {
  const key = findUnsupportedKey(policy, queueType);
  if (key === undefined) return true;
  const loggedTypes = loggedTypesByPolicy.getOrInsertComputed(policy, () => new Set());
  if (!loggedTypes.has(queueType)) {
    loggedTypes.add(queueType);
    vhost.broker.log.info(
      { vhost: vhost.name, policy: policy.name, queueType, key },
      'policy skipped: the queue type does not support one of its keys',
    );
  }
  return false;
}

/**
 * The policies and settings of a queue, which need not exist yet; nor need `vhost`.
 * As on RabbitMQ, the next matching policy applies in place of one that the queue's type does not support.
 */
export function resolveQueueConfiguration(vhost: Vhost | undefined, definition: QueueDefinition): QueueConfiguration {
  const { name, hidden, type, arguments: args } = definition;
  const findPolicy = (operator: boolean): PolicyDefinition | undefined =>
    vhost?.policies.findQueuePolicy(hidden?.of ?? name, type, operator, (candidate) =>
      isApplicable(candidate, type, vhost),
    );
  const policy = findPolicy(false);
  const operatorPolicy = findPolicy(true);
  const settings = resolveSettings(args, combinePolicies(policy?.definition, operatorPolicy?.definition), type);
  return { policy, operatorPolicy, settings };
}
