import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../../support/broker.ts';
import { addUser, sendRequest, getNames, getStatusCode } from '../../support/http-client.ts';

const POLICY = { pattern: '.', definition: { 'max-length': 1 } };
const MESSAGE = { routing_key: 'theirs', payload: 'x' };

test('each tag grants access only to its own endpoints', () =>
  withBroker(async (broker) => {
    const requests: [string, string, unknown, string[]][] = [
      ['GET', 'overview', undefined, ['management', 'policymaker', 'monitoring']],
      ['GET', 'nodes', undefined, ['monitoring']],
      ['PUT', 'policies/%2F/p', POLICY, ['policymaker']],
      ['PUT', 'operator-policies/%2F/p', POLICY, []],
      ['GET', 'users', undefined, []],
      ['GET', 'users/guest', undefined, []],
      ['PUT', 'users/new', { password: 'p', tags: 'administrator' }, []],
      ['GET', 'permissions', undefined, []],
      ['PUT', 'permissions/%2F/guest', { configure: '', write: '', read: '' }, []],
      ['PUT', 'vhosts/new', {}, []],
      ['DELETE', 'vhosts/%2F', undefined, []],
      ['PUT', 'vhost-limits/%2F/max-queues', { value: 1 }, []],
      ['GET', 'definitions', undefined, []],
      ['POST', 'definitions/%2F', {}, []],
      ['PUT', 'cluster-name', { name: 'n' }, []],
    ];
    for (const tag of ['impersonator', 'management', 'policymaker', 'monitoring']) {
      const user = await addUser(broker, tag, tag, '.*');
      for (const [method, path, body, allowed] of requests) {
        const status = await getStatusCode(broker, method, path, { ...user, body });
        assert.ok(allowed.includes(tag) ? status < 300 : status === 401, `${tag} ${method} ${path}: ${status}`);
      }
    }
  }));

test('a user sees only their vhosts and connections, and a monitor sees all but changes nothing', () =>
  withBroker(async (broker) => {
    await broker.api('PUT', 'vhosts/other');
    await broker.api('PUT', 'queues/other/secret');
    await broker.api('PUT', 'queues/%2F/shared');
    const other = await broker.openConfirmChannel({ vhost: 'other' });
    other.sendToQueue('secret', Buffer.from('x'));
    await other.waitForConfirms();
    await (await broker.openChannel()).consume('shared', () => {});
    const ann = await addUser(broker, 'ann', 'management', '.*');
    const monitor = await addUser(broker, 'monitor', 'monitoring');
    await broker.connect({ username: 'ann', password: 'ann' });
    const getBody = async (user: object, path: string) => (await sendRequest(broker, 'GET', path, user)).body;

    assert.equal(getNames(await getBody(ann, 'vhosts')), ['/']);
    assert.equal(getNames(await getBody(ann, 'queues')), ['shared']);
    assert.equal(await getBody(ann, 'connections?columns=user'), [{ user: 'ann' }]);
    assert.equal(await getBody(ann, 'channels'), []);
    const overview = await getBody(ann, 'overview');
    assert.equal([overview.object_totals.queues, overview.queue_totals.messages], [1, 0]);
    for (const path of ['queues/other', 'queues/other/secret', 'bindings/other', 'topology/other', 'consumers/other']) {
      assert.is(await getStatusCode(broker, 'GET', path, ann), 401, path);
    }
    const [guestConnection] = (await broker.api('GET', 'connections')).filter(
      ({ user }: { user: string }) => user === 'guest',
    );
    for (const user of [ann, monitor]) {
      assert.is(
        await getStatusCode(broker, 'DELETE', `connections/${encodeURIComponent(guestConnection.name)}`, user),
        401,
      );
    }

    assert.equal(getNames(await getBody(monitor, 'queues')), ['shared', 'secret']);
    assert.is((await getBody(monitor, 'connections')).length, 3);
    assert.is(await getStatusCode(broker, 'GET', 'queues/other/secret/messages', monitor), 401);
    assert.is(await getStatusCode(broker, 'DELETE', 'queues/other/secret', monitor), 401);
  }));

test('what a pattern forbids over AMQP it forbids over HTTP', () =>
  withBroker(async (broker) => {
    for (const name of ['mine', 'theirs']) {
      await broker.api('PUT', `queues/%2F/${name}`);
      await broker.api('PUT', `exchanges/%2F/${name}`, { type: 'topic' });
    }
    await broker.api('POST', 'bindings/%2F/e/theirs/q/theirs', { routing_key: 'k' });
    await broker.api('POST', 'exchanges/%2F/amq.default/publish', MESSAGE);
    const ann = await addUser(broker, 'ann', 'management', '^mine');
    await broker.api('PUT', 'topic-permissions/%2F/ann', { exchange: 'mine', write: '^ok', read: '^ok' });
    const forbidden: [string, string, unknown?][] = [
      ['PUT', 'queues/%2F/new'],
      ['PUT', 'queues/%2F/mine2', { arguments: { 'x-dead-letter-exchange': 'theirs' } }],
      ['PUT', 'exchanges/%2F/mine2', { type: 'direct', arguments: { 'alternate-exchange': 'theirs' } }],
      ['DELETE', 'queues/%2F/theirs'],
      ['DELETE', 'exchanges/%2F/theirs'],
      ['DELETE', 'queues/%2F/theirs/contents'],
      ['PUT', 'queues/%2F/theirs/pause'],
      ['GET', 'queues/%2F/theirs/messages'],
      ['POST', 'queues/%2F/theirs/get', { count: 1, ackmode: 'ack_requeue_false' }],
      ['POST', 'queues/%2F/theirs/messages/delete', { all: true }],
      ['POST', 'queues/%2F/theirs/messages/move', { all: true, destination: 'mine' }],
      ['POST', 'queues/%2F/mine/messages/move', { all: true, destination: 'theirs' }],
      ['POST', 'exchanges/%2F/theirs/publish', MESSAGE],
      ['POST', 'exchanges/%2F/amq.default/publish', MESSAGE],
      ['POST', 'exchanges/%2F/mine/publish', MESSAGE],
      ['POST', 'bindings/%2F/e/theirs/q/mine', {}],
      ['POST', 'bindings/%2F/e/mine/q/theirs', { routing_key: 'ok' }],
      ['POST', 'bindings/%2F/e/mine/q/mine', { routing_key: '#' }],
      ['DELETE', 'bindings/%2F/e/theirs/q/theirs/k'],
    ];
    for (const [method, path, body] of forbidden) {
      assert.is(await getStatusCode(broker, method, path, { ...ann, body }), 401, `${method} ${path}`);
    }
    assert.is((await broker.api('GET', 'queues/%2F/theirs')).messages, 1);
    assert.is(
      await getStatusCode(broker, 'POST', 'bindings/%2F/e/mine/q/mine', { ...ann, body: { routing_key: 'ok' } }),
      201,
    );
    const forged = { routing_key: 'ok', payload: 'x', properties: { user_id: 'guest' } };
    assert.is(await getStatusCode(broker, 'POST', 'exchanges/%2F/mine/publish', { ...ann, body: forged }), 400);
  }));

test.run();
