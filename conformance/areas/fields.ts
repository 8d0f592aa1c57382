import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import type { TestContext } from '../harness/test-context.ts';
import { createHexField, createIntegerField, type RawTable, createStringField } from '../raw/fields.ts';
import type { Values } from '../raw/frames.ts';

export const area = new Suite('fields');

async function roundTripProperties(t: TestContext, properties: Values): Promise<Values> {
  const queue = await t.declareQueue();
  (await t.openRawClient()).publish({ key: queue }, 'body', properties);
  return (await (await t.openRawClient()).receive(queue)).properties;
}

area.addCase('headers of every type round-trip with their type letter and their bytes', async (t) => {
  const scalars: RawTable = {
    boolean: createHexField('t', '01'),
    int8: createHexField('b', '80'),
    uint8: createHexField('B', 'ff'),
    int16: createHexField('s', '8001'),
    uint16: createHexField('u', 'ffff'),
    int32: createHexField('I', '80000001'),
    uint32: createHexField('i', 'ffffffff'),
    int64: createHexField('l', '8000000000000001'),
    smallInt64: createIntegerField('l', 1),
    float: createHexField('f', '3fc00000'),
    double: createHexField('d', '3ff0000000000000'),
    decimal: createHexField('D', '020000013a'),
    string: createStringField('héllo'),
    notUtf8: createHexField('S', 'fffe00'),
    bytes: createHexField('x', '00ff'),
    timestamp: createIntegerField('T', 1_700_000_000),
    void: createHexField('V', ''),
  };
  const headers = {
    ...scalars,
    array: { letter: 'A', value: Object.values(scalars) },
    table: { letter: 'F', value: scalars },
  };
  assert.deepEqual(await roundTripProperties(t, { headers }), { headers });
});

area.addCase('the letter L is taken as a signed 64-bit integer', async (t) => {
  const letter = t.differs('header-letters', { leveret: 'L', rabbit4: 'l' });
  const received = await roundTripProperties(t, { headers: { value: createHexField('L', 'fffffffffffffffe') } });
  assert.deepEqual(received.headers, { value: createHexField(letter, 'fffffffffffffffe') });
});

area.addCase('the letter U in an argument ends the connection', async (t) => {
  const client = await t.openRawClient();
  client.send('queue.declare', {
    queue: t.reserveQueueName(),
    durable: true,
    arguments: { value: createIntegerField('U', 1) },
  });
  assert.match((await client.next()).name, /^(closed|connection\.close)$/);
});

area.addCase('every property reaches the consumer', async (t) => {
  const properties = {
    contentType: 'text/plain',
    contentEncoding: 'identity',
    headers: { name: createStringField('value') },
    deliveryMode: 2,
    priority: 7,
    correlationId: 'correlation',
    replyTo: 'replies',
    expiration: '3600000',
    messageId: 'message',
    timestamp: 1_700_000_000,
    type: 'kind',
    appId: 'application',
    clusterId: 'cluster',
  };
  assert.deepEqual(await roundTripProperties(t, properties), properties);
});

area.addCase('absent properties stay absent', async (t) => {
  assert.deepEqual(await roundTripProperties(t, {}), {});
});

area.addCase('an empty headers table stays present', async (t) => {
  assert.deepEqual(await roundTripProperties(t, { headers: {} }), { headers: {} });
});

area.addCase('delivery-mode 0 passes', async (t) => {
  const client = await t.openRawClient();
  await client.call('confirm.select');
  client.publish({ key: await t.declareQueue() }, 'body', { deliveryMode: 0 });
  assert.equal(
    (await client.next()).name,
    t.differs('delivery-mode-0', { leveret: 'basic.ack', rabbit3: 'channel.close' }),
  );
});

area.addCase('integer arguments are accepted in any width and compared by value', async (t) => {
  const queue = t.reserveQueueName();
  const client = await t.openRawClient();
  for (const letter of 'bBsuIil') {
    await client.call('queue.declare', {
      queue,
      durable: true,
      arguments: { 'x-max-length': createIntegerField(letter, 1) },
    });
  }
  await t.publishToQueue(queue, ['a', 'b']);
  await t.assertQueueContents(queue, ['b']);
});

area.addCase('a numeric string, a double or a void is no integer argument', async (t) => {
  for (const value of ['1000', { '!': 'double', value: 1000 }, null]) {
    const queue = t.reserveQueueName();
    const detail = `invalid arg 'x-message-ttl' for ${t.describeResource('queue', queue)}…`;
    await t.assertClosesWith(
      (channel) => channel.assertQueue(queue, { arguments: { 'x-message-ttl': value } }),
      406,
      detail,
    );
  }
});

area.addCase('x-death uses the types long, string, timestamp and array', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx({ 'x-message-ttl': 0 });
  await t.publishToQueue(queue, ['body']);
  const headers = (await (await t.openRawClient()).receive(deadLetterQueue)).properties.headers as RawTable;
  const [death] = headers['x-death'].value as { letter: string; value: RawTable }[];
  const letters = Object.fromEntries(Object.entries(death.value).map(([name, { letter }]) => [name, letter]));
  assert.deepEqual(letters, { count: 'l', reason: 'S', queue: 'S', exchange: 'S', time: 'T', 'routing-keys': 'A' });
});
