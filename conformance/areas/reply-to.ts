import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { TestConsumer, publishWithConfirm } from '../harness/consumer.ts';
import type { Action, TestContext } from '../harness/test-context.ts';

export const area = new Suite('reply-to');

const REPLY_TO = 'amq.rabbitmq.reply-to';

/** Sends a request, and returns the requester and the address that the responder sees. */
async function sendRequest(t: TestContext): Promise<{ requester: TestConsumer; address: string }> {
  const queue = await t.declareQueue();
  const requester = await t.consume(REPLY_TO, { noAck: true });
  await publishWithConfirm(requester.channel, '', queue, 'request', { replyTo: REPLY_TO });
  const [{ properties }] = await t.assertQueueContents(queue, ['request']);
  return { requester, address: properties.replyTo };
}

area.addCase('the address is rewritten, and routes through the default exchange', async (t) => {
  const { requester, address } = await sendRequest(t);
  assert.match(address, /^amq\.rabbitmq\.reply-to\..+\.[\w+/]+==$/);
  await t.publishToQueue(address, ['reply'], { correlationId: 'id' });
  const [reply] = await requester.expectBodies('reply');
  assert.equal(reply.properties.correlationId, 'id');
});

area.addCase('a mandatory reply is not returned', async (t) => {
  const { requester, address } = await sendRequest(t);
  assert.equal(await t.isRouted('', address), t.differs('mandatory-reply', { leveret: true, rabbit3: false }));
  await requester.nextMessage();
});

area.addCase('the consumer must be no-ack', async (t) => {
  await t.assertClosesWith(
    (channel) => TestConsumer.start(channel, REPLY_TO),
    406,
    'reply consumer cannot acknowledge',
  );
});

area.addCase('a channel has one reply consumer', async (t) => {
  const consumeTwice: Action = async (channel) => {
    await TestConsumer.start(channel, REPLY_TO, { noAck: true });
    await TestConsumer.start(channel, REPLY_TO, { noAck: true });
  };
  await t.assertClosesWith(consumeTwice, 406, 'reply consumer already set');
});

area.addCase('the request must be published on the channel of the consumer', async (t) => {
  await t.consume(REPLY_TO, { noAck: true });
  const publish: Action = (channel) =>
    publishWithConfirm(channel, '', t.createName(), 'request', { replyTo: REPLY_TO });
  await t.assertClosesWith(publish, 406, 'fast reply consumer does not exist');
});

area.addCase('declaring the bare name reports no messages and one consumer', async (t) => {
  const channel = await t.openChannel();
  const expected = { queue: REPLY_TO, messageCount: 0, consumerCount: 1 };
  assert.deepEqual(await channel.checkQueue(REPLY_TO), expected);
  assert.deepEqual(await channel.assertQueue(REPLY_TO), expected);
});

area.addCase('the address can be declared passively while the requester lives', async (t) => {
  const { requester, address } = await sendRequest(t);
  assert.equal((await (await t.openChannel()).checkQueue(address)).consumerCount, 1);
  await requester.channel.close();
  await t.waitUntilDeleted('queue', address);
});
