import { once } from 'node:events';
import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { encodeFramePrefix, LinkFrameReader } from '../../lib/cluster/transport/frames.ts';
import { PROTOCOL_VERSION } from '../../lib/cluster/transport/peer-handshake.ts';
import { ForwardingSession } from '../../lib/cluster/forwarding/forwarding-session.ts';
import { Slab } from '../../lib/memory/slab.ts';
import { RECORD_HEADER_BYTES, RecordArena, writeChecksum } from '../../lib/storage/record.ts';
import { CLUSTER_SECRET, withCluster } from '../support/cluster.ts';
import { mutateBytes } from '../support/fuzz.ts';
import { type Random, createSeededRandom } from '../support/random.ts';
import { declareAndPublish, consumeMessages } from './support/messages.ts';

const MAX_FRAME_BYTES = 4096;
const arena = new RecordArena();

type Frame = { substream: number; message: unknown; records: Buffer[] };

function createRandomFrame(random: Random): Frame {
  const records = Array.from({ length: random.integer(0, 3) }, () => {
    const { slab, offset, length } = arena.allocate(random.integer(0, 9), random.integer(0, 50), 0);
    random.bytes(length - RECORD_HEADER_BYTES).copy(slab.bytes, offset + RECORD_HEADER_BYTES);
    return Buffer.from(slab.getRange(offset, length));
  });
  return { substream: random.integer(0, 2 ** 32 - 1), message: random.pick([0, null, 'é', { runs: [1, 2] }]), records };
}

const encodeTestFrame = ({ substream, message, records }: Frame) =>
  Buffer.concat([encodeFramePrefix(substream, message, Buffer.concat(records).length), ...records]);

function readInChunks(random: Random, bytes: Buffer) {
  const frames: Frame[] = [];
  const reader = new LinkFrameReader(MAX_FRAME_BYTES, (substream, message, records) => {
    for (const { slab, offset, length, bodyBytes } of records) {
      assert.ok(bodyBytes >= 0 && RECORD_HEADER_BYTES + bodyBytes <= length && offset + length <= slab.bytes.length);
    }
    frames.push({
      substream,
      message,
      records: records.map(({ slab, offset, length }) => Buffer.from(slab.getRange(offset, length))),
    });
  });
  for (let offset = 0; offset < bytes.length;) {
    const chunk = bytes.subarray(offset, (offset += random.pick([1, 7, 100, 1000])));
    reader.read(Slab.wrap(chunk), chunk.length);
  }
  return frames;
}

test('frames round-trip for any chunking of the stream', () => {
  const random = createSeededRandom();
  const frames = Array.from({ length: 2000 }, () => createRandomFrame(random));
  assert.equal(readInChunks(random, Buffer.concat(frames.map(encodeTestFrame))), frames);
});

test('corrupt frames are rejected with a reason, and never yield an out-of-bounds record', () => {
  const random = createSeededRandom();
  const reasons = new Set<string>();
  for (let round = 0; round < 20_000; round++) {
    try {
      readInChunks(
        random,
        mutateBytes(
          random,
          Buffer.concat([encodeTestFrame(createRandomFrame(random)), encodeTestFrame(createRandomFrame(random))]),
        ),
      );
    } catch (error) {
      reasons.add(error instanceof SyntaxError ? 'not JSON' : error.message.replace(/\d+/g, 'N'));
    }
  }
  assert.equal([...reasons].toSorted(), [
    'frame ends inside the record header at offset N, at byte N',
    'frame has a JSON length of N bytes',
    'frame of N bytes exceeds the limit of N bytes',
    'invalid record length N at offset N, with frame end N',
    'not JSON',
  ]);
});

test('a forwarded record that was checksummed between two socket writes gets the correct checksum', () => {
  const record = arena.allocate(0, 10, 0);
  const checksum = writeChecksum(record);
  record.slab.bytes.fill(0, record.offset, record.offset + 2);
  const stored: number[] = [];
  const leader = { publish: (message) => stored.push(writeChecksum(message)) };
  const substream = { send() {}, link: { pauseWhileCongested() {} } };
  new ForwardingSession(
    leader as never,
    substream as never,
    { store: { diskBudget: {} }, memory: {} } as never,
    {} as never,
  ).receive({ type: 'publish', request: 1, requiresConfirm: true }, [record]);
  assert.equal(stored, [checksum]);
});

test('the cluster port closes unauthenticated connections, and the cluster keeps working', () =>
  withCluster(
    async (cluster) => {
      const random = createSeededRandom();
      const [{ address }] = (await cluster.node('n0').api('GET', 'cluster')).nodes;
      const frame = (message: unknown, substream = 0) => encodeTestFrame({ substream, message, records: [] });
      const hello = frame({ node: 'n1', nonce: 'n', protocol: PROTOCOL_VERSION, tls: false });
      const request = frame({ service: 'drain', input: true }, 1);
      const attempts = [
        Buffer.alloc(0),
        Buffer.from('GET / HTTP/1.1\r\n\r\n'),
        request,
        Buffer.concat([hello, request]),
        Buffer.concat([hello, frame('a guess'), request]),
        ...Array.from({ length: 200 }, () => mutateBytes(random, Buffer.concat([hello, frame('a guess'), request]))),
      ];
      const responses = attempts.map(async (bytes) => {
        const socket = connect(Number(address.split(':')[1]), '127.0.0.1').on('error', () => {});
        let received = '';
        socket.on('data', (chunk) => (received += chunk.toString('latin1'))).write(bytes);
        await once(socket, 'close').catch(() => {});
        return received.slice(12);
      });
      for (const received of await Promise.all(responses)) assert.match(received, /^(\{"node":"n0"[^{}]*\})?$/);
      await declareAndPublish(cluster.node('n0'), 'orders', ['a']);
      await cluster.waitUntilHealthy();
      assert.equal(await consumeMessages(cluster.node('n1'), 'orders', 1), ['a']);
      assert.equal((await cluster.node('n1').api('GET', 'cluster')).promotions, []);
    },
    {
      size: 2,
      getNodeOptions: () => ({ env: { LEVERET_CLUSTER_SECRET: CLUSTER_SECRET, LEVERET_CLUSTER_TLS: 'false' } }),
    },
  ));

test.run();
