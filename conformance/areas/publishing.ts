import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { publishWithConfirm } from '../harness/consumer.ts';
import { assertMatches } from '../harness/matchers.ts';
import type { RawClient } from '../harness/raw-client.ts';

export const area = new Suite('publishing');

/** Returns the delivery tags in confirm order, with each `multiple` ack expanded. */
async function collectConfirmedTags(client: RawClient, count: number): Promise<number[]> {
  const tags = new Set<number>();
  while (tags.size < count) {
    const ack = await client.expect('basic.ack');
    const last = ack.deliveryTag as number;
    assert.ok(!tags.has(last), `tag ${last} was confirmed twice`);
    for (let tag = ack.multiple ? 1 : last; tag <= last; tag++) tags.add(tag);
  }
  return [...tags];
}

area.addCase('confirms count from 1 on each channel, and come in order', async (t) => {
  const queue = await t.declareQueue();
  const client = await t.openRawClient();
  client.publish({ key: queue }, 'before confirm.select');
  const expected = Array.from({ length: 60 }, (_, index) => index + 1);
  for (let round = 0; round < 2; round++) {
    await client.call('confirm.select');
    for (const tag of expected)
      client.publish({ key: tag % 3 ? queue : t.createName() }, 'body', { deliveryMode: 1 + (tag % 2) });
    const tags = await collectConfirmedTags(client, expected.length);
    const ordered = t.differs('confirm-order', { leveret: true, rabbit: false });
    assert.deepEqual(ordered ? tags : tags.toSorted((a, b) => a - b), expected);
    await client.call('channel.close', { code: 200 });
    await client.call('channel.open');
  }
});

area.addCase('an unroutable mandatory message is returned intact, and then acked', async (t) => {
  const [exchange, key] = [await t.declareExchange('direct'), 'nowhere'];
  const client = await t.openRawClient();
  await client.call('confirm.select');
  client.publish({ exchange, key, mandatory: true }, 'body', { messageId: 'id' });
  assert.deepEqual(await client.expect('basic.return'), { code: 312, text: 'NO_ROUTE', exchange, key });
  assertMatches(await client.readContent(), { body: Buffer.from('body'), properties: { messageId: 'id' } });
  assertMatches(await client.expect('basic.ack'), { deliveryTag: 1 });
});

area.addCase('the ack of an earlier unroutable message comes ahead of a return', async (t) => {
  const client = await t.openRawClient();
  await client.call('confirm.select');
  client.sendCorked(() => {
    for (const mandatory of [false, true]) client.publish({ key: t.createName(), mandatory }, 'body');
  });
  assertMatches(await client.expect('basic.ack'), { deliveryTag: 1 });
  await client.expect('basic.return');
  await client.readContent();
  assertMatches(await client.expect('basic.ack'), { deliveryTag: 2, multiple: false });
});

area.addCase('an unroutable message that is not mandatory is only acked', async (t) => {
  const client = await t.openRawClient();
  await client.call('confirm.select');
  client.publish({ key: t.createName() }, 'body');
  await client.expect('basic.ack');
});

area.addCase(
  'if one of several queues rejects a message, the publisher gets a nack and the others keep their copies',
  async (t) => {
    const exchange = await t.declareExchange('fanout');
    const open = await t.declareBoundQueue(exchange);
    await t.bindQueue(
      await t.declareQueueWithMessages(['full'], { 'x-max-length': 1, 'x-overflow': 'reject-publish' }),
      exchange,
    );
    assert.equal(await t.publish(exchange, '', 'body'), false);
    await t.assertQueueContents(open, ['body']);
  },
);

area.addCase('CC and BCC add routing keys; BCC is removed, and the delivered key is the original', async (t) => {
  const exchange = await t.declareExchange('direct');
  const queues = [
    await t.declareBoundQueue(exchange, 'to'),
    await t.declareBoundQueue(exchange, 'cc'),
    await t.declareBoundQueue(exchange, 'bcc'),
  ];
  await t.publish(exchange, 'to', 'body', { CC: ['cc'], BCC: ['bcc'] });
  for (const queue of queues) {
    const expected = { fields: { routingKey: 'to' }, properties: { headers: { CC: ['cc'], BCC: undefined } } };
    assertMatches(await t.assertQueueContents(queue, ['body']), [expected]);
  }
});

area.addCase('a queue that several keys reach gets one copy', async (t) => {
  const [queue, other] = [await t.declareQueue(), await t.declareQueue()];
  await t.publishToQueue(queue, ['body'], { CC: [queue, other], BCC: [queue, other] });
  await t.assertQueueContents(queue, ['body']);
  await t.assertQueueContents(other, ['body']);
});

for (const header of ['CC', 'BCC']) {
  area.addCase(`a ${header} that is a plain string is a 406`, async (t) => {
    await t.assertClosesWith(
      (channel) => publishWithConfirm(channel, '', t.createName(), 'body', { headers: { [header]: 'key' } }),
      406,
      /CC/,
    );
  });
}
