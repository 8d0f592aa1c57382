// Random and mutated traffic on live connections. The broker may reject it, but must never fail itself.
import { once } from 'node:events';
import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { encodeFrame, encodeHeader, FRAME } from '../../../conformance/raw/frames.ts';
import { Slab } from '../../../lib/memory/slab.ts';
import { FrameReader, PROTOCOL_HEADER } from '../../../lib/protocols/amqp091/frames.ts';
import { methodTable } from '../../../lib/protocols/amqp091/method-table.ts';
import { decodeMethod, encodeMethod, type MethodName } from '../../../lib/protocols/amqp091/methods.ts';
import { checkProperties } from '../../../lib/message/properties.ts';
import { withBrokerProcess } from '../../support/broker-process.ts';
import { mutateBytes, randomMethod, randomProperties } from '../../support/fuzz.ts';
import { createSeededRandom } from '../../support/random.ts';

const CONNECTION_COUNT = Number(process.env.FUZZ_CONNECTIONS ?? 1200);
const CHANNEL_COUNT = 12;
const random = createSeededRandom();

const ALL_METHODS = Object.keys(methodTable) as MethodName[];
const COMMON_METHODS = [
  'exchange.declare exchange.delete exchange.bind exchange.unbind queue.unbind queue.purge queue.delete',
  'basic.qos basic.cancel basic.ack basic.nack basic.reject basic.recover confirm.select tx.select tx.commit tx.rollback',
  ...Array(3).fill('queue.declare queue.bind basic.consume basic.get basic.publish basic.publish basic.publish'),
].flatMap((names) => names.split(' ')) as MethodName[];
/** Other values close the connection, and most of a run should get further than that. */
const NON_FATAL_FIELDS = { immediate: false, prefetchSize: 0 };

const encodeRandomMethod = (channel: number, name: MethodName, values = {}) =>
  encodeMethod(channel, { ...randomMethod(random, name), ...values });

function encodeHandshake() {
  return [
    PROTOCOL_HEADER,
    encodeRandomMethod(0, 'connection.start-ok', { mechanism: 'PLAIN', response: Buffer.from('\0guest\0guest') }),
    encodeRandomMethod(0, 'connection.tune-ok', { channelMax: 0, frameMax: 0, heartbeat: 0 }),
    encodeRandomMethod(0, 'connection.open', { virtualHost: '/' }),
    ...Array.from({ length: CHANNEL_COUNT }, (_, index) => encodeRandomMethod(index + 1, 'channel.open')),
  ];
}

function encodeRandomRequest(): Buffer {
  if (random.chance(0.005)) return encodeRandomMethod(random.integer(0, CHANNEL_COUNT + 1), random.pick(ALL_METHODS));
  const [channel, name] = [random.integer(1, CHANNEL_COUNT), random.pick(COMMON_METHODS)];
  const method = encodeRandomMethod(channel, name, {
    ...NON_FATAL_FIELDS,
    ...(name === 'basic.recover' && { requeue: true }),
    ...(name === 'basic.consume' && { consumerTag: `${random.integer(0, 255)}` }),
    ...(name === 'basic.publish' && random.chance(0.5) && { exchange: '' }),
  });
  if (name !== 'basic.publish') return method;
  const body = random.bytes(random.pick([0, 1, 100]));
  const header = Buffer.concat([encodeHeader(body.length, {}).subarray(0, -2), randomProperties(random)]);
  const bodyFrames = body.length > 0 ? [encodeFrame(FRAME.body, channel, body)] : [];
  return Buffer.concat([method, encodeFrame(FRAME.header, channel, header), ...bodyFrames]);
}

function encodeRandomSession(): Buffer {
  const chunks = [...encodeHandshake(), ...Array.from({ length: 60 }, encodeRandomRequest)];
  const mutatedIndex = random.integer(0, chunks.length * 3);
  return Buffer.concat(chunks.map((chunk, index) => (index === mutatedIndex ? mutateBytes(random, chunk) : chunk)));
}

/** Sends `bytes`, half-closes, and adds the responses to `responseNames`. All of them must be well formed. */
async function sendAndCollect(port: number, bytes: Buffer, responseNames: Set<string>) {
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  const chunks: Buffer[] = [];
  socket.on('data', (chunk) => chunks.push(chunk)).end(bytes);
  await once(socket, 'close');
  const response = Buffer.concat(chunks);
  if (response.equals(PROTOCOL_HEADER)) return;
  const onFrame = (type, _channel, input, start, end) => {
    if (type === FRAME.header) checkProperties(input, start + 12, end);
    if (type !== FRAME.method) return;
    const method = decodeMethod(input.bytes, start, end);
    responseNames.add('replyCode' in method ? `${method.replyCode}` : method.name);
  };
  new FrameReader({ onFrame }, 131_072).read(Slab.wrap(response), 0, response.length);
}

test('no traffic causes an internal error, a hang, a malformed response or a store that cannot be opened', async () => {
  await withBrokerProcess(
    async (broker) => {
      const responseNames = new Set<string>();
      for (let connectionCount = 0; connectionCount < CONNECTION_COUNT; connectionCount += 4) {
        await Promise.all(
          [encodeRandomSession(), encodeRandomSession(), encodeRandomSession(), encodeRandomSession()].map((bytes) =>
            sendAndCollect(broker.amqpPort, bytes, responseNames),
          ),
        );
      }
      assert.is(broker.output, '');
      const expectedResponses =
        'basic.deliver basic.get-ok basic.ack tx.commit-ok queue.bind-ok 312 403 404 405 406 501 503 504';
      assert.equal(
        expectedResponses.split(' ').filter((response) => !responseNames.has(response)),
        [],
      );
      await broker.crashAndRestart();
      await (await broker.openChannel()).assertQueue('afterwards');
      assert.is((await broker.kill('SIGTERM')).code, 0);
      assert.is(broker.output, '');
    },
    { logLevel: 'error' },
  );
});

test.run();
