import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { encodePath } from '../harness/management.ts';
import type { Arguments } from '../harness/test-context.ts';
import { isObject, isNumber, assertMatches, isString } from '../harness/matchers.ts';
import { getCredentials } from '../harness/target.ts';
import { retryAssertion } from '../harness/async.ts';

export const area = new Suite('api-monitoring');

area.addCase('the overview has what rabbitmqadmin and NServiceBus read', async (t) => {
  assertMatches(await t.api.get('overview'), {
    cluster_name: isString,
    node: isString,
    rabbitmq_version: /^\d+\.\d+\.\d+/,
    product_name: isString,
    product_version: isString,
    erlang_version: isString,
    erlang_full_version: isString,
    statistics_db_event_queue: isNumber,
    disable_stats: false,
    churn_rates: isObject,
    queue_totals: isObject,
    message_stats: isObject,
    object_totals: {
      connections: isNumber,
      channels: isNumber,
      exchanges: isNumber,
      queues: isNumber,
      consumers: isNumber,
    },
    listeners: Array.isArray,
  });
});

area.addCase('the feature flag stream_queue is enabled', async (t) => {
  const flags = await t.api.get<Arguments[]>('feature-flags');
  assertMatches(
    flags.find(({ name }) => name === 'stream_queue'),
    { state: 'enabled' },
  );
});

area.addCase('the responding node is listed as running', async (t) => {
  const { node } = await t.api.get<Arguments>('overview');
  assertMatches(
    (await t.api.get<Arguments[]>('nodes')).find(({ name }) => name === node),
    { running: true },
  );
});

area.addCase('health checks say ok', async (t) => {
  assertMatches(await t.api.get('health/checks/alarms'), { status: 'ok' });
  assertMatches(await t.api.get(`aliveness-test/${await t.api.createVhost()}`), { status: 'ok' });
});

area.addCase('a queue reports its counts and its publish rate, alone and in the bare list', async (t) => {
  const queue = await t.declareQueueWithMessages(['a', 'b', 'c']);
  await (await t.consume(queue, { prefetch: 1 })).nextMessage();
  const counts = { messages: 3, messages_ready: 2, messages_unacknowledged: 1, consumers: 1 };
  const expected = { ...counts, message_stats: { publish_details: { rate: isNumber } } };
  await retryAssertion(async () => assertMatches(await t.api.get(encodePath`queues/${t.vhost}/${queue}`), expected));
  await retryAssertion(async () => {
    assertMatches(
      (await t.api.get<Arguments[]>(encodePath`queues/${t.vhost}`)).find(({ name }) => name === queue),
      counts,
    );
  });
});

area.addCase('a queue reports its type and its effective policy', async (t) => {
  const name = t.createName();
  const definition = { 'delivery-limit': 100_000 };
  const policy = (await t.api.createPolicy(name, definition)).split('/').at(-1);
  await t.declareQueue({ 'x-queue-type': 'quorum' }, { name });
  const expected = {
    type: 'quorum',
    arguments: { 'x-queue-type': 'quorum' },
    policy,
    effective_policy_definition: definition,
  };
  await retryAssertion(async () => assertMatches(await t.api.get(encodePath`queues/${t.vhost}/${name}`), expected));
});

area.addCase('lists are paged, filtered by name and projected to columns', async (t) => {
  const prefix = t.createName();
  for (const suffix of ['a', 'b', 'c']) await t.declareQueue({}, { name: prefix + suffix });
  const list = (query: string): Promise<Arguments> => t.api.get(`${encodePath`queues/${t.vhost}`}?${query}`);
  const { total_count: total, ...page } = await list(`page=2&page_size=2&name=${prefix}&columns=name&sort=name`);
  assert.deepEqual(page, {
    items: [{ name: `${prefix}c` }],
    page: 2,
    page_size: 2,
    page_count: 2,
    item_count: 1,
    filtered_count: 3,
  });
  assert.ok(Number(total) >= 3, 'total_count is too low');
  const pattern = encodeURIComponent(`^${prefix}[ab]$`);
  const matched = await list(`page=1&use_regex=true&pagination=false&name=${pattern}&page_size=100`);
  assertMatches(matched, { items: [{ name: `${prefix}a` }, { name: `${prefix}b` }], page_count: 1 });
});

area.addCase('a page_size over 500 or a page past the end is a 400', async (t) => {
  for (const query of ['page=1&page_size=501', 'page=9999999&page_size=500']) {
    assert.equal(await t.api.requestStatus('GET', `exchanges?${query}`), 400);
  }
});

area.addCase('a connection is named by its addresses, and shows its channels and consumers', async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient();
  await client.call('basic.consume', { queue, tag: queue });
  const name = await t.api.waitForConnectionName(client);
  assert.match(name, /^.+:\d+ -> .+:\d+$/);
  assertMatches(await t.api.get(encodePath`connections/${name}`), {
    vhost: t.vhost,
    user: getCredentials(t.target.urls[0]).username,
  });
  await retryAssertion(async () => {
    assertMatches(await t.api.get(encodePath`connections/${name}/channels`), [{ name: `${name} (1)`, number: 1 }]);
    const consumers = await t.api.get<Arguments[]>(encodePath`consumers/${t.vhost}`);
    assertMatches(
      consumers.find(({ consumer_tag: tag }) => tag === queue),
      { queue: { name: queue }, ack_required: true },
    );
  });
});

area.addCase('deleting a connection closes it with 320 and the X-Reason', async (t) => {
  const client = await t.openRawClient();
  const resource = encodePath`connections/${await t.api.waitForConnectionName(client)}`;
  assert.equal(
    await t.api.requestStatus('DELETE', resource, undefined, { headers: { 'X-Reason': 'maintenance' } }),
    204,
  );
  await client.expectClose('connection', 320, 'maintenance');
});

const METRICS = `identity_info build_info erlang_uptime_seconds process_resident_memory_bytes resident_memory_limit_bytes
  disk_space_available_bytes disk_space_available_limit_bytes process_open_fds process_max_fds connections channels
  queues global_consumers global_publishers queue_messages_ready queue_messages_unacked message_size_bytes_bucket`;
const COUNTERS = `connections_opened connections_closed channels_opened channels_closed queues_declared queues_created
  queues_deleted`;
const MESSAGE_COUNTERS = `received received_confirm confirmed routed unroutable_dropped unroutable_returned delivered
  redelivered acknowledged get_empty delivered_consume_auto_ack delivered_consume_manual_ack delivered_get_auto_ack
  delivered_get_manual_ack`;

area.addCase("/metrics has the names that RabbitMQ's Grafana overview needs", async (t) => {
  t.onlyOnLeveret('metrics-port');
  await t.declareQueueWithMessages(['a']);
  const page = await t.api.get<string>('../metrics');
  const names = [
    ...METRICS.split(/\s+/),
    ...COUNTERS.split(/\s+/).map((name) => `${name}_total`),
    ...MESSAGE_COUNTERS.split(/\s+/).map((name) => `global_messages_${name}_total`),
  ];
  assert.deepEqual(
    names.filter((name) => !new RegExp(`^rabbitmq_${name}[ {]`, 'm').test(page)),
    [],
  );
  for (const label of ['cluster', 'node', 'endpoint']) {
    assert.match(page, new RegExp(`^rabbitmq_identity_info\\{.*rabbitmq_${label}="`, 'm'));
  }
});
