import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { addUser, sendRequest, logIn, getNames, openFeed } from '../support/http-client.ts';

test('a subscription follows a queue from before its declaration to after its deletion', () =>
  withBroker(async (broker) => {
    const feed = await openFeed(broker, await logIn(broker));
    feed.subscribe('q', '/api/queues/%2F/orders?columns=messages');
    assert.is((await feed.waitUntil('q')).status, 404);
    const channel = await broker.openChannel();
    await channel.assertQueue('orders');
    channel.sendToQueue('orders', Buffer.from('x'));
    await feed.waitUntil('q', ({ body }) => body.messages === 1);
    await channel.deleteQueue('orders');
    await feed.waitUntil('q', ({ status }) => status === 404);
  }));

test('nothing is pushed for what has not changed, or after unsubscribing', () =>
  withBroker(async (broker) => {
    const feed = await openFeed(broker);
    feed.subscribe('still', '/api/users');
    feed.subscribe('dropped', '/api/queues');
    feed.subscribe('kept', '/api/queues');
    await feed.waitUntil('kept');
    feed.socket.send(JSON.stringify({ type: 'unsubscribe', id: 'dropped' }));
    for (const count of [1, 2]) {
      await broker.api('PUT', `queues/%2F/q${count}`);
      await feed.waitUntil('kept', ({ body }) => body.length === count);
    }
    assert.equal(
      feed.pushes
        .map(({ id }) => id)
        .filter((id) => id !== 'kept')
        .toSorted(),
      ['dropped', 'still'],
    );
  }));

test('the feed applies permissions as they change, and ends with the login', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'queues/%2F/orders');
    const ann = await addUser(broker, 'ann', 'management', '.*');
    const [basic, guest] = [await openFeed(broker, ann), await openFeed(broker)];
    const session = await logIn(broker, 'ann');
    const cookie = await openFeed(broker, session);
    for (const feed of [basic, cookie, guest]) feed.subscribe('queues', '/api/queues');
    basic.subscribe('users', '/api/users');
    assert.is((await basic.waitUntil('users')).status, 401);
    assert.equal(getNames((await basic.waitUntil('queues')).body), ['orders']);

    await broker.api('DELETE', 'permissions/%2F/ann');
    await basic.waitUntil('queues', ({ body }) => body.length === 0);
    assert.equal(getNames((await guest.waitUntil('queues')).body), ['orders']);
    await sendRequest(broker, 'DELETE', 'session', session);
    assert.is(await cookie.closed, 4401);
    await broker.api('DELETE', 'users/ann');
    assert.is(await basic.closed, 4401);
  }));

test('a bad request closes only its own socket, and subscriptions are bounded', () =>
  withBroker(async (broker) => {
    const feed = await openFeed(broker);
    for (const bad of ['{', 'null', '{"type":"subscribe","id":"a"}', '{"type":"subscribe","id":"a","path":"/"}']) {
      const broken = await openFeed(broker);
      broken.socket.send(bad);
      assert.is(await broken.closed, 1008);
    }
    for (let id = 0; id <= 32; id++) feed.subscribe(`${id}`, '/api/whoami');
    assert.is((await feed.waitUntil('32')).status, 429);
    feed.subscribe('0', '/api/../index.html');
    await feed.waitUntil('0', ({ status }) => status === 404);
  }));

test.run();
