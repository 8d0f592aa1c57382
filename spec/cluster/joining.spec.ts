import { cpSync, rmSync } from 'node:fs';
import * as assert from 'uvu/assert';
import { BrokerProcess, type ProcessOptions } from '../support/broker-process.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { Cluster, withCluster } from '../support/cluster.ts';
import { runLeveret } from '../support/command.ts';
import { Etcd } from '../support/etcd.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createTempDirectory } from '../support/temp-files.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';

const test = createConcurrentTest(3);

const getStartError = async (options: ProcessOptions) => (await expectRejection(BrokerProcess.start(options))).message;

async function createSingleNodeDirectory(queue: string, bodies: string[]) {
  const single = await BrokerProcess.start();
  await declareAndPublish(single, queue, bodies);
  await single.api('PUT', 'users/kept', { password: 'a password', tags: '' });
  await single.kill();
  return single.dataDir;
}

test('a single node becomes the first member with its data intact, and its queues gain followers', async () => {
  const bodies = createNumberedBodies(2000);
  const dataDir = await createSingleNodeDirectory('orders', bodies);
  await withCluster(
    async (cluster) => {
      const [second] = await Promise.all([cluster.add('n1'), cluster.add('n2')]);
      await waitUntil(async () => (await cluster.describe('orders')).mirrors.length === 2);
      await cluster.waitUntilHealthy();
      await cluster.node('n0').kill();
      assert.is((await second.api('GET', 'users/kept')).name, 'kept');
      assert.equal(await consumeMessages(second, 'orders', bodies.length), bodies);
    },
    { size: 1, getNodeOptions: () => ({ dataDir }) },
  );
});

test('when etcd is permanently lost, a detached follower bootstraps a new cluster with all data', () =>
  withCluster(
    async (cluster) => {
      const bodies = createNumberedBodies(500);
      const channel = await cluster.node('n0').openChannel();
      for (const queue of ['orders', 'deleted']) await channel.assertQueue(queue);
      await channel.assertQueue('private', { exclusive: true });
      for (const queue of ['orders', 'private']) await channel.bindQueue(queue, 'amq.direct', 'key');
      const { leader, others } = await cluster.getQueueRoles('orders');
      const [follower] = others;
      await follower.kill('SIGTERM');
      await leader.api('DELETE', 'queues/%2F/deleted');
      await follower.restart();
      await cluster.waitUntilHealthy();
      await declareAndPublish(leader, 'orders', bodies);
      await leader.api('PUT', 'users/kept', { password: 'a password', tags: '' });
      await Promise.all([cluster.etcd[0].kill(), leader.kill()]);
      await follower.kill('SIGTERM');

      const detach = () => runLeveret(['cluster', 'detach', '--data-dir', follower.dataDir]);
      assert.is((await detach()).code, 0);
      assert.match((await detach()).stderr, 'belongs to no cluster');
      await withCluster(
        async ({ nodes: [bootstrapNode] }) => {
          assert.equal(
            (await bootstrapNode.api('GET', 'queues')).map(({ name }) => name),
            ['orders'],
          );
          assert.is((await bootstrapNode.api('GET', 'exchanges/%2F/amq.direct/bindings/source')).length, 1);
          assert.is((await bootstrapNode.api('GET', 'users/kept')).name, 'kept');
          assert.equal(await consumeMessages(bootstrapNode, 'orders', bodies.length), bodies);
        },
        { size: 1, getNodeOptions: () => ({ dataDir: follower.dataDir }) },
      );
    },
    { size: 2 },
  ));

test('a node that cannot join is rejected with the reason, and its directory is unchanged', () =>
  withCluster(
    async (cluster) => {
      const getJoinError = async (name: string, options: ProcessOptions) =>
        getStartError({ ...(await cluster.createNodeOptions(name)), ...options });
      const nameInUse = getJoinError('n0', {});
      const member = await cluster.add('n1');
      await cluster.node('n0').api('PUT', 'policies/%2F/there', {
        pattern: '',
        definition: { 'ha-mode': 'nodes', 'ha-params': ['n1'] },
      });
      await declareAndPublish(member, 'orders', ['kept']);
      await member.kill('SIGTERM');
      const { dataDir } = member;

      assert.match(await getJoinError('n2', { env: {} }), /LEVERET_CLUSTER_SECRET|cluster-secret/);
      assert.match(
        await getJoinError('n2', { env: { LEVERET_CLUSTER_SECRET: 'another' } }),
        /not this cluster's secret/,
      );
      assert.match(await getJoinError('n2', { dataDir }), /belongs to node 'n1'/);
      assert.match(await getJoinError('n1', { dataDir, etcdPrefix: 'other' }), /belongs to another cluster/);
      assert.match(await getStartError({ dataDir }), /belongs to a cluster's node/);
      assert.match(
        await getJoinError('n2', { dataDir: await createSingleNodeDirectory('own', ['a']) }),
        /holds a single node's queues/,
      );
      assert.match(await nameInUse, /a node named 'n0' is running already/);
      await member.restart();
      assert.equal(await consumeMessages(cluster.node('n0'), 'orders', 1), ['kept']);
    },
    { size: 1 },
  ));

test('a node that returns from a backup, however fresh, is not in sync', () =>
  withCluster(async (cluster) => {
    const [first, ...others] = cluster.nodes;
    const copy = createTempDirectory();
    await declareAndPublish(first, 'orders', ['before']);
    assert.is((await runLeveret(['backup', copy, '--url', first.httpUrl])).code, 0);
    await first.api('POST', 'cluster/queues/%2F/orders/promote', { node: 'n0' });
    await declareAndPublish(first, 'orders', ['after']);
    await Promise.all(cluster.nodes.map((node) => node.kill()));
    rmSync(first.dataDir, { recursive: true });
    cpSync(copy, first.dataDir, { recursive: true });

    await first.restart();
    assert.is((await cluster.describe('orders')).state, 'down');
    await Promise.all(others.map((node) => node.restart()));
    assert.equal(await consumeMessages(first, 'orders', 2), ['before', 'after']);
  }));

test('the startup error names an invalid TLS file for etcd', async () => {
  const authority = createCertificateAuthority();
  const [client, other] = [authority.issue('node'), authority.issue('other')];
  const node = { node: 'n0', etcd: ['https://127.0.0.1:1'], clusterSecret: 'a secret that is long enough' };
  const good = { ...node, etcdCa: authority.certFile, etcdCert: client.certFile, etcdKey: client.keyFile };
  assert.match(await getStartError({ ...good, etcdCa: client.keyFile }), /--etcd-ca: .* must hold one or more whole/);
  assert.match(
    await getStartError({ ...good, etcdCert: client.keyFile }),
    /--etcd-cert: .* must hold one or more whole/,
  );
  assert.match(await getStartError({ ...good, etcdKey: other.keyFile }), /--etcd-key: .* must be the key of the/);
});

test('nodes use an etcd that requires TLS and a certificate, and encrypt their own links', async () => {
  const authority = createCertificateAuthority();
  const [server, client] = [authority.issue('etcd'), authority.issue('node')];
  const flags = [`--cert-file=${server.certFile}`, `--key-file=${server.keyFile}`];
  const etcd = await Etcd.start({
    scheme: 'https',
    flags: [...flags, '--client-cert-auth', `--trusted-ca-file=${authority.certFile}`],
  });
  const secure = { etcdCa: authority.certFile, etcdCert: client.certFile, etcdKey: client.keyFile, clusterTls: true };
  await withCluster(
    async (cluster) => {
      const untrustedCaError = getStartError({
        ...(await cluster.createNodeOptions('n2')),
        ...secure,
        etcdCa: undefined,
      });
      const bodies = createNumberedBodies(1000, 'x'.repeat(1000));
      await declareAndPublish(cluster.node('n0'), 'orders', bodies);
      await cluster.waitUntilHealthy();
      await (await cluster.getQueueRoles('orders')).leader.kill();
      assert.equal(await consumeMessages(cluster.running[0], 'orders', bodies.length), bodies);
      assert.match(await untrustedCaError, /cannot join the cluster.*certificate/);
    },
    { size: 2, etcd: [etcd], getNodeOptions: () => secure },
  );
});

test("etcd's password is taken from the URL, lasts across its restart, and is never shown", async () => {
  const etcd = await Etcd.start({ flags: ['--bcrypt-cost=4'] });
  await waitUntil(() => etcd.call('auth/user/add', { name: 'root', password: 'p@ss word' }));
  await etcd.call('auth/user/grant', { user: 'root', role: 'root' });
  await etcd.call('auth/enable', {});
  const withPassword = (password: string) => ({
    etcd: [etcd.url.replace('//', `//root:${encodeURIComponent(password)}@`)],
  });
  const rejection = await getStartError({
    ...(await new Cluster([]).createNodeOptions('n0')),
    ...withPassword('mistaken'),
  });
  assert.match(rejection, /cannot join the cluster.*invalid user ID or password/);
  assert.not.match(rejection, 'mistaken');
  await withCluster(
    async (cluster) => {
      await etcd.kill();
      await etcd.restart();
      await waitUntil(() => declareAndPublish(cluster.node('n0'), 'orders', ['a']).then(() => true));
      await cluster.add('n1', withPassword('p@ss word'));
      await waitUntil(async () => (await cluster.describe('orders')).mirrors[0].state === 'in-sync');
      assert.not.match(cluster.node('n0').output, 'word');
    },
    { size: 1, etcd: [etcd], getNodeOptions: () => withPassword('p@ss word') },
  );
});

test.run();
