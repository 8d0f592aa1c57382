import amqp from 'amqplib';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createWebSocketStream } from 'ws';
import { parseProxyHeader } from '../../lib/protocols/amqp091/proxy-protocol.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { addUser, openSocket, getStatusCode } from '../support/http-client.ts';
import { createTlsOptions, openTcpSocket, sendRawRequest, waitForClose } from '../support/network.ts';

const tls = createTlsOptions();
const TRUSTED = { trustedProxies: ['127.0.0.1', '10.0.0.0/8'], ...tls.options };
const V2_SIGNATURE = '0d0a0d0a000d0a515549540a';
const createV1Header = (host: string) => Buffer.from(`PROXY TCP4 ${host} 192.0.2.1 40000 5672\r\n`);
const createV2Header = (hex: string) => Buffer.from(V2_SIGNATURE + hex.replaceAll(' ', ''), 'hex');
const V2_IPV4 = createV2Header('21 11 0010 cb007107 c0000201 9c40 1628 04000100');
const V2_IPV6 = createV2Header(`21 21 0024 20010db8${'0'.repeat(23)}7 20010db8${'0'.repeat(23)}1 9c40 1628`);

/** Starts a TCP proxy to `port` that sends `header` in one segment with the client's first bytes. */
async function startProxy(port: number, header: Buffer) {
  const server = createServer((client) => {
    client.once('data', (chunk: Buffer) => {
      const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
      upstream.write(Buffer.concat([header, chunk]));
      pipeline(client, upstream, client, () => {});
    });
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return (server.address() as AddressInfo).port;
}

test("through nginx's default proxy_pass, guest is rejected and the metrics need a login", () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', 'monitoring');
    const getStatus = async (path: string, version: string, login?: string) => {
      const authorization = login ? [`Authorization: Basic ${btoa(login)}`] : [];
      const response = await sendRawRequest(broker.httpPort, [`GET ${path} HTTP/${version}`, ...authorization]);
      return Number(response.split(' ')[1]);
    };
    for (const [path, login] of [['/api/users', 'guest:guest'], ['/metrics'], ['/metrics/per-object']]) {
      assert.equal([await getStatus(path, '1.0', login), await getStatus(path, '1.1', login)], [401, 200], path);
    }
    assert.is(await getStatus('/metrics', '1.0', 'ann:ann'), 200);
  }));

test('failed HTTP logins are throttled by the client that a trusted proxy names', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', 'management');
    const getStatus = (login: string, forwardedFor: string) =>
      getStatusCode(broker, 'GET', 'whoami', { login, headers: { 'x-forwarded-for': forwardedFor } });
    // The client forges the first entry, and the second proxy appends the address of the first.
    const attempts = Array.from({ length: 15 }, (_, index) =>
      getStatus('ann:x', `192.0.2.${index}, 203.0.113.7, 10.1.1.1`),
    );
    assert.ok((await Promise.all(attempts)).includes(429));
    assert.is(await getStatus('ann:ann', '203.0.113.7:50000'), 429);
    assert.is(await getStatus('ann:ann', '203.0.113.8'), 200);
    for (const forwardedFor of ['203.0.113.8', '127.0.0.1, 203.0.113.8', '127.0.0.1, 10.1.1.1', 'unknown', '']) {
      assert.is(await getStatus('guest:guest', forwardedFor), 401, forwardedFor);
    }
    assert.is(await getStatus('guest:guest', '127.0.0.1'), 200);
  }, TRUSTED));

test('the headers of an address that is not a trusted proxy name no client', () =>
  withBroker(
    async (broker) => {
      await addUser(broker, 'ann', 'management', '.*');
      const attempts = Array.from({ length: 15 }, (_, index) =>
        getStatusCode(broker, 'GET', 'whoami', { login: 'ann:x', headers: { 'x-forwarded-for': `192.0.2.${index}` } }),
      );
      assert.ok((await Promise.all(attempts)).includes(429));
      assert.is(await getStatusCode(broker, 'GET', 'whoami', { headers: { 'x-forwarded-for': '127.0.0.1' } }), 401);
      const port = await startProxy(broker.amqpPort, createV1Header('203.0.113.7'));
      await expectRejection(broker.connect({ port, username: 'ann', password: 'ann' }));
    },
    { trustedProxies: ['10.0.0.0/8'] },
  ));

test('a PROXY header names the connection and decides loopback, for AMQP and AMQPS', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', '', '.*');
    const headers: [Buffer, string][] = [
      [createV1Header('203.0.113.7'), '203.0.113.7:40000 -> 192.0.2.1:5672'],
      [V2_IPV4, '203.0.113.7:40000 -> 192.0.2.1:5672'],
      [V2_IPV6, '2001:db8::7:40000 -> 2001:db8::1:5672'],
      [createV2Header('20 00 0000'), '127.0.0.1:'],
      [Buffer.from('PROXY UNKNOWN\r\n'), '127.0.0.1:'],
    ];
    const body = Buffer.alloc(2_000_000, 'body');
    for (const [protocol, brokerPort] of [
      ['amqp', broker.amqpPort],
      ['amqps', broker.running.amqpsPort!],
    ] as const) {
      for (const [header, expectedName] of headers) {
        const port = await startProxy(brokerPort, header);
        assert.match((await expectRejection(broker.connect({ protocol, port }, { ca: tls.ca }))).message, '403');
        const connection = await broker.connect({ protocol, port, username: 'ann', password: 'ann' }, { ca: tls.ca });
        const [{ name }] = await broker.api('GET', 'connections');
        assert.is(name.slice(0, expectedName.length), expectedName);
        const channel = await connection.createConfirmChannel();
        const { queue } = await channel.assertQueue('', { exclusive: true });
        channel.sendToQueue(queue, body);
        await channel.waitForConfirms();
        const message = await channel.get(queue);
        assert.ok(message && message.content.equals(body));
        await connection.close();
      }
      const loopbackPort = await startProxy(brokerPort, createV1Header('127.0.0.1'));
      for (const port of [loopbackPort, brokerPort])
        await (await broker.connect({ protocol, port }, { ca: tls.ca })).close();
    }
  }, TRUSTED));

test('X-Forwarded-For names a connection over WebSocket', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', '', '.*');
    const webSocket = await openSocket(broker, '/ws', { login: null, headers: { 'x-forwarded-for': '203.0.113.7' } });
    const bridge = createServer((client) => pipeline(client, createWebSocketStream(webSocket), client, () => {}));
    await once(bridge.listen(0, '127.0.0.1').unref(), 'listening');
    const connection = await amqp.connect(`amqp://ann:ann@127.0.0.1:${(bridge.address() as AddressInfo).port}`);
    assert.equal(await broker.api('GET', 'connections?columns=peer_host'), [{ peer_host: '203.0.113.7' }]);
    await connection.close();
  }, TRUSTED));

test('a PROXY header may arrive in any number of segments', () => {
  for (const header of [createV1Header('203.0.113.7'), V2_IPV4, V2_IPV6]) {
    for (let length = 1; length < header.length; length++)
      assert.is(parseProxyHeader(header.subarray(0, length)), 'incomplete');
    assert.equal(parseProxyHeader(Buffer.concat([header, Buffer.from('AMQP')])), parseProxyHeader(header));
  }
});

test('an invalid or unfinished PROXY header closes its connection only', () =>
  withBroker(
    async (broker) => {
      const headers = [
        createV1Header('203.0.113.777'),
        'PROXY TCP6 203.0.113.7 192.0.2.1 1 1\r\n',
        'PROXY TCP4 203.0.113.7 192.0.2.1 70000 1\r\n',
        `PROXY ${'x'.repeat(200)}`,
        createV2Header('31 11 0000'),
        createV2Header('21 11 0004 cb007107'),
      ];
      for (const header of headers) assert.throws(() => parseProxyHeader(Buffer.from(header)));
      await Promise.all(
        [...headers, 'PROXY TCP4', ''].map(async (header) => {
          const socket = await openTcpSocket(broker.amqpPort);
          socket.write(header);
          await waitForClose(socket);
        }),
      );
      assert.is((await broker.api('GET', 'aliveness-test/%2F')).status, 'ok');
    },
    { ...TRUSTED, handshakeTimeout: 200 },
  ));

test('after ten failed AMQP logins the next ones complete later than the logins of other clients', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', '', '.*');
    const logIn = (username: string, password: string) => broker.connect({ username, password });
    await logIn('ann', 'ann');
    let rejectedCount = 0;
    const attempts = Array.from({ length: 15 }, () =>
      expectRejection(logIn('ann', 'wrong')).then(() => rejectedCount++),
    );
    await waitUntil(() => rejectedCount >= 10);
    await Promise.all([logIn('ann', 'ann'), logIn('guest', 'guest')]);
    assert.is(rejectedCount, 10);
    await Promise.all(attempts);
  }));

test.run();
