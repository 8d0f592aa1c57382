import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { sendRequest, openFeed } from '../support/http-client.ts';

const MALFORMED_VALUES = [
  'null',
  '-1',
  '1e400',
  '""',
  '"("',
  '"\\ud800\\u0000\\r\\n"',
  `"${'é'.repeat(200)}"`,
  '[null]',
  '[[]]',
  '{"__proto__":{"a":1},"toString":1,"CC":5,"x-death":[1],"x-match":[],"x-max-length":{}}',
  `{"a":${'['.repeat(20_000)}${']'.repeat(20_000)}}`,
];

const QUEUE = { vhost: '/', name: 'n', durable: true, arguments: {} };
const VALID_REQUESTS: [string, string, object][] = [
  ['PUT', 'queues/%2F/new', QUEUE],
  ['PUT', 'exchanges/%2F/new', { type: 'direct', arguments: {} }],
  ['POST', 'bindings/%2F/e/amq.headers/q/q', { routing_key: '', arguments: {} }],
  ['PUT', 'vhosts/new', { description: '', tags: [], default_queue_type: 'classic' }],
  ['PUT', 'users/new', { tags: [], password_hash: '', hashing_algorithm: null }],
  ['PUT', 'policies/%2F/new', { pattern: 'none', priority: 0, definition: { 'max-length': 1 } }],
  ['PUT', 'global-parameters/new', { value: 1 }],
  [
    'POST',
    'exchanges/%2F/amq.default/publish',
    { routing_key: 'q', payload: '', properties: { headers: {}, expiration: '9999', timestamp: 1 } },
  ],
  ['POST', 'exchanges/%2F/amq.headers/route', { routing_key: '', headers: {} }],
  ['POST', 'queues/%2F/q/get', { count: 1, ackmode: 'ack_requeue_true', truncate: 1 }],
  ['POST', 'queues/%2F/q/messages/delete', { ids: ['0-99999'] }],
  [
    'POST',
    'definitions',
    {
      vhosts: [{ name: 'v', limits: [], metadata: {} }],
      queues: [QUEUE],
      parameters: [{ component: 'vhost-limits', vhost: 'v', name: 'limits', value: {} }],
    },
  ],
];

/** Yields `value` as JSON once for each nested value, with that one replaced by `malformedValue`. */
function* generateMutations(value: unknown, malformedValue: string): Iterable<string> {
  yield malformedValue;
  if (typeof value !== 'object' || value === null) return;
  for (const [key, child] of Object.entries(value)) {
    const template = JSON.stringify(Object.assign(structuredClone(value), { [key]: '@' }));
    for (const text of generateMutations(child, malformedValue)) yield template.replace('"@"', () => text);
  }
}

test('no malformed value in any field of a body causes an internal error, or corrupts stored data', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/q');
    const failures: string[] = [];
    for (const [method, path, validBody] of VALID_REQUESTS) {
      await broker.api(method, path, validBody);
      for (const malformedValue of MALFORMED_VALUES) {
        const send = async (body: string) => {
          const { status } = await sendRequest(broker, method, path, { body });
          if (status >= 500) failures.push(`${path} ${body.slice(0, 150)}`);
        };
        await Promise.all(Array.from(generateMutations(validBody, malformedValue), send));
      }
    }
    assert.equal(failures, []);
    await broker.restart();
    await broker.api('GET', 'queues/%2F/q/messages?count=500');
    await broker.api('POST', 'definitions', await broker.api('GET', 'definitions'));
  }));

test('no malformed path or query causes an internal error, over HTTP or in the feed', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/q');
    const feed = await openFeed(broker);
    for (const path of [
      'queues/%/%E0',
      'queues/__proto__/constructor',
      'queues?sort=__proto__.x&columns=__proto__.a,constructor',
      'queues?sort=constructor',
      'queues?name=(&use_regex=true',
      'queues?page=1e99',
      'queues/%2F/q/messages?after=x',
      'queues/%2F/q/messages/0-99999999999999999999999',
      'topology/%2F?focus=x',
      'channels/x%20(1)',
      'history?seconds=9007199254740991',
      '../metrics',
      'session',
    ]) {
      feed.subscribe(path, `/api/${path}`);
      const statuses = [(await sendRequest(broker, 'GET', path)).status, (await feed.waitUntil(path)).status];
      assert.ok(Math.max(...statuses) < 500, `${path}: ${statuses.join()}`);
    }
  }));

test('a flag is a boolean or its name, and nothing else is coerced to false', () =>
  withBroker(async (broker) => {
    for (const durable of [null, 0, '']) {
      assert.is(
        (await sendRequest(broker, 'PUT', 'queues/%2F/q', { body: { durable } })).body.reason,
        'durable must be boolean',
      );
    }
    await broker.api('PUT', 'queues/%2F/q', { durable: 'false' });
    assert.is((await broker.api('GET', 'queues/%2F/q')).durable, false);
  }));

test.run();
