import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Suite } from '../harness/suite.ts';
import { assertMatches, isString } from '../harness/matchers.ts';
import { getCredentials } from '../harness/target.ts';
import { retryAssertion } from '../harness/async.ts';
import { encodeEntries, type RawTable, createStringField } from '../raw/fields.ts';
import { encodeFrame, encodeHeader, FRAME } from '../raw/frames.ts';

export const area = new Suite('connection');

const MIB = 1024 * 1024;
const CAPABILITIES = [
  'publisher_confirms',
  'exchange_exchange_bindings',
  'basic.nack',
  'consumer_cancel_notify',
  'connection.blocked',
  'consumer_priorities',
  'authentication_failure_close',
  'per_consumer_qos',
  'direct_reply_to',
];

area.addCase('both protocol headers of 0-9-1 start a handshake', async (t) => {
  for (const header of ['AMQP\0\0\x09\x01', 'AMQP\x01\x01\0\x09']) {
    assertMatches(await t.openSocket().start({ header }), { major: 0, minor: 9 });
  }
});

area.addCase('an unknown protocol header is answered with a supported one', async (t) => {
  const client = t.openSocket();
  client.write(Buffer.from('AMQP\0\0\x07\x07'));
  await client.expect('closed');
  const expected = t.differs('protocol-versions', { leveret: 'AMQP\0\0\x09\x01', rabbit4: 'AMQP\x03\x01\0\0' });
  assert.equal(client.unparsed.toString(), expected);
});

area.addCase('the header of AMQP 0-8 is refused', async (t) => {
  const client = t.openSocket();
  client.write(Buffer.from('AMQP\x01\x01\x08\0'));
  assert.equal(
    (await client.next()).name,
    t.differs('protocol-versions', { leveret: 'closed', rabbit3: 'connection.start' }),
  );
});

area.addCase('server properties name the product and announce nine capabilities', async (t) => {
  const table = (await t.openSocket().start()).properties as RawTable;
  for (const name of ['product', 'version', 'platform', 'cluster_name', 'copyright', 'information']) {
    assert.equal(table[name]?.letter, 'S', `${name} must be a long string`);
  }
  assertMatches((await t.connect()).connection.serverProperties, {
    ...t.differs<object>('product', {
      leveret: { product: 'Leveret', version: '4.2.0', leveret_version: isString },
      rabbit: { product: 'RabbitMQ', version: /^\d+\.\d+\.\d+/ },
    }),
    capabilities: Object.fromEntries(CAPABILITIES.map((name) => [name, true])),
  });
});

area.addCase('PLAIN, AMQPLAIN and the locale en_US are offered', async (t) => {
  const start = await t.openSocket().start();
  assertMatches(start, { mechanisms: /\bPLAIN\b/, locales: 'en_US' });
  assertMatches(start, { mechanisms: /\bAMQPLAIN\b/ });
  const anonymous = (start.mechanisms as string).includes('ANONYMOUS');
  assert.equal(anonymous, t.differs('anonymous-login', { leveret: false, rabbit4: true }));
});

area.addCase('AMQPLAIN takes a table without its length', async (t) => {
  const { username, password } = getCredentials(t.target.urls[0]);
  const response = encodeEntries({ LOGIN: createStringField(username), PASSWORD: createStringField(password) });
  await t.openRawClient({ login: { mechanism: 'AMQPLAIN', response } });
});

area.addCase('a refused login gets 403 if the client announced authentication_failure_close', async (t) => {
  const client = t.openSocket();
  await client.logIn({
    login: { response: `\0${t.createName()}\0wrong` },
    capabilities: ['authentication_failure_close'],
  });
  await client.expectClose('connection', 403, 'Login was refused using authentication mechanism PLAIN…');
});

area.addCase('otherwise a refused login just closes the socket', async (t) => {
  const client = t.openSocket();
  await client.logIn({ login: { response: `\0${t.createName()}\0wrong` } });
  await client.expect('closed');
});

area.addCase('tune offers 2047 channels, frames of 128 KiB and a heartbeat of 60 s', async (t) => {
  const client = t.openSocket();
  await client.logIn();
  assert.deepEqual(await client.expect('connection.tune'), { channelMax: 2047, frameMax: 131_072, heartbeat: 60 });
});

for (const limit of ['channelMax', 'frameMax']) {
  area.addCase(`a tune-ok with ${limit} 0 gets the broker's limit`, async (t) => {
    const client = t.openSocket();
    await client.requestOpen({ tune: { [limit]: 0 } });
    const opened = (await client.next()).name === 'connection.open-ok';
    assert.equal(opened, t.differs('zero-limits', { leveret: true, rabbit: false }));
  });
}

area.addCase('frame_max 4096 is accepted', async (t) => {
  const client = t.openSocket();
  await client.requestOpen({ tune: { frameMax: 4096 } });
  const opened = (await client.next()).name === 'connection.open-ok';
  assert.equal(opened, t.differs('small-frames', { leveret: true, rabbit4: false }));
});

area.addCase('channel_max caps how many channels are open, not their numbers', async (t) => {
  const client = await t.openRawClient({ tune: { channelMax: 2 } });
  await client.call('channel.open', {}, 3000);
  client.send('channel.open', {}, 2);
  await client.expectClose('connection', 530, /channel/);
});

area.addCase('the broker sends heartbeats, and drops a silent client without a close frame', async (t) => {
  const client = t.openSocket();
  await client.requestOpen({ tune: { heartbeat: 1 } });
  await client.expect('connection.open-ok');
  await client.expect('closed');
  assert.ok(client.heartbeats > 0, 'no heartbeat was received');
});

area.addCase('any incoming bytes reset the heartbeat timeout', async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient({ tune: { heartbeat: 2 } });
  const body = 'a frame that takes longer than three heartbeats';
  client.send('basic.publish', { key: queue });
  client.sendFrame(FRAME.header, encodeHeader(body.length, {}));
  for (const byte of encodeFrame(FRAME.body, 1, Buffer.from(body))) {
    client.write(Buffer.of(byte));
    await sleep(125);
  }
  await t.assertQueueContents(queue, [body]);
});

area.addCase('a heartbeat on any channel but 0 is a 505', async (t) => {
  const client = await t.openRawClient();
  client.sendFrame(FRAME.heartbeat, Buffer.alloc(0));
  await client.expectClose('connection', 505, /heartbeat|type 8/);
});

area.addCase('heartbeat 0 turns heartbeats off', async (t) => {
  const silent = await t.openRawClient({ tune: { heartbeat: 0 } });
  const heartbeatingClient = await t.openRawClient({ tune: { heartbeat: 2 } });
  await retryAssertion(() => assert.ok(heartbeatingClient.heartbeats >= 2));
  await silent.call('basic.qos');
  assert.equal(silent.heartbeats, 0);
});

area.addCase("a content header over the publisher's frame_max is a 501", async (t) => {
  const client = await t.openRawClient({ tune: { frameMax: 8192 } });
  client.publish({ key: t.createName() }, '', { headers: { large: createStringField('x'.repeat(9000)) } });
  await client.expectClose('connection', 501, /frame/);
});

area.addCase("a content header over the consumer's frame_max is sent in one frame", async (t) => {
  const queue = await t.declareQueue();
  const headers = { large: createStringField('x'.repeat(20_000)) };
  (await t.openRawClient()).publish({ key: queue }, 'body', { headers });
  const consumer = await t.openRawClient({ tune: { frameMax: 8192 } });
  assert.deepEqual((await consumer.receive(queue)).properties, { headers });
});

area.addCase("a body is framed again to fit the consumer's frame_max", async (t) => {
  const queue = await t.declareQueue();
  const sent = randomBytes(300_000);
  await t.publish('', queue, sent);
  const { body, bodyFrameSizes } = await (await t.openRawClient({ tune: { frameMax: 8192 } })).receive(queue);
  assert.ok(body.equals(sent), 'the body changed');
  assert.ok(Math.max(...bodyFrameSizes) <= 8192, 'a frame is too large');
});

area.addCase('an empty body has no body frame', async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient();
  client.publish({ key: queue }, '');
  assert.equal((await client.receive(queue)).body.length, 0);
  await client.call('basic.qos');
});

area.addCase('a body of 17 MiB passes', async (t) => {
  const queue = await t.declareQueue();
  const code = await t.getReplyCode(async (channel) => {
    channel.sendToQueue(queue, Buffer.alloc(17 * MIB, 'body'));
    await channel.waitForConfirms();
    assert.ok(
      (await t.waitForMessage(channel, queue)).content.equals(Buffer.alloc(17 * MIB, 'body')),
      'the body changed',
    );
  });
  assert.equal(code, t.differs('message-size', { leveret: 200, rabbit4: 406 }));
});

area.addCase('a body over the limit is a 406 that names both sizes', async (t) => {
  const limit = t.differs('message-size', { leveret: 128 * MIB, rabbit4: 16 * MIB });
  const client = await t.openRawClient();
  client.publish({ key: t.createName() }, Buffer.alloc(limit + 1));
  await client.expectClose('channel', 406, `message size ${limit + 1} is larger than configured max size ${limit}`);
});

area.addCase("a closing channel's frames are discarded, and its number is reusable after close-ok", async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient();
  client.send('queue.declare', { queue: t.createName(), passive: true });
  await client.expect('channel.close');
  client.publish({ key: queue }, 'discarded');
  client.send('basic.qos');
  client.send('channel.close-ok');
  await client.call('channel.open');
  client.publish({ key: queue }, 'kept');
  await t.assertQueueContents(queue, ['kept']);
});

area.addCase('a channel.close that crosses the one from the broker gets close-ok', async (t) => {
  const client = await t.openRawClient();
  client.send('queue.declare', { queue: t.createName(), passive: true });
  await client.expect('channel.close');
  await client.call('channel.close', { code: 200 });
  client.send('channel.close-ok');
  await client.call('channel.open');
});

area.addCase('connection.close gets close-ok, and the socket is left for the client to close', async (t) => {
  const client = await t.openRawClient();
  await client.call('connection.close', { code: 200 }, 0);
  // A second handshake takes long enough for an immediate socket close to be observed.
  await t.openRawClient();
  assert.equal(client.isOpen, true);
});

area.addCase('access.request is answered with ticket 1', async (t) => {
  assert.deepEqual(await (await t.openRawClient()).call('access.request', { realm: '/data' }), { ticket: 1 });
});

area.addCase('update-secret succeeds, and the connection stays open', async (t) => {
  const model = await t.connect();
  await model.updateSecret(Buffer.from('any secret'), 'refresh');
  await t.openChannel(model);
});
