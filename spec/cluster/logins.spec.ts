import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { sendRequest, logIn, openFeed, getSessionForNode, getStatusCode } from '../support/http-client.ts';

const logOut = (node, session) => getStatusCode(node, 'DELETE', 'session', getSessionForNode(node, session));
const getStatuses = (nodes, session) =>
  Promise.all(nodes.map((node) => getStatusCode(node, 'GET', 'whoami', getSessionForNode(node, session))));

test('a logout succeeds only when a restart of the session issuer cannot undo it', () =>
  withCluster(async (cluster) => {
    const [issuer, other, third] = cluster.nodes;
    const [ended, kept] = [await logIn(issuer), await logIn(issuer)];
    const feed = await openFeed(other, getSessionForNode(other, ended));
    feed.subscribe('me', '/api/whoami');
    await feed.waitUntil('me');
    issuer.signal('SIGSTOP');
    const refused = await sendRequest(other, 'DELETE', 'session', getSessionForNode(other, ended));
    assert.equal([refused.status, await feed.closed], [503, 4401]);
    assert.match(refused.headers['set-cookie'][0], 'Max-Age=0');
    issuer.signal('SIGCONT');
    await cluster.waitUntilHealthy();

    await third.kill();
    const last = await logIn(issuer);
    assert.equal([await logOut(other, last), await logOut(issuer, await logIn(issuer))], [204, 204]);
    await Promise.all([issuer.crashAndRestart(), third.restart()]);
    await cluster.waitUntilHealthy();
    assert.equal(await getStatuses(cluster.nodes, last), [401, 401, 401]);
    assert.equal(await getStatuses(cluster.nodes, kept), [200, 200, 200]);
    assert.is(await logOut(other, ended), 204);
    assert.equal(await getStatuses(cluster.nodes, ended), [401, 401, 401]);
  }));

test.run();
