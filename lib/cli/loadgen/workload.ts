import * as is from '../../config/setting.ts';

/** Each body begins with the time at which it was sent. */
export const TIMESTAMP_BYTES = 8;

const connectionCount = (minimum: number) => is.integer(minimum, 10_000);
const messageCount = (minimum: number) => is.integer(minimum, 1e9);

export const WORKLOAD_SETTINGS = {
  size: is.bytes(TIMESTAMP_BYTES, 128 * is.MIB)('the size of a body', 1024),
  publishers: connectionCount(1)('publishing connections', 1),
  consumers: connectionCount(1)('consuming connections', 1),
  queues: is.integer(1, 100_000)('durable queues, removed at the end', 1),
  queueType: is.enumeration(['classic', 'quorum', 'stream'])('their x-queue-type', 'classic'),
  exchange: is.enumeration(['direct', 'fanout', 'topic', 'headers'])('the type of the exchange', 'direct'),
  keys: is.integer(1, 1e6)('distinct routing keys of a topic exchange', 1),
  idleBindings: is.integer(0, 1e6)('extra bindings that match nothing', 0),
  persistent: is.booleanValue('publish with delivery mode 2', false),
  headers: is.booleanValue('add a content type, a message id and two headers', false),
  priorities: is.integer(0, 255)('x-max-priority, with messages spread over it', 0),
  deadLetter: is.booleanValue('give the queues a TTL of an hour and a dead-letter exchange', false),
  confirm: messageCount(0)('unconfirmed messages allowed per publisher; 0 is no confirms', 0),
  transaction: is.integer(0, 10_000)('messages for each commit; 0 is no transactions', 0),
  prefetch: is.integer(0, 65_535)('the prefetch of each consumer; 0 is no acks', 0),
  ackEvery: is.integer(1, 65_535)('deliveries for each ack', 1),
  consume: is.enumeration(['ack', 'get', 'shuffle', 'requeue', 'reject'])(
    'ack in order, poll with basic.get, ack in random order, requeue once, or reject to a dead-letter queue',
    'ack',
  ),
  slowConsumers: connectionCount(0)('how many of the consumers pause before they ack', 0),
  pause: is.milliseconds(1)('how long a slow consumer holds each delivery', 100),
  inFlight: messageCount(1)('the maximum number of outstanding deliveries', 20_000),
  rate: messageCount(0)('messages a second per publisher; 0 is unlimited', 0),
  warmup: is.milliseconds(0)('time before the measurement', 2000),
  duration: is.milliseconds(1)('time measured', 10_000),
  backlog: messageCount(0)('instead of a timed run, queue this many and then drain them', 0),
};

export type Workload = {
  [Key in keyof typeof WORKLOAD_SETTINGS]: (typeof WORKLOAD_SETTINGS)[Key]['default'];
};

export type RunDurations = Pick<Workload, 'warmup' | 'duration'>;

const DEFAULTS = Object.fromEntries(
  Object.entries(WORKLOAD_SETTINGS).map(([key, setting]) => [key, setting.default]),
) as Workload;

/** Fills in the defaults, and throws if the workload would stall or its options conflict. */
export function completeWorkload(overrides: Partial<Workload>): Workload {
  const workload = { ...DEFAULTS, ...overrides };
  const { prefetch, ackEvery, backlog, confirm, transaction, queueType, consume, slowConsumers } = workload;
  if (ackEvery > Math.max(prefetch, 1))
    throw new Error(`--ack-every (${ackEvery}) must not exceed --prefetch (${prefetch})`);
  if (confirm > 0 && transaction > 0) throw new Error('--confirm and --transaction exclude each other');
  if (transaction * workload.size > 256 * is.MIB) throw new Error('--transaction times --size must not exceed 256 MiB');
  if (backlog > 0 && confirm + transaction === 0) throw new Error('--backlog also needs --confirm or --transaction');
  if (slowConsumers > workload.consumers)
    throw new Error(`--slow-consumers (${slowConsumers}) must not exceed --consumers (${workload.consumers})`);
  if (consume !== 'ack' && (ackEvery > 1 || slowConsumers > 0 || queueType === 'stream')) {
    throw new Error(`--consume ${consume} does not go with --ack-every, --slow-consumers or a stream`);
  }
  if (prefetch === 0) {
    if (queueType === 'stream') throw new Error('a stream needs --prefetch');
    if (slowConsumers > 0) throw new Error('--slow-consumers also needs --prefetch');
    if (consume !== 'ack' && consume !== 'get') throw new Error(`--consume ${consume} also needs --prefetch`);
  }
  return workload;
}

/** The indexes of the queues that a consumer reads. Every queue has at least one reader. */
export function getConsumerQueueIndexes({ queues, consumers }: Workload, consumer: number): number[] {
  if (consumers >= queues) return [consumer % queues];
  const count = Math.ceil((queues - consumer) / consumers);
  return Array.from({ length: count }, (_, index) => consumer + index * consumers);
}

export function countDeliveriesPerMessage(workload: Workload): number {
  const { queues, consumers, exchange, queueType, consume } = workload;
  if (queueType === 'stream' && consumers > queues) {
    if (consumers % queues !== 0)
      throw new Error(`--consumers (${consumers}) must be a multiple of --queues (${queues})`);
    return exchange === 'fanout' ? consumers : consumers / queues;
  }
  const isDeliveredTwice = consume === 'requeue' || consume === 'reject';
  return (exchange === 'fanout' ? queues : 1) * (isDeliveredTwice ? 2 : 1);
}
