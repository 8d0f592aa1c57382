import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { sendRequest, getStatusCode } from '../support/http-client.ts';
import { runCommand } from '../support/network.ts';

/** `JSON.parse` gives the same number for both. */
const LONG_IDS = ['9007199254740992', '9007199254740993'];

const formatPublishBody = (headers: string) => `{"routing_key":"q","payload":"","properties":{"headers":${headers}}}`;

test('64-bit deduplication ids that are published over HTTP stay distinct', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/q', { durable: true, arguments: { 'x-message-deduplication': true } });
    for (const id of [...LONG_IDS, ...LONG_IDS, ...LONG_IDS.map((item) => `{"ids": [-${item}]}`)]) {
      const body = formatPublishBody(`{"x-deduplication-header":${id}}`);
      assert.is(await getStatusCode(broker, 'POST', 'exchanges/%2F/amq.default/publish', { body }), 200);
    }
    const messages = await broker.api('POST', 'queues/%2F/q/get', { count: 10, ackmode: 'ack_requeue_false' });
    assert.is(messages.length, 4);
  }));

test('a binding on a 64-bit integer matches the same messages after an export and an import', () =>
  withBroker(async (broker) => {
    const channel = await (await broker.connect()).createChannel();
    await channel.assertQueue('q');
    await channel.bindQueue('q', 'amq.headers', '', { id: { '!': 'long', value: BigInt(LONG_IDS[1]) } });
    const environment = { LEVERET_URL: broker.httpUrl };
    const { stdout } = await runCommand(['definitions', 'export', '--vhost', '/'], environment);
    await channel.deleteQueue('q');
    assert.is(await getStatusCode(broker, 'POST', 'definitions/%2F', { body: stdout }), 204);
    const results: boolean[] = [];
    for (const id of [...LONG_IDS, `"${LONG_IDS[1]}"`]) {
      const body = formatPublishBody(`{"id":${id}}`);
      results.push((await sendRequest(broker, 'POST', 'exchanges/%2F/amq.headers/publish', { body })).body.routed);
    }
    assert.equal(results, [false, true, false]);
  }));

test('a properties key that is not UTF-8 does not name the binding with the key U+FFFD', () =>
  withBroker(async (broker) => {
    const path = 'bindings/%2F/e/amq.direct/e/amq.topic';
    await broker.api('POST', path, { routing_key: '\uFFFD' });
    assert.is(await getStatusCode(broker, 'GET', `${path}/%25E9`), 404);
    for (const key of ['%EF%BF%BD', '%25ef%25BF%25BD'])
      assert.is(await getStatusCode(broker, 'GET', `${path}/${key}`), 200);
  }));

test('an import with an invalid report parameter changes nothing', () =>
  withBroker(async (broker) => {
    assert.is(await getStatusCode(broker, 'POST', 'definitions?report=1', { body: { vhosts: [{ name: 'v' }] } }), 400);
    assert.is(await getStatusCode(broker, 'GET', 'vhosts/v'), 404);
  }));

test.run();
