import amqp from 'amqplib';
import { once } from 'node:events';
import { get } from 'node:https';
import { json } from 'node:stream/consumers';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { sendRequest, getStatusCode } from '../support/http-client.ts';
import { createTlsOptions, sendRawRequest } from '../support/network.ts';

test('with the plain ports off, only the TLS ports listen, and the node is ready', () => {
  const { ca, options } = createTlsOptions();
  return withBroker(
    async ({ running }) => {
      const getJson = async (path: string) => {
        const [response] = await once(get(`${running.httpUrl}/api/${path}`, { ca, auth: 'guest:guest' }), 'response');
        return json(response) as ReturnType<typeof JSON.parse>;
      };
      const { listeners } = await getJson('overview');
      assert.equal(
        listeners.map(({ protocol }) => protocol),
        ['https', 'amqp/ssl'],
      );
      assert.is(process.getActiveResourcesInfo().filter((type) => type === 'TCPServerWrap').length, 2);
      assert.equal(await getJson('health/checks/ready-to-serve-clients'), { status: 'ok' });
      await (await amqp.connect(running.url, { ca })).close();
    },
    { ...options, amqpPort: 'off', httpPort: 'off' },
  );
});

test('an unknown path is a 404 in JSON', () =>
  withBroker(async (broker) => {
    for (const [method, path] of [
      ['GET', '/healthz'],
      ['GET', '/queues/x.js'],
      ['GET', '/metrics/x'],
      ['POST', '/x'],
    ]) {
      const { status, body } = await sendRequest(broker, method, path, { login: null });
      assert.equal([status, body.error], [404, 'Object Not Found'], path);
    }
    assert.is(await getStatusCode(broker, 'GET', '/?from=bookmark'), 200);
  }));

test('a request that offers an upgrade to h2c is served by HTTP/1.1, with its body', () =>
  withBroker(async (broker) => {
    const body = '{"arguments": {"x-max-length": 5}}';
    const headers = [
      `Authorization: Basic ${btoa('guest:guest')}`,
      'Connection: Upgrade, HTTP2-Settings',
      'Upgrade: h2c',
      'HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA',
      `Content-Length: ${body.length}`,
    ];
    const response = await sendRawRequest(broker.httpPort, ['PUT /api/queues/%2F/q HTTP/1.1', ...headers], body);
    assert.match(response, /^HTTP\/1.1 201/);
    assert.equal((await broker.api('GET', 'queues/%2F/q')).arguments, { 'x-max-length': 5 });
  }));

test.run();
