import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createStringField } from '../../../conformance/raw/fields.ts';
import { withBroker } from '../../support/broker.ts';
import { declareAndPublish, subscribe } from '../../support/messages.ts';
import { createRawClient } from '../../support/raw.ts';

const REPLY_QUEUE = 'amq.rabbitmq.reply-to';

test("direct replies follow the confirms of their channel's earlier publishes, in order", () =>
  withBroker(async (broker) => {
    const responder = await declareAndPublish(broker, 'requests', []);
    await responder.assertQueue('audit');
    const client = await createRawClient(broker).open();
    await client.call('confirm.select');
    await client.call('basic.consume', { queue: REPLY_QUEUE, noAck: true });
    client.publish({ key: 'requests' }, 'request', { replyTo: REPLY_QUEUE });
    await client.expect('basic.ack');
    const [request] = await (await subscribe(responder, 'requests'))(1);

    // One read contains a publish that needs a flush and then the replies, so they are ready before its confirm.
    client.sendCorked(() => {
      client.publish({ key: 'audit' }, 'entry', { deliveryMode: 2 });
      for (const reply of ['first', 'second']) client.publish({ key: request.properties.replyTo }, reply);
    });
    await client.expect('basic.ack');
    for (const reply of ['first', 'second']) {
      await client.expect('basic.deliver');
      assert.is(String((await client.readContent()).body), reply);
    }
  }));

test('a request is rejected if its reply address would push the content header past frame-max', () =>
  withBroker(
    async (broker) => {
      const client = await createRawClient(broker).open();
      await client.call('basic.consume', { queue: REPLY_QUEUE, noAck: true });
      const headers = { trace: createStringField('x'.repeat(4030)) };
      client.publish({ key: 'requests' }, 'request', { replyTo: REPLY_QUEUE, headers });
      await client.expectClose('channel', 406, /direct reply address .* frame-max is 4096/);
    },
    { frameMax: 4096 },
  ));

test.run();
