import type { KnownKey } from '../components/entries-field.tsx';

const defineKey = (name: string, label: string, type: KnownKey['type'], hint: string, initial?: string): KnownKey => ({
  key: name,
  label,
  type,
  hint,
  initial,
});

/** The `rest` keys depend on `first`, and are suggested only once it is present. */
const defineKeyGroup = (first: KnownKey, ...rest: KnownKey[]) => [
  first,
  ...rest.map((dependent) => ({ ...dependent, after: first.key })),
];

const MAX_BYTES = defineKey(
  'max-length-bytes',
  'Max bytes',
  'number',
  'The most bytes of bodies that the queue holds.',
);
const MAX_AGE = defineKey(
  'max-age',
  'Max age',
  'text',
  'How long a stream keeps a message, such as 30m, 12h or 7D.',
  '7D',
);
const PARTITIONS = defineKey(
  'partitions',
  'Partitions',
  'number',
  'Partitions to spread over the nodes, up to 256. Order holds for each key.',
);
const DEDUPLICATION = defineKeyGroup(
  defineKey(
    'message-deduplication',
    'Deduplication',
    'boolean',
    'Drops a message whose x-deduplication-header was seen before.',
    'true',
  ),
  defineKey('cache-size', 'Ids to remember', 'number', 'How many ids deduplication remembers.', '100000'),
  defineKey('cache-ttl', 'Time to remember', 'number', 'Milliseconds for which deduplication remembers an id.'),
);

/** What a policy and, with `x-` in front, a queue's arguments can both set. */
const QUEUE_SETTINGS = [
  ...defineKeyGroup(
    defineKey(
      'dead-letter-exchange',
      'Dead-letter exchange',
      'text',
      'Where rejected, expired and dropped messages are sent.',
    ),
    defineKey('dead-letter-routing-key', 'Dead-letter key', 'text', 'Replaces the routing key of a dead letter.'),
  ),
  defineKey('message-ttl', 'Message TTL', 'number', 'Milliseconds that a message may wait before it expires.'),
  defineKey('max-length', 'Max length', 'number', 'The most ready messages that the queue holds.'),
  MAX_BYTES,
  defineKey(
    'overflow',
    'Overflow',
    'text',
    'What a full queue does: drop-head, reject-publish or reject-publish-dlx.',
    'reject-publish',
  ),
  defineKey('expires', 'Expire when unused', 'number', 'Milliseconds without use after which the queue is deleted.'),
  defineKey(
    'delivery-limit',
    'Delivery limit',
    'number',
    'How often a message may be requeued before it is dead-lettered.',
  ),
  ...defineKeyGroup(
    defineKey(
      'delayed-retry-min',
      'Retry with back-off',
      'number',
      'Milliseconds before a requeued message is redelivered.',
      '1000',
    ),
    defineKey(
      'delayed-retry-type',
      'What to retry',
      'text',
      'Which requeued messages wait: all, failed, returned or disabled.',
      'all',
    ),
    defineKey('delayed-retry-max', 'Max retry delay', 'number', 'Milliseconds beyond which the wait does not grow.'),
    defineKey(
      'delayed-retry-multiplier',
      'Retry multiplier',
      'number',
      'Each wait is this many times the one before.',
      '2',
    ),
  ),
  ...DEDUPLICATION,
];

const toQueueArguments = (settings: KnownKey[]) =>
  settings.map((setting) => ({
    ...setting,
    key: `x-${setting.key}`,
    after: setting.dependsOn && `x-${setting.dependsOn}`,
  }));

export const QUEUE_ARGUMENTS = toQueueArguments([
  ...QUEUE_SETTINGS,
  PARTITIONS,
  defineKey('max-priority', 'Priorities', 'number', 'The highest message priority, up to 255.'),
  defineKey(
    'single-active-consumer',
    'Single active consumer',
    'boolean',
    'One consumer gets every message, and the others are inactive.',
    'true',
  ),
]);

export const STREAM_ARGUMENTS = toQueueArguments([MAX_AGE, MAX_BYTES, PARTITIONS, ...DEDUPLICATION]);

export const EXCHANGE_ARGUMENTS = [
  defineKey('alternate-exchange', 'Alternate exchange', 'text', 'Where a message goes when no binding matches.'),
];

export const BINDING_ARGUMENTS = [
  defineKey(
    'x-match',
    'Header match',
    'text',
    'For a headers exchange: whether all or any of the other arguments must match.',
    'all',
  ),
];

const REPLICATION_KEYS = defineKeyGroup(
  defineKey('ha-mode', 'Replication', 'text', 'Where a cluster keeps replicas: all, exactly or nodes.', 'exactly'),
  defineKey(
    'ha-params',
    'Replicas',
    'JSON',
    'A number of replicas for exactly, or a list such as ["a", "b"] for nodes.',
    '3',
  ),
  defineKey('ha-min-in-sync', 'Min in-sync replicas', 'number', 'With fewer in-sync replicas, publishers wait.'),
);

export const POLICY_KEYS = [...QUEUE_SETTINGS, MAX_AGE, ...REPLICATION_KEYS, ...EXCHANGE_ARGUMENTS];

const OPERATOR_LIMITS = new Set(['message-ttl', 'max-length', 'max-length-bytes', 'expires', 'delivery-limit']);
export const OPERATOR_POLICY_KEYS = QUEUE_SETTINGS.filter((setting) => OPERATOR_LIMITS.has(setting.key));

export const MESSAGE_HEADERS = [
  defineKey('x-delay', 'Delay', 'number', 'Milliseconds for which an x-delayed-message exchange holds it back.'),
  defineKey('x-partition-key', 'Partition key', 'text', 'Picks the partition, in place of the routing key.'),
  defineKey('x-stream-filter-value', 'Stream filter value', 'text', 'What the consumers of a stream can filter by.'),
  defineKey('x-deduplication-header', 'Deduplication id', 'text', 'A queue that deduplicates takes each id once.'),
];

export const MESSAGE_PROPERTIES = [
  defineKey('content_type', 'Content type', 'text', 'The media type of the payload.', 'application/json'),
  defineKey('message_id', 'Message id', 'text', 'An identifier of your choice.'),
  defineKey('correlation_id', 'Correlation id', 'text', 'Ties a reply to its request.'),
  defineKey('reply_to', 'Reply to', 'text', 'The queue for a reply.'),
  defineKey('priority', 'Priority', 'number', 'From 0 to 255.'),
  defineKey('expiration', 'Expiration', 'text', 'Milliseconds that this message may wait.'),
];
