import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import type { Socket } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { sendRequest, openSocket, getStatusCode } from '../support/http-client.ts';
import { createTlsOptions, openTcpSocket, runCommand, waitForClose } from '../support/network.ts';

const tls = createTlsOptions();

/** Opens `socketCount` idle sockets, and returns those that remain once `rejectedCount` of them have been closed. */
async function openIdleSockets(port: number, socketCount: number, rejectedCount: number) {
  const openSockets = new Set<Socket>();
  for (let index = 0; index < socketCount; index++) {
    const socket = await openTcpSocket(port);
    openSockets.add(socket);
    void waitForClose(socket).then(() => openSockets.delete(socket));
  }
  await waitUntil(() => openSockets.size === socketCount - rejectedCount);
  return openSockets;
}

test('AMQP connections are capped below the descriptor limit, and storage and the API keep working', () =>
  withBrokerProcess(
    async (broker) => {
      const channel = await broker.openConfirmChannel();
      await channel.assertQueue('orders');
      // Of 256 descriptors, 128 are for connections and 96 of those for AMQP.
      await openIdleSockets(broker.amqpPort, 300, 205);
      channel.sendToQueue('orders', Buffer.from('order 17'), { persistent: true });
      await channel.waitForConfirms();
      const metrics = (await sendRequest(broker, 'GET', '/metrics')).body;
      assert.match(metrics, /rabbitmq_connections_refused_total\{protocol="amqp"\} 20[56]\n/);
      const logLines = broker.output.split('\n').filter((line) => line.includes('refused an AMQP connection'));
      assert.ok(logLines.length >= 1 && logLines.length < 10);
      assert.match(logLines[0], 'max-connections is 128');
    },
    { wrapper: ['prlimit', '--nofile=256'], handshakeTimeout: 60_000 },
  ));

test('AMQP, TLS before its handshake and WebSocket share one limit, and a closed connection frees its slot', () =>
  withBroker(
    async (broker) => {
      const socketOpeners = [
        async () => [...(await openIdleSockets(broker.amqpPort, 7, 1))],
        async () => [...(await openIdleSockets(broker.running.amqpsPort!, 7, 1))],
        async () => Array.fromAsync({ length: 6 }, () => openSocket(broker, '/ws')),
      ];
      for (const openSockets of socketOpeners) {
        const sockets = await openSockets();
        await expectRejection(broker.connect());
        await expectRejection(broker.connect({ protocol: 'amqps', port: broker.running.amqpsPort }, { ca: tls.ca }));
        await expectRejection(openSocket(broker, '/ws'));
        await waitUntil(async () => (await getStatusCode(broker, 'GET', 'overview')) === 200);
        await Promise.all(
          sockets.map((socket) => {
            if ('ping' in socket) socket.close();
            else socket.end();
            return new Promise((resolve) => socket.once('close', resolve));
          }),
        );
        // The broker is in this process, and closes its side within a few iterations of the event loop.
        await waitUntil(() => !process.getActiveResourcesInfo().includes('TCPSocketWrap'));
      }
      await broker.connect();
    },
    { ...tls.options, maxConnections: 8, handshakeTimeout: 60_000 },
  ));

test('idle HTTP and HTTPS connections leave half of the limit to AMQP', () =>
  withBroker(
    async (broker) => {
      await openIdleSockets(broker.httpPort, 5, 1);
      await openIdleSockets(broker.running.httpsPort!, 1, 1);
      await openIdleSockets(broker.amqpPort, 5, 1);
    },
    { ...tls.options, maxConnections: 8, handshakeTimeout: 60_000 },
  ));

test('the HTTP API loads after its first request failed with EMFILE', () =>
  withBrokerProcess(async (broker) => {
    const setLimit = (limit: number) => execFileSync('prlimit', [`--pid=${broker.pid}`, `--nofile=${limit}:`]);
    const descriptors = new Set(readdirSync(`/proc/${broker.pid}/fd`).map(Number));
    let firstFreeDescriptor = 0;
    while (descriptors.has(firstFreeDescriptor)) firstFreeDescriptor++;
    setLimit(firstFreeDescriptor + 1);
    await expectRejection(sendRequest(broker, 'GET', 'overview'));
    setLimit(1024);
    assert.is(await getStatusCode(broker, 'GET', 'overview'), 200);
  }));

test('a max-connections that the descriptor limit does not allow fails startup', async () => {
  const { code, stderr } = await runCommand(['serve', '--temporary', '--max-connections', '2147483647']);
  assert.is(code, 1);
  assert.match(stderr, /--max-connections 2147483647 exceeds the \d+ that the limit of \d+ open files allows/);
});

test.run();
