import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { pino } from 'pino';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Clock } from '../../lib/runtime/clock.ts';
import { CAPABILITIES } from '../../lib/cluster/transport/capabilities.ts';
import { encodeFramePrefix } from '../../lib/cluster/transport/frames.ts';
import { PROTOCOL_VERSION } from '../../lib/cluster/transport/peer-handshake.ts';
import { Peers } from '../../lib/cluster/transport/peers.ts';
import { MAX_PENDING_HANDSHAKES } from '../../lib/cluster/transport/pending-handshakes.ts';
import { defineRpc } from '../../lib/cluster/transport/rpc.ts';
import { createEncryptedTransport, plainTransport } from '../../lib/cluster/transport/transport.ts';
import { listen } from '../../lib/net/listen.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';

const CLUSTER_KEY = Buffer.alloc(32, 1);

/** The links of one node, with an `echo` service. */
async function startPeers(node: string, { usesTls = true, key = CLUSTER_KEY } = {}) {
  const clock = new Clock();
  const logLines: string[] = [];
  const log = pino({ level: 'info' }, { write: (line) => logLines.push(line) });
  const transport = usesTls ? createEncryptedTransport(key) : plainTransport;
  const peers = new Peers({ self: { node, run: 'run', disk: 'disk' }, key, transport, clock, log });
  const callEcho = defineRpc(peers, 'echo', (input: string) => input);
  const port = await listen(peers.server, '127.0.0.1', 0, '--cluster-port');
  peers.start();
  async function dispose() {
    clock.stop();
    await peers.close();
  }
  return { peers, clock, port, logLines, callEcho, [Symbol.asyncDispose]: dispose };
}

async function connectPeer(peers: Peers, node: string, port: number) {
  peers.setAddress(node, `127.0.0.1:${port}`);
  await waitUntil(() => peers.getPeer(node) !== undefined);
}

async function startServer(onConnection: (socket: Socket) => void) {
  const server = createServer((socket) => onConnection(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { port: (server.address() as AddressInfo).port, [Symbol.dispose]: () => void server.close() };
}

for (const usesTls of [true, false]) {
  test(`with cluster-tls = ${usesTls}, a request is ${usesTls ? 'not ' : ''}readable on the network`, async () => {
    await using first = await startPeers('a', { usesTls });
    await using second = await startPeers('b', { usesTls });
    let captured = '';
    using proxy = await startServer((socket) => {
      const upstream = connect(second.port, '127.0.0.1').on('error', () => {});
      for (const end of [socket, upstream]) end.on('data', (bytes) => (captured += bytes.toString('latin1')));
      socket.pipe(upstream).pipe(socket);
    });
    await connectPeer(first.peers, 'b', proxy.port);
    const payload = 'confidential '.repeat(100_000);
    assert.ok((await first.callEcho('b', payload)) === payload);
    assert.is(captured.includes('confidential'), !usesTls);
    assert.equal(first.peers.getPeer('b')!.capabilities, CAPABILITIES);
  });
}

test('an encrypted link that is paused for congestion delivers everything in order once it resumes', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b');
  const received: number[] = [];
  const congestionEnd = Promise.withResolvers<void>();
  second.peers.serve('sink', ({ link }) => {
    link.pauseWhileCongested({ isCongested: true, waitUntilUncongested: () => congestionEnd.promise });
    return { receive: ([index]: [number]) => received.push(index), onClose() {} };
  });
  await connectPeer(first.peers, 'b', second.port);
  const link = first.peers.getLink('b')!;
  const substream = link.open({ service: 'sink' }, { receive() {}, onClose() {} });
  let sentCount = 0;
  // Once the kernel's buffers are full, the link stays full from one poll to the next.
  await waitUntil(() => {
    if (link.isFull) return true;
    while (!link.isFull) substream.send([sentCount++, 'x'.repeat(100_000)]);
    return false;
  });
  assert.ok(received.length < sentCount);
  congestionEnd.resolve();
  await waitUntil(() => received.length === sentCount);
  assert.ok(received.every((value, index) => value === index));
});

test('a byte that is changed on the network ends an encrypted link', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b');
  let corruptsBytes = false;
  using proxy = await startServer((socket) => {
    const upstream = connect(second.port, '127.0.0.1').on('error', () => {});
    socket.on('data', (bytes: Buffer) => (bytes[bytes.length - 1] ^= Number(corruptsBytes)));
    socket.pipe(upstream).pipe(socket);
  });
  await connectPeer(first.peers, 'b', proxy.port);
  corruptsBytes = true;
  assert.match((await expectRejection(first.callEcho('b', 'request'))).message, "node 'b' cannot be reached");
});

test('a node with another secret gets no link', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b', { key: Buffer.alloc(32, 2) });
  first.peers.setAddress('b', `127.0.0.1:${second.port}`);
  await waitUntil(() => first.peers.isUnreachable('b'));
  assert.is(first.peers.getLastIncarnationId('b'), undefined);
});

test('both nodes name a difference in cluster-tls', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b', { usesTls: false });
  first.peers.setAddress('b', `127.0.0.1:${second.port}`);
  second.peers.setAddress('a', `127.0.0.1:${first.port}`);
  await waitUntil(() => first.peers.isUnreachable('b') && second.peers.isUnreachable('a'));
  assert.match(first.logLines.join(), "node 'b': it has cluster-tls = false and node 'a' has cluster-tls = true");
  assert.match(second.logLines.join(), "node 'a': it has cluster-tls = true and node 'b' has cluster-tls = false");
});

test('a node with the previous protocol is named with the upgrade step', async () => {
  await using first = await startPeers('a');
  const hello = encodeFramePrefix(0, { node: 'b', run: 'run', disk: 'disk', protocol: 2, nonce: 'nonce' }, 0);
  using oldNode = await startServer((socket) => socket.resume().write(hello));
  first.peers.setAddress('b', `127.0.0.1:${oldNode.port}`);
  assert.match(await waitUntil(() => first.peers.getIncompatibility('b')), /protocol 2 .* stop all nodes/);
});

test('an unknown service is rejected by name, and an unknown control message or field is ignored', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b');
  await connectPeer(first.peers, 'b', second.port);
  const link = first.peers.getLink('b')!;
  link.sendControl({ type: 'from a later version' } as never);
  link.sendControl({ type: 'heartbeat', laterField: 1 } as never);
  const callLaterService = defineRpc(first.peers, 'later service', () => null);
  assert.match(
    (await expectRejection(callLaterService('b', null))).message,
    "node 'b' does not support 'later service'",
  );
  assert.is(await first.callEcho('b', 'still linked'), 'still linked');
  assert.ok(first.peers.getLink('b') === link);
});

test('unauthenticated connections are limited in number, and a node still links', async () => {
  await using first = await startPeers('a');
  await using second = await startPeers('b');
  // Without a running clock no connection times out.
  second.clock.stop();
  const sockets = Array.from({ length: MAX_PENDING_HANDSHAKES + 20 }, () =>
    connect(second.port, '127.0.0.1').on('error', () => {}),
  );
  await waitUntil(() => sockets.filter(({ closed }) => closed).length === 20);
  await connectPeer(first.peers, 'b', second.port);
});

test('a handshake that keeps sending bytes is closed at its timeout', async () => {
  await using listener = await startPeers('a', { usesTls: false });
  const socket = connect(listener.port, '127.0.0.1').on('error', () => {});
  const hello = encodeFramePrefix(
    0,
    { node: 'b', protocol: PROTOCOL_VERSION, tls: false, nonce: 'n'.repeat(10_000) },
    0,
  );
  let sentBytes = 0;
  await waitUntil(() => {
    socket.write(hello.subarray(sentBytes, ++sentBytes));
    listener.clock.now += 100;
    return socket.destroyed;
  });
});

test.run();
