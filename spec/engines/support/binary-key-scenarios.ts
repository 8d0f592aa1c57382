import * as assert from 'uvu/assert';
import { createIntegerField } from '../../../conformance/raw/fields.ts';
import { getBodies, publishMessages, drainQueue, waitForReadyCount } from '../../support/messages.ts';
import { createRawClient } from '../../support/raw.ts';
import type { Scenario } from './fault-harness.ts';

/** As replacement characters it would take 300 bytes, more than a short string holds. */
const BINARY_KEY = Buffer.alloc(100, 0xe9);

async function publishWithBinaryKey(broker, exchange: string, properties: object) {
  const client = await createRawClient(broker).open();
  await client.call('confirm.select');
  client.publish({ exchange, key: BINARY_KEY }, 'body', { deliveryMode: 2, ...properties });
  await client.expect('basic.ack');
  client.destroy();
}

async function receiveWithKey(broker, queue: string) {
  const client = await createRawClient(broker).open();
  await client.call('basic.consume', { queue, noAck: true });
  const { key } = await client.expect('basic.deliver');
  const { properties } = await client.readContent();
  client.destroy();
  return { key, headers: properties.headers };
}

export const BINARY_KEY_SCENARIOS: Record<string, Scenario> = {
  async 'a dead letter keeps a routing key that is not UTF-8'({ broker, channel }, interrupt) {
    for (const name of ['binary.ttl', 'binary.dead']) await channel.assertExchange(name, 'fanout');
    await channel.assertQueue('binary.ttl', { messageTtl: 500, deadLetterExchange: 'binary.dead' });
    await channel.assertQueue('binary.dead');
    for (const name of ['binary.ttl', 'binary.dead']) await channel.bindQueue(name, name, '');
    await publishWithBinaryKey(broker, 'binary.ttl', {});
    ({ broker, channel } = await interrupt());

    await waitForReadyCount(channel, 'binary.dead', 1);
    const [shown] = await broker.api('POST', 'queues/%2F/binary.dead/get', {
      count: 1,
      ackmode: 'ack_requeue_true',
      encoding: 'auto',
    });
    assert.is(shown.routing_key, '\\xe9'.repeat(100));
    const { key, headers } = await receiveWithKey(broker, 'binary.dead');
    assert.equal(key, BINARY_KEY);
    assert.equal(headers['x-death'].value[0].value['routing-keys'].value[0].value, BINARY_KEY);
  },

  async 'a delayed message keeps a routing key that is not UTF-8'({ broker, channel }, interrupt) {
    await channel.assertExchange('binary.delay', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.assertQueue('binary.delay');
    await channel.bindQueue('binary.delay', 'binary.delay', '');
    await publishWithBinaryKey(broker, 'binary.delay', { headers: { 'x-delay': createIntegerField('I', 500) } });
    ({ broker } = await interrupt());
    assert.equal((await receiveWithKey(broker, 'binary.delay')).key, BINARY_KEY);
  },

  async 'bindings that differ only in binary arguments stay apart'({ channel }, interrupt) {
    const ids = [0xfd, 0xfe, 0xff].map((byte) => Buffer.of(byte));
    await channel.assertQueue('binary.headers');
    for (const id of ids) await channel.bindQueue('binary.headers', 'amq.headers', '', { id });
    await channel.unbindQueue('binary.headers', 'amq.headers', '', { id: ids[1] });
    ({ channel } = await interrupt());
    for (const id of ids)
      await publishMessages(channel, ['amq.headers', ''], [id.toString('hex')], { headers: { id } });
    assert.equal(getBodies(await drainQueue(channel, 'binary.headers', 2)), ['fd', 'ff']);
  },
};
