// The types that the HTTP API and the live feed exchange. Types only, so that the console can import them.
// Field names follow RabbitMQ's management API. Times are milliseconds since 1970 unless a name says otherwise.

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };
export type JsonObject = { [key: string]: Json };

export type ApiErrorBody = { error: string; reason: string };

/** The response of a list endpoint when the query has `page`. */
export type Page<Item> = {
  items: Item[];
  page: number;
  page_size: number;
  page_count: number;
  item_count: number;
  filtered_count: number;
  total_count: number;
};

/** Events per second. */
export type Rate = { rate: number };

/** Each counter comes with its rate: `publish` and `publish_details.rate`. */
export type CountersWithRates<Name extends string> = Record<Name, number> & Record<`${Name}_details`, Rate>;

export type QueueMessageStats = CountersWithRates<'publish' | 'deliver_get' | 'ack' | 'redeliver'>;
export type ExchangeStats = CountersWithRates<'publish_in' | 'publish_out'>;
export type BrokerStats = QueueMessageStats & CountersWithRates<'confirm' | 'return_unroutable' | 'drop_unroutable'>;
export type ChurnRates = CountersWithRates<
  | 'connection_created'
  | 'connection_closed'
  | 'channel_created'
  | 'channel_closed'
  | 'queue_declared'
  | 'queue_created'
  | 'queue_deleted'
>;

export type MessageCounts = { messages: number; messages_ready: number; messages_unacknowledged: number };

export type Listener = { node: string; protocol: string; ip_address: string; port: number };
export type AlarmInfo = { node: string; resource: 'memory' | 'disk' };

export type Overview = {
  product_name: string;
  product_version: string;
  /** The RabbitMQ release whose API this one follows; clients switch features on by it. */
  rabbitmq_version: string;
  management_version: string;
  erlang_version: string;
  erlang_full_version: string;
  cluster_name: string;
  node: string;
  rates_mode: string;
  disable_stats: boolean;
  statistics_db_event_queue: number;
  exchange_types: { name: string; description: string; enabled: boolean }[];
  object_totals: { connections: number; channels: number; exchanges: number; queues: number; consumers: number };
  queue_totals: CountersWithRates<keyof MessageCounts>;
  message_stats: BrokerStats;
  churn_rates: ChurnRates;
  listeners: Listener[];
  alarms: AlarmInfo[];
};

/** The broker's last ten minutes, oldest first, in equal-length columns. `publish`, `deliver` and `ack` are rates. */
export type History = Record<
  'time' | 'publish' | 'deliver' | 'ack' | 'ready' | 'unacknowledged' | 'memory' | 'disk_free',
  number[]
>;

export type NodeInfo = {
  name: string;
  type: string;
  running: boolean;
  os_pid: string;
  /** Milliseconds. */
  uptime: number;
  processors: number;
  mem_used: number;
  mem_limit: number;
  mem_alarm: boolean;
  disk_free: number;
  disk_free_limit: number;
  disk_free_alarm: boolean;
  fd_used: number;
  fd_total: number;
  partitions: string[];
  being_drained: boolean;
};

export type VhostInfo = MessageCounts & {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  tracing: boolean;
  protected_from_deletion?: boolean;
  metadata: { description: string; tags: string[]; default_queue_type: string; protected_from_deletion?: boolean };
};
export type VhostMetadata = {
  description?: string;
  tags?: string | string[];
  default_queue_type?: string;
  protected_from_deletion?: boolean;
};
export type VhostBody = VhostMetadata & { defaultqueuetype?: string; metadata?: VhostMetadata | null };

export type VhostLimitName = 'max-connections' | 'max-queues';
export type VhostLimits = { vhost: string; value: Partial<Record<VhostLimitName, number>> };

export type UserLimitName = 'max-connections' | 'max-channels';
export type UserLimits = { user: string; value: Partial<Record<UserLimitName, number>> };

export type UserInfo = {
  name: string;
  tags: string[];
  password_hash: string;
  hashing_algorithm: string;
  limits: JsonObject;
};
/** With neither `password` nor `password_hash`, the user has no password afterwards. */
export type UserBody = {
  tags?: string | string[];
  password?: string;
  password_hash?: string;
  hashing_algorithm?: string | null;
  administrator?: boolean;
  limits?: UserLimits['value'] | null;
};

/** The response of `GET /api/whoami` and of `POST /api/session`. */
export type Identity = { name: string; tags: string[] };
export type LoginBody = { username: string; password: string };

export type PermissionBody = { configure: string; write: string; read: string };
export type PermissionInfo = PermissionBody & { user: string; vhost: string };
export type TopicPermissionBody = { exchange: string; write: string; read: string };
export type TopicPermissionInfo = TopicPermissionBody & { user: string; vhost: string };

export type PolicyTarget = 'all' | 'queues' | 'exchanges' | 'classic_queues' | 'quorum_queues' | 'streams';
export type PolicyBody = { pattern: string; definition: JsonObject; priority?: number; 'apply-to'?: PolicyTarget };
export type PolicyInfo = Required<PolicyBody> & { vhost: string; name: string };

export type ExchangeBody = {
  type?: string;
  durable?: boolean;
  auto_delete?: boolean;
  internal?: boolean;
  arguments?: JsonObject;
};
/** The default exchange has the name `""` here and `amq.default` in paths. */
export type ExchangeInfo = Required<ExchangeBody> & {
  name: string;
  vhost: string;
  policy?: string;
  /** The messages that wait in an `x-delayed-message` exchange, or in `amq.prepared`. */
  messages_held?: number;
  message_stats: ExchangeStats;
};

export type QueueBody = { durable?: boolean; auto_delete?: boolean; arguments?: JsonObject };
export type QueueInfo = Required<QueueBody> &
  MessageCounts & {
    name: string;
    vhost: string;
    type: string;
    /** The node that leads the queue. */
    node: string;
    state: 'running' | 'paused' | 'down' | 'failed';
    /** The exception that stopped a failed queue. */
    failure_reason?: string;
    exclusive: boolean;
    consumers: number;
    message_bytes: number;
    message_bytes_ready: number;
    message_bytes_unacknowledged: number;
    policy?: string;
    operator_policy?: string;
    effective_policy_definition: JsonObject;
    delivery_limit?: number;
    /** Messages that wait for a retry, in a queue that retries. They count in `messages`. */
    messages_delayed?: number;
    /** Dead letters that `at-least-once` retains until they have a route. They count in `messages`. */
    messages_dlx?: number;
    /** The partition count of a partitioned queue. `node` is then the first partition's leader. */
    partitions?: number;
    message_stats: QueueMessageStats;
  };
export type QueueDetail = QueueInfo & { consumer_details: ConsumerInfo[] };

export type PartitionInfo = MessageCounts & Pick<QueueInfo, 'node' | 'state' | 'message_bytes'> & { partition: number };

/** `offset` is the oldest that the group has not settled, and `lag` is `next_offset - offset`. */
export type GroupPosition = {
  partition?: number;
  offset: number;
  first_offset: number;
  next_offset: number;
  lag: number;
  unacknowledged: number;
};
/** A consumer group of the stream `queue`. It has one position, or one for each partition. */
export type GroupInfo = {
  vhost: string;
  queue: string;
  name: string;
  consumers: number;
  lag: number;
  unacknowledged: number;
  positions: GroupPosition[];
};
/** `to` is `first`, `last`, `next`, an offset, an interval such as `15m`, or an ISO 8601 time with its zone. */
export type RewindBody = { to: string | number; partition?: number };

export type DestinationType = 'queue' | 'exchange';
export type BindingBody = { routing_key?: string; arguments?: JsonObject };
export type BindingInfo = Required<BindingBody> & {
  vhost: string;
  source: string;
  destination: string;
  destination_type: DestinationType;
  /** Names the binding in a path, once percent-encoded like any other segment. */
  properties_key: string;
};

export type ConnectionInfo = {
  name: string;
  vhost: string;
  user: string;
  node: string;
  type: string;
  state: string;
  protocol: string;
  auth_mechanism: string;
  ssl: boolean;
  host: string;
  port: number;
  peer_host: string;
  peer_port: number;
  channels: number;
  channel_max: number;
  frame_max: number;
  /** The heartbeat, in seconds. */
  timeout: number;
  connected_at: number;
  client_properties: JsonObject;
  user_provided_name?: string;
} & CountersWithRates<'recv_oct' | 'send_oct'>;

export type ChannelInfo = {
  name: string;
  number: number;
  vhost: string;
  user: string;
  node: string;
  state: string;
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  global_prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  messages_uncommitted: number;
  connection_details: { name: string; peer_host: string; peer_port: number };
  message_stats: CountersWithRates<'publish' | 'deliver_get' | 'ack'>;
};
export type ChannelDetail = ChannelInfo & { consumer_details: ConsumerInfo[] };

export type ConsumerInfo = {
  consumer_tag: string;
  queue: { name: string; vhost: string };
  ack_required: boolean;
  exclusive: boolean;
  active: boolean;
  /** Milliseconds; 0 is none. */
  consumer_timeout: number;
  activity_status: 'up' | 'single_active' | 'waiting';
  prefetch_count: number;
  arguments: JsonObject;
  channel_details: {
    name: string;
    number: number;
    connection_name: string;
    node: string;
    user: string;
    peer_host: string;
    peer_port: number;
  };
};

export type MessageProperties = {
  content_type?: string;
  content_encoding?: string;
  /** The death history is `headers['x-death']`, a list of `Death`, latest first. */
  headers?: JsonObject;
  delivery_mode?: number;
  priority?: number;
  correlation_id?: string;
  reply_to?: string;
  expiration?: string;
  message_id?: string;
  /** Seconds. */
  timestamp?: number;
  type?: string;
  user_id?: string;
  app_id?: string;
  cluster_id?: string;
};

/** `time` is in seconds. */
export type Death = {
  queue: string;
  reason: string;
  count: number;
  exchange: string;
  'routing-keys': string[];
  time: number;
};

export type PayloadEncoding = 'string' | 'base64';

export type PublishBody = {
  routing_key: string;
  payload: string;
  payload_encoding?: PayloadEncoding;
  properties?: MessageProperties;
};
export type PublishResult = { routed: boolean };

export type MessageInfo = {
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: MessageProperties;
  payload: string;
  payload_encoding: PayloadEncoding;
  /** The full body's size, even when `payload` was truncated. */
  payload_bytes: number;
};

export type GetBody = {
  count: number;
  ackmode: 'ack_requeue_true' | 'ack_requeue_false' | 'reject_requeue_true' | 'reject_requeue_false';
  encoding?: 'auto' | 'base64';
  truncate?: number;
};

/** `id` is opaque, and names the message within its queue. */
export type BrowsedMessage = MessageInfo & { id: string };
/** Pass `next` as `after` for the following page; it is null on the last. */
export type MessagePage<Metadata = object> = {
  items: (BrowsedMessage & Metadata)[];
  next: string | null;
  /** A queue's ready messages at the time of the page; not for streams. */
  snapshot?: { token: string; messages_ready: number };
};
/** `offset` is a stream's, and `partition` a partitioned queue's. */
export type QueuedMessageMetadata = { stored_at: number; offset?: number; partition?: number };
export type DelayedMessageMetadata = { due_at: number };
export type PreparedMessageMetadata = {
  prepare_id: string;
  /** The id's bytes, if they are not UTF-8. */
  prepare_id_base64?: string;
  user?: string;
  check_queue?: string;
  prepared_at: number;
};

/** Exactly one of the two. `all` means those ready when the job starts. */
export type MessageSelection = {
  ids?: string[];
  all?: true;
  /** With `all`, a page's `snapshot.token`: only the messages that were ready then. */
  snapshot?: string;
};
/** `destination` is a queue of the same vhost. */
export type MoveBody = MessageSelection & { destination: string };

export type JobAction = 'delete' | 'move' | 'redrive';
export type Job = {
  id: string;
  action: JobAction;
  vhost: string;
  queue: string;
  destination?: string;
  user: string;
  state: 'running' | 'done' | 'failed' | 'cancelled';
  total: number;
  done: number;
  /** Messages left in the queue, or already removed; `reason` says why. */
  skipped: number;
  reason?: string;
  started_at: number;
};

export type RouteTestBody = { routing_key: string; headers?: JsonObject };
/** One exchange that the message would pass through. */
export type RouteStep = {
  exchange: string;
  type: string;
  via: 'publish' | 'binding' | 'alternate';
  matched: BindingInfo[];
  /** At most 100 of `unmatched_count`. */
  unmatched: BindingInfo[];
  unmatched_count: number;
};
export type RouteTest = { routed: boolean; queues: string[]; steps: RouteStep[] };

/** `id` is `exchange:NAME` or `queue:NAME`. */
export type TopologyNode = {
  id: string;
  kind: DestinationType;
  name: string;
  type: string;
  /** Named as a dead-letter or alternate exchange, but not declared. */
  missing?: true;
  rate_in: number;
  rate_out: number;
  messages?: number;
  consumers?: number;
};
export type TopologyEdge =
  | { kind: 'binding'; from: string; to: string; binding: BindingInfo }
  | { kind: 'dead-letter'; from: string; to: string; routing_key?: string }
  | { kind: 'alternate'; from: string; to: string };
export type Topology = { nodes: TopologyNode[]; edges: TopologyEdge[]; truncated: boolean };

export type FeatureFlag = {
  name: string;
  desc: string;
  state: 'enabled';
  stability: string;
  doc_url: string;
  provided_by: string;
};

/** The response to an import with `?report=true`: the entry count of each list, and the skipped entries. */
export type ImportReport = { imported: Record<string, number>; warnings: string[] };

/** Client to server on `/api/live`. `path` is any GET under `/api`, with its query: `/api/queues?page=1`. */
export type LiveRequest = { type: 'subscribe'; id: string; path: string } | { type: 'unsubscribe'; id: string };

/** Server to client: that GET's response, sent at once and on each change. An error's body is an `ApiErrorBody`. */
export type LivePush = { id: string; status: number; body: Json };
