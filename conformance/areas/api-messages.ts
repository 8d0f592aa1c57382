import assert from 'node:assert/strict';
import { Suite } from '../harness/suite.ts';
import { encodePath, type ApiResponse } from '../harness/management.ts';
import type { Arguments, TestContext } from '../harness/test-context.ts';
import { assertMatches } from '../harness/matchers.ts';

export const area = new Suite('api-messages');

function publishViaApi(t: TestContext, key: string, fields?: Arguments): Promise<ApiResponse> {
  const message = { properties: {}, routing_key: key, payload: 'body', payload_encoding: 'string', ...fields };
  return t.api.request('POST', encodePath`exchanges/${t.vhost}/amq.default/publish`, message);
}

function getViaApi(t: TestContext, queue: string, ackmode: string, count = 1): Promise<unknown> {
  return t.api.send('POST', encodePath`queues/${t.vhost}/${queue}/get`, { count, ackmode, encoding: 'auto' });
}

area.addCase('publish sends properties and a decoded payload, and says whether it routed', async (t) => {
  const queue = await t.declareQueue();
  const properties = { message_id: 'id', delivery_mode: 2, headers: { count: 1 } };
  const reply = await publishViaApi(t, queue, { properties, payload: btoa('body'), payload_encoding: 'base64' });
  assertMatches(reply, { status: 200, body: { routed: true } });
  assertMatches(await t.assertQueueContents(queue, ['body']), [
    { properties: { messageId: 'id', deliveryMode: 2, headers: { count: 1 } } },
  ]);
  assertMatches(await publishViaApi(t, t.createName()), { status: 200, body: { routed: false } });
});

area.addCase('publish to a full queue is a 400', async (t) => {
  const queue = await t.declareQueueWithMessages(['full'], { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
  assert.equal((await publishViaApi(t, queue)).status, 400);
});

area.addCase('get describes each message, in base64 if it is not UTF-8', async (t) => {
  const queue = await t.declareQueue();
  await t.publishToQueue(queue, ['é'], { messageId: 'id' });
  (await t.openRawClient()).publish({ key: queue }, Buffer.of(0xff));
  await t.waitForReadyCount(queue, 2);
  const common = { redelivered: false, exchange: '', routing_key: queue };
  assertMatches(await getViaApi(t, queue, 'ack_requeue_false', 5), [
    {
      ...common,
      payload: 'é',
      payload_encoding: 'string',
      payload_bytes: 2,
      message_count: 1,
      properties: { message_id: 'id' },
    },
    { ...common, payload: '/w==', payload_encoding: 'base64', payload_bytes: 1, message_count: 0, properties: [] },
  ]);
  await t.assertQueueContents(queue, []);
});

area.addCase('get can requeue or reject', async (t) => {
  const { queue, deadLetterQueue } = await t.declareQueueWithDlx();
  await t.publishToQueue(queue, ['a', 'b']);
  assertMatches(await getViaApi(t, queue, 'ack_requeue_true'), [{ payload: 'a' }]);
  await t.waitForReadyCount(queue, 2);
  assertMatches(await getViaApi(t, queue, 'reject_requeue_false'), [{ payload: 'a', redelivered: true }]);
  await t.assertQueueContents(deadLetterQueue, ['a']);
  await t.assertQueueContents(queue, ['b']);
});

area.addCase("deleting a queue's contents purges it", async (t) => {
  const queue = await t.declareQueueWithMessages(['a']);
  assert.equal(await t.api.requestStatus('DELETE', encodePath`queues/${t.vhost}/${queue}/contents`), 204);
  await t.assertQueueContents(queue, []);
});
