import { once } from 'node:events';
import { get } from 'node:https';
import { AMQPWebSocketClient } from '@cloudamqp/amqp-client';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { WebSocket } from 'ws';
import { withBroker } from '../support/broker.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { waitForCloseError } from '../support/clients.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { sendRequest } from '../support/http-client.ts';

/** The client uses a browser's WebSocket, to which this adds `options`. */
function connectOverWebSocket(url: string, options = {}, password = 'guest') {
  class BrowserSocket extends WebSocket {
    constructor(address: string, protocols?: string) {
      super(address, protocols, options);
    }
  }
  Object.assign(globalThis, { WebSocket: BrowserSocket });
  return new AMQPWebSocketClient(url, '/', 'guest', password).connect();
}

test('AMQP over WebSocket carries small and large messages both ways', () =>
  withBroker(async (broker) => {
    const client = await connectOverWebSocket(`ws://127.0.0.1:${broker.httpPort}/ws/amqp`);
    const channel = await client.channel();
    await channel.confirmSelect();
    await channel.queueDeclare('q');
    const bodies = ['small', 'large'.repeat(400_000), ''];
    for (const body of bodies) await channel.basicPublish('', 'q', body);
    const received: unknown[] = [];
    await channel.basicConsume('q', {}, (message) => void received.push(message.bodyToString()));
    await waitUntil(() => received.length === bodies.length);
    assert.ok(received.every((body, index) => body === bodies[index]));
    assert.equal(await broker.api('GET', 'connections?columns=protocol'), [{ protocol: 'Web AMQP 0-9-1' }]);
    await client.close();
    await waitUntil(async () => (await broker.api('GET', 'connections')).length === 0);
  }));

test('AMQP over WebSocket rejects a wrong password, and guest through a proxy', () =>
  withBroker(async (broker) => {
    const url = `ws://127.0.0.1:${broker.httpPort}/ws`;
    assert.match((await expectRejection(connectOverWebSocket(url, {}, 'wrong'))).message, 'ACCESS_REFUSED');
    const proxied = { headers: { 'x-forwarded-for': '192.0.2.1' } };
    assert.match((await expectRejection(connectOverWebSocket(url, proxied))).message, 'ACCESS_REFUSED');
  }));

test('HTTPS serves the API and WebSockets', () => {
  const authority = createCertificateAuthority();
  const { certFile, keyFile } = authority.issue('server');
  return withBroker(
    async (broker) => {
      const address = `127.0.0.1:${broker.running.httpsPort}`;
      const [response] = await once(
        get(`https://guest:guest@${address}/api/whoami`, { ca: authority.cert }),
        'response',
      );
      assert.is(response.resume().statusCode, 200);
      const client = await connectOverWebSocket(`wss://${address}/ws`, { ca: authority.cert });
      assert.equal(await broker.api('GET', 'connections?columns=ssl'), [{ ssl: true }]);
      await client.close();
    },
    { httpsPort: 0, tlsCert: certFile, tlsKey: keyFile },
  );
});

test('a closed connection receives the reason, which is UTF-8', () =>
  withBroker(async (broker) => {
    const closed = waitForCloseError(await broker.connect());
    const [{ name }] = await broker.api('GET', 'connections');
    const headers = { 'x-reason': Buffer.from('trop lent €').toString('latin1') };
    await sendRequest(broker, 'DELETE', `connections/${encodeURIComponent(name)}`, { headers });
    assert.match((await closed).message, 'trop lent €');
  }));

test.run();
