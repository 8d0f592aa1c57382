import type { PolicyDefinition } from '../definitions/types.ts';
import type { SettingKey } from './queue-settings.ts';

// The policy keys that each type of queue does not support: RabbitMQ 4.2's `unsupported_policies`, and our own keys.

const CLASSIC_ONLY_KEYS: SettingKey[] = [
  'queue-mode',
  'queue-master-locator',
  'ha-mode',
  'ha-params',
  'ha-sync-mode',
  'ha-sync-batch-size',
  'ha-promote-on-shutdown',
  'ha-promote-on-failure',
];
const QUORUM_ONLY_KEYS: SettingKey[] = ['dead-letter-strategy', 'max-in-memory-length', 'max-in-memory-bytes'];
const STREAM_ONLY_KEYS: SettingKey[] = ['max-age', 'stream-max-segment-size-bytes', 'initial-cluster-size'];
const NON_STREAM_KEYS: SettingKey[] = [
  'expires',
  'message-ttl',
  'max-length',
  'overflow',
  'dead-letter-exchange',
  'dead-letter-routing-key',
  'delivery-limit',
  'delayed-retry-type',
  'delayed-retry-min',
  'delayed-retry-max',
  'delayed-retry-multiplier',
];

const UNSUPPORTED_BY_CLASSIC: SettingKey[] = [...QUORUM_ONLY_KEYS, ...STREAM_ONLY_KEYS, 'target-group-size'];
const UNSUPPORTED_BY_QUORUM = [...CLASSIC_ONLY_KEYS, ...STREAM_ONLY_KEYS];
const UNSUPPORTED_BY_STREAM = [...CLASSIC_ONLY_KEYS, ...QUORUM_ONLY_KEYS, ...NON_STREAM_KEYS];

/**
 * The key for which a queue of `queueType` skips the whole policy, if there is one. Two keys work on more types than
 * on RabbitMQ, but not where a policy that was written for quorum queues would then discard another type's messages.
 */
export function findUnsupportedKey({ definition, applyTo }: PolicyDefinition, queueType: string): string | undefined {
  const findKey = (...keys: SettingKey[]): SettingKey | undefined => keys.find((key) => key in definition);
  if (queueType === 'quorum') return findKey(...UNSUPPORTED_BY_QUORUM);
  if (queueType === 'stream') {
    const allowsGroupSize = applyTo === 'streams' || !('max-length-bytes' in definition);
    return findKey(...UNSUPPORTED_BY_STREAM) ?? (allowsGroupSize ? undefined : findKey('target-group-size'));
  }
  // The internal queues of delayed and prepared messages are replicated by the policies of classic queues.
  const allowsDeliveryLimit = applyTo === 'classic_queues' || 'dead-letter-exchange' in definition;
  return findKey(...UNSUPPORTED_BY_CLASSIC) ?? (allowsDeliveryLimit ? undefined : findKey('delivery-limit'));
}
