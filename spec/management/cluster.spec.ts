import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { waitForCloseError } from '../support/clients.ts';
import { withCluster } from '../support/cluster.ts';
import { waitUntil } from '../support/wait-until.ts';
import { sendRequest, logIn, openFeed, getSessionForNode, getStatusCode } from '../support/http-client.ts';

test('any node reports the queues and clients of all nodes', () =>
  withCluster(async (cluster) => {
    const queues = Array.from({ length: 300 }, (_, index) => ({ vhost: '/', name: `q${index}` }));
    await cluster.nodes[0].api('POST', 'definitions', { queues });
    await cluster.waitUntilHealthy();
    const {
      others: [clientNode, apiNode],
    } = await cluster.getQueueRoles('q0');
    const connection = await clientNode.connect();
    const channel = await connection.createConfirmChannel();
    for (const body of ['a', 'b']) channel.sendToQueue('q0', Buffer.from(body), { persistent: true });
    await channel.waitForConfirms();
    await channel.consume('q2', () => {});

    const { object_totals: objects, queue_totals: totals, message_stats: stats } = await apiNode.api('GET', 'overview');
    assert.equal(
      [objects.queues, objects.connections, objects.consumers, totals.messages, stats.publish],
      [300, 1, 1, 2, 2],
    );
    const [consumer] = (await apiNode.api('GET', 'queues/%2F/q2')).consumer_details;
    assert.is(consumer.channel_details.node, cluster.getNodeName(clientNode));

    for (const [queue, args] of Object.entries({
      single: { 'x-single-active-consumer': true },
      parted: { 'x-partitions': 1 },
    })) {
      await channel.assertQueue(queue, { arguments: args });
      for (const node of cluster.nodes) await (await node.openChannel()).consume(queue, () => {});
      const { consumer_details: consumers } = await apiNode.api('GET', `queues/%2F/${queue}`);
      assert.equal(consumers.map(({ active }) => active).toSorted(), [false, false, true], queue);
    }

    const [first] = (await apiNode.api('GET', 'queues/%2F/q0/messages')).items;
    assert.equal(await apiNode.api('GET', `queues/%2F/q0/messages/${first.id}`), first);
    const { id } = await apiNode.api('POST', 'queues/%2F/q0/messages/move', { all: true, destination: 'q1' });
    await waitUntil(async () => (await clientNode.api('GET', `jobs/${id}`)).done === 2);
    const messages = await apiNode.api('POST', 'queues/%2F/q1/get', { count: 5, ackmode: 'ack_requeue_false' });
    assert.equal(
      messages.map(({ payload }: { payload: string }) => payload),
      ['a', 'b'],
    );

    const closed = waitForCloseError(connection);
    await apiNode.api('DELETE', `connections/${encodeURIComponent(consumer.channel_details.connection_name)}`);
    assert.is((await closed).code, 320);

    const session = await logIn(clientNode);
    const remoteSession = getSessionForNode(apiNode, session);
    const feed = await openFeed(apiNode, remoteSession);
    feed.subscribe('me', '/api/whoami');
    assert.is((await feed.waitUntil('me')).body.name, 'guest');
    await sendRequest(clientNode, 'DELETE', 'session', session);
    assert.equal([await feed.closed, await getStatusCode(apiNode, 'GET', 'whoami', remoteSession)], [4401, 401]);

    const check = 'health/checks/node-is-quorum-critical';
    assert.is(await getStatusCode(apiNode, 'GET', check), 200);
    await clientNode.kill();
    await waitUntil(async () => (await getStatusCode(apiNode, 'GET', check)) === 503);
    const nodes = await apiNode.api('GET', 'nodes?columns=name,running&sort=running');
    assert.equal([nodes.length, nodes[0]], [3, { name: cluster.getNodeName(clientNode), running: false }]);
  }));

test.run();
