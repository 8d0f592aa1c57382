// All cases share one broker with a control client, which must be unaffected.
import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { encodeLengthPrefixed } from '../../../conformance/raw/fields.ts';
import { encodeFrame, encodeHeader, encodeMethod, FRAME } from '../../../conformance/raw/frames.ts';
import { BrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { createRawClient } from '../../support/raw.ts';

const MIB = 2 ** 20;
const parseHex = (digits: string) => Buffer.from(digits.replaceAll(' ', ''), 'hex');
const encodeMethodFrame = (payload: Buffer, channel = 1) => encodeFrame(FRAME.method, channel, payload);
const encodeHeaderFrame = (payload: Buffer, channel = 1) => encodeFrame(FRAME.header, channel, payload);
const encodeBodyFrame = (text: string) => encodeFrame(FRAME.body, 1, Buffer.from(text));
const PUBLISH = encodeMethodFrame(encodeMethod('basic.publish', { key: 'control' }));
const encodeHeaderWithProperties = (properties: Buffer) =>
  encodeHeaderFrame(Buffer.concat([parseHex('003c 0000 0000000000000000'), properties]));
const encodeHeaderWithTable = (fields: Buffer) =>
  encodeHeaderWithProperties(Buffer.concat([parseHex('2000'), encodeLengthPrefixed(fields, 4)]));

function encodeNestedTable(depth: number) {
  let fields = Buffer.alloc(0);
  while (depth-- > 0) fields = Buffer.concat([parseHex('00 46'), encodeLengthPrefixed(fields, 4)]);
  return fields;
}

let broker: BrokerProcess;
let controlClient;

test.before(async () => {
  broker = await BrokerProcess.start({ handshakeTimeout: 2000, memoryLimit: 1024 * MIB });
  controlClient = await broker.openConfirmChannel();
  await controlClient.assertQueue('control');
});

test.after(() => broker.dispose());

function defineBadInputTest(name: string, sendBadInput: () => Promise<unknown>) {
  test(name, async () => {
    await sendBadInput();
    controlClient.sendToQueue('control', Buffer.from('unaffected'));
    await controlClient.waitForConfirms();
    assert.is(String((await controlClient.get('control', { noAck: true })).content), 'unaffected');
    assert.not.match(broker.output, 'internal error');
  });
}

const BAD_FRAMES: Record<string, [code: number, detail: RegExp, ...frames: Buffer[]]> = {
  'a frame that claims 4 GiB': [501, /too large/, parseHex('01 0001 ffffffff 00')],
  'a frame of an unknown type': [501, /type 9/, encodeFrame(9, 1, parseHex('00'))],
  'content on channel 0': [501, /channel 0/, encodeHeaderFrame(encodeHeader(0, {}), 0)],
  'an empty method frame': [501, /./, encodeMethodFrame(parseHex(''))],
  'an unknown method': [503, /unknown method 60.999/, encodeMethodFrame(parseHex('003c 03e7'))],
  'a method that only a server sends': [503, /basic.deliver/, encodeMethodFrame(encodeMethod('basic.deliver', {}))],
  'a channel method on channel 0': [503, /channel 0/, encodeMethodFrame(encodeMethod('basic.qos', {}), 0)],
  'a publish that is truncated': [501, /./, encodeMethodFrame(parseHex('003c 0028 0000 05 61'))],
  'an ack that is truncated': [501, /./, encodeMethodFrame(parseHex('003c 0050 0000'))],
  'a body without a publish': [505, /expected method/, encodeBodyFrame('stray')],
  'a body before its header': [505, /expected content header/, PUBLISH, encodeBodyFrame('early')],
  'a body longer than announced': [
    501,
    /body frame of 4 bytes exceeds the 3 bytes remaining/,
    PUBLISH,
    encodeHeaderFrame(encodeHeader(3, {})),
    encodeBodyFrame('four'),
  ],
  'a method inside a body': [
    505,
    /expected content body/,
    PUBLISH,
    encodeHeaderFrame(encodeHeader(3, {})),
    encodeBodyFrame('a'),
    PUBLISH,
  ],
  'a property that runs past its frame': [501, /./, PUBLISH, encodeHeaderWithProperties(parseHex('8000 09 61'))],
  'a header of an unknown type': [501, /unknown field type/, PUBLISH, encodeHeaderWithTable(parseHex('01 61 55 0000'))],
  'a header that runs past its table': [501, /./, PUBLISH, encodeHeaderWithTable(parseHex('01 61 53 ffffffff'))],
  'headers nested 5000 deep': [501, /nested/, PUBLISH, encodeHeaderWithTable(encodeNestedTable(5000))],
  'arguments nested 5000 deep': [
    501,
    /nested/,
    encodeMethodFrame(
      Buffer.concat([parseHex('0032 000a 0000 00 00'), encodeLengthPrefixed(encodeNestedTable(5000), 4)]),
    ),
  ],
};
for (const [name, [code, detail, ...frames]] of Object.entries(BAD_FRAMES)) {
  defineBadInputTest(`${name} closes the connection with ${code}`, async () => {
    const client = await createRawClient(broker).open();
    client.write(Buffer.concat(frames));
    await client.expectClose('connection', code, detail);
    client.send('connection.close-ok', {}, 0);
    await client.expect('closed');
  });
}

defineBadInputTest('a body over the limit closes only its channel, on the header alone', async () => {
  const client = await createRawClient(broker).open();
  for (const size of [parseHex('0000000008000001'), parseHex('ffffffffffffffff')]) {
    client.write(
      Buffer.concat([
        PUBLISH,
        encodeHeaderFrame(Buffer.concat([parseHex('003c 0000'), size, parseHex('0000')])),
        encodeBodyFrame('a'),
      ]),
    );
    await client.expectClose('channel', 406, /larger than configured max size 134217728/);
    client.send('channel.close-ok');
    await client.call('channel.open');
  }
});

defineBadInputTest('one connection cannot begin more large messages than memory would hold', async () => {
  const client = await createRawClient(broker).open();
  for (let channel = 2; channel <= 7; channel++) {
    await client.call('channel.open', {}, channel);
    client.send('basic.publish', { key: 'control' }, channel);
    client.write(encodeHeaderFrame(encodeHeader(128 * MIB, {}), channel));
  }
  await client.expectClose('channel', 406, /unfinished messages/);
  client.destroy();
});

defineBadInputTest('a partial message from a client that disconnects is not delivered', async () => {
  const client = await createRawClient(broker).open();
  await client.call('queue.declare', { queue: 'probe' });
  await client.call('basic.consume', { queue: 'probe' });
  client.write(Buffer.concat([PUBLISH, encodeHeaderFrame(encodeHeader(8, {})), encodeBodyFrame('half')]));
  client.destroy();
  await waitUntil(async () => (await controlClient.checkQueue('probe')).consumerCount === 0);
});

defineBadInputTest('nothing can be done before the login is complete', async () => {
  const client = createRawClient(broker);
  await client.start();
  client.send('channel.open');
  await client.expectClose('connection', 504, /channel.open/);
  const outOfOrderClient = createRawClient(broker);
  await outOfOrderClient.start();
  outOfOrderClient.send('connection.open', { vhost: '/' }, 0);
  await outOfOrderClient.expectClose('connection', 503, /start-ok/);
});

defineBadInputTest('a handshake that stalls or trickles at any step is dropped', async () => {
  const [silent, halfHeader, started, loggedIn, trickling] = Array.from({ length: 5 }, () => createRawClient(broker));
  halfHeader.write(Buffer.from('AMQ'));
  await started.start();
  await loggedIn.logIn();
  await loggedIn.expect('connection.tune');
  await trickling.start();
  const trickle = setInterval(() => trickling.sendFrame(FRAME.heartbeat, parseHex(''), 0), 50);
  for (const client of [silent, halfHeader, started, loggedIn, trickling]) await client.expect('closed');
  clearInterval(trickle);
});

defineBadInputTest('a client of another protocol receives the AMQP protocol header and is disconnected', async () => {
  const socket = connect(broker.amqpPort, '127.0.0.1');
  socket.write('GET / HTTP/1.1\r\n\r\n');
  assert.is(Buffer.concat(await socket.toArray()).toString('latin1'), 'AMQP\0\0\x09\x01');
});

test.run();
