import * as assert from 'uvu/assert';
import { chooseCompactionRevision } from '../../lib/cluster/etcd/compaction.ts';
import { EtcdClient } from '../../lib/cluster/etcd/client.ts';
import { Tombstones } from '../../lib/cluster/metadata/tombstones.ts';
import { BrokerProcess } from '../support/broker-process.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { Cluster, CLUSTER_SECRET, withCluster } from '../support/cluster.ts';
import { launchProcess, LEVERET } from '../support/command.ts';
import { Etcd } from '../support/etcd.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { findFreePort, createTempDirectory } from '../support/temp-files.ts';
import { listEtcdKeys, putEtcdValue, readEtcdRevision } from './support/etcd-keys.ts';
import { GatewayProxy } from './support/gateway-proxy.ts';
import { declareAndPublish, consumeMessages } from './support/messages.ts';
import { createConcurrentTest } from './support/concurrent-test.ts';

const test = createConcurrentTest(4);

const QUOTA_BYTES = 4 << 20;

/** Adds about 64 KiB to etcd's history. */
const putForeignValue = (etcd: Etcd) => etcd.call('kv/put', { key: btoa('/foreign'), value: btoa('x'.repeat(64_000)) });

const isCompacted = (etcd: Etcd, revision: number) =>
  etcd.call('kv/range', { key: 'AA==', revision }).then(
    () => false,
    ({ message }) => message.includes('compacted'),
  );

const readStorageStatus = async (node: BrokerProcess) => (await node.api('GET', 'cluster')).etcd_storage;

test('a dedicated etcd is compacted routinely, and a shared one only near its quota', async () => {
  function chooseRevision(isShared: boolean, usage: number, compactedRevision = 0, earlierUsage = 0) {
    const samples = [0, 300, 570, 598, 600].map((seconds) => ({
      timeMs: seconds * 1000,
      revision: seconds * 10,
      usage: seconds === 600 ? usage : earlierUsage,
    }));
    return chooseCompactionRevision({ samples, compactedRevision, isShared });
  }
  assert.is(chooseRevision(false, 0.01), 5700);
  assert.is(chooseRevision(false, 0.01, 5000), undefined);
  assert.is(chooseRevision(true, 0.49), undefined);
  assert.is(chooseRevision(true, 0.5), 3000);
  assert.is(chooseRevision(true, 0.5, 3000), undefined);
  assert.is(chooseRevision(true, 0.8), 5980);
  assert.is(chooseRevision(true, 0.85, 0, 0.84), 3000);
  assert.is(chooseRevision(true, 0.93, 0, 0.84), 5980);
});

test('past their limit, the tombstones of the newest queues are deleted first', async () => {
  const tombstones = new Tombstones();
  tombstones.apply([
    ...[3, 1, 4, 2].map((created, index) => ({ key: `deleted/q${created}`, value: { created }, revision: 10 + index })),
    ...Object.entries({ up: 20, down: 10, forgotten: 0 }).map(([node, value]) => ({
      key: `applied/${node}`,
      value,
      revision: 20,
    })),
  ]);
  assert.equal(tombstones.findObsoleteKeys(['up', 'down'], 2), ['deleted/q3', 'deleted/q4', 'applied/forgotten']);
});

test('nodes compact etcd near its quota, clear NOSPACE to start, and report an alarm that they cannot clear', async () => {
  const etcd = await Etcd.start({ flags: [`--quota-backend-bytes=${QUOTA_BYTES}`, '--backend-batch-limit=1'] });
  await withCluster(
    async ({ nodes: [node] }) => {
      await declareAndPublish(node, 'orders', ['kept']);
      await waitUntil(async () => (await readStorageStatus(node)).quota_bytes === QUOTA_BYTES);
      const firstRevision = await readEtcdRevision(etcd);
      while ((await etcd.call('maintenance/status', {})).dbSizeInUse < 0.82 * QUOTA_BYTES) await putForeignValue(etcd);
      await waitUntil(() => isCompacted(etcd, firstRevision));

      await node.kill();
      await waitUntil(() =>
        putForeignValue(etcd).then(
          () => false,
          ({ message }) => message.includes('space exceeded'),
        ),
      );
      await node.restart();
      await declareAndPublish(node, 'after the alarm', ['a']);
      assert.equal(await consumeMessages(node, 'orders', 1), ['kept']);
      assert.is((await etcd.call('kv/range', { key: btoa('/foreign') })).count, '1');

      const { header } = await etcd.call('maintenance/status', {});
      await etcd.call('maintenance/alarm', { action: 'ACTIVATE', alarm: 'CORRUPT', memberID: header.member_id });
      await waitUntil(async () => (await readStorageStatus(node)).problems.includes('etcd has the alarm CORRUPT'));
      assert.match((await expectRejection(node.api('GET', 'health/checks/etcd'))).message, /503.*CORRUPT/);
    },
    { size: 1, etcd: [etcd] },
  );
});

test("a node pages below the gateway's reply limit, and tolerates rate limits and stale reads", () =>
  withCluster(
    async (cluster) => {
      const proxy = await GatewayProxy.start(cluster.etcd[0]);
      const node = await cluster.add('n0', { etcd: [proxy.url] });
      const parameters = Array.from({ length: 60 }, (_, index) => ({ name: `p${index}`, value: 'x'.repeat(10_000) }));
      await node.api('POST', 'definitions', { global_parameters: parameters });
      const createError = (message: string) => ({
        status: 429,
        body: JSON.stringify({ error: message, message, code: 8 }),
      });
      // The limit of etcd before 3.4.17, scaled down.
      proxy.rewriteResponse = (response, path) =>
        path === '/v3/kv/range' && response.body.length > 200_000
          ? createError('grpc: received message larger than max')
          : response;
      await node.crashAndRestart();
      assert.is((await node.api('GET', 'global-parameters')).length, parameters.length);

      const faults = {
        limited: () => createError('etcdserver: too many requests'),
        stale: ({ status, body }) => ({ status, body: body.replaceAll(/revision":"\d+"/g, 'revision":"1"') }),
      };
      for (const [name, applyFault] of Object.entries(faults)) {
        // Two stale responses in a row may both go to the rollback guard, which then suspends the use of etcd.
        let remainingCount = name === 'stale' ? 1 : 2;
        proxy.rewriteResponse = (response, path) =>
          path === '/v3/kv/txn' && remainingCount-- > 0 ? applyFault(response) : response;
        await declareAndPublish(node, name, ['a']);
        await waitUntil(() => remainingCount <= 0);
      }

      proxy.rewriteResponse = faults.stale;
      await waitUntil(() => node.output.includes('lost changes'));
      proxy.rewriteResponse = undefined;
      await cluster.waitUntilHealthy();
      await declareAndPublish(node, 'resumed', ['a']);
    },
    { size: 0 },
  ));

test('a node waits for etcd at start, stops on SIGTERM meanwhile, and all report one cluster name', () =>
  withCluster(
    async (cluster) => {
      const [etcd] = cluster.etcd;
      // etcd opens its port before it has stored its own membership, and never recovers from a kill in between.
      await etcd.call('kv/range', { key: btoa('any') });
      await etcd.kill();
      const starting = Promise.all(['n0', 'n1'].map((name) => cluster.add(name)));
      const ports = await Promise.all(
        ['amqp', 'http', 'cluster'].map(async (kind) => `--${kind}-port=${await findFreePort()}`),
      );
      const stopped = launchProcess(
        [...LEVERET, 'serve', '--node=n2', `--etcd=${etcd.url}`, `--data-dir=${createTempDirectory()}`, ...ports],
        {
          env: { LEVERET_CLUSTER_SECRET: CLUSTER_SECRET },
        },
      );
      await waitUntil(() => /waiting for etcd.*ECONNREFUSED/.test(stopped.printed.stdout + stopped.printed.stderr));
      stopped.child.kill('SIGTERM');
      assert.is((await stopped.finished).code, 0);
      await etcd.restart();
      const names = await Promise.all(
        (await starting).map(async (node) => (await node.api('GET', 'cluster-name')).name),
      );
      assert.match(names[0], /^leveret-/);
      assert.is(names[1], names[0]);
    },
    { size: 0 },
  ));

async function readStartError(etcd: Etcd, options = {}) {
  const start = BrokerProcess.start({ ...(await new Cluster([etcd]).createNodeOptions('n0')), ...options });
  return (await expectRejection(start).finally(() => etcd.dispose())).message;
}

test('the startup error names a disabled gateway', async () => {
  assert.match(
    await readStartError(await Etcd.start({ flags: ['--enable-grpc-gateway=false'] })),
    'enable-grpc-gateway',
  );
});

test('a client certificate that the gateway rejects together with a password is named', async () => {
  const authority = createCertificateAuthority();
  const [server, client] = [authority.issue('etcd'), authority.issue('node')];
  const tlsFlags = [
    `--cert-file=${server.certFile}`,
    `--key-file=${server.keyFile}`,
    `--trusted-ca-file=${authority.certFile}`,
  ];
  const etcd = await Etcd.start({ scheme: 'https', flags: [...tlsFlags, '--client-cert-auth', '--bcrypt-cost=4'] });
  const tls = { ca: authority.cert, cert: client.cert, key: client.key };
  const etcdClient = new EtcdClient({ endpoints: [etcd.url], tls, login: undefined });
  await waitUntil(() => etcdClient.call('auth/user/add', { name: 'root', password: 'secret' }));
  await etcdClient.call('auth/user/grant', { user: 'root', role: 'root' });
  await etcdClient.call('auth/enable', {});
  etcdClient.close();
  const files = { etcdCa: authority.certFile, etcdCert: client.certFile, etcdKey: client.keyFile };
  const message = await readStartError(etcd, { ...files, etcd: [etcd.url.replace('//', '//root:secret@')] });
  assert.match(message, 'client certificate that has a Common Name');
});

test('what release 0.1.0 left in etcd is cleaned up: exclusive queues, and lossy keys of bindings', () =>
  withCluster(
    async ({ nodes: [node], etcd: [etcd] }) => {
      await declareAndPublish(node, 'orders', []);
      await node.kill('SIGTERM');
      const queue = { kind: 'queue', vhost: '/', name: 'private', id: 'old', type: 'classic', owner: 'n0/1' };
      const binding = {
        kind: 'binding',
        vhost: '/',
        source: 'amq.direct',
        destinationType: 'queue',
        routingKey: '',
        arguments: {},
      };
      const assignment = {
        leader: 'n0',
        run: 'r',
        epoch: 1,
        copies: ['n0'],
        inSync: ['n0/r'],
        minInSync: 1,
        transient: true,
      };
      await putEtcdValue(etcd, 'assignment/old', assignment);
      await putEtcdValue(etcd, 'definition/queue/["/","private"]', {
        ...queue,
        durable: false,
        autoDelete: false,
        arguments: {},
      });
      await putEtcdValue(etcd, 'definition/binding/["/","amq.direct","queue","private","","{}"]', {
        ...binding,
        destination: 'private',
      });
      await putEtcdValue(etcd, 'definition/binding/["\uFFFD"]', { ...binding, destination: 'orders' });
      await node.restart();
      assert.not.match((await listEtcdKeys(etcd)).join(), /private|assignment\/old|\uFFFD/);
      assert.is((await node.api('GET', 'exchanges/%2F/amq.direct/bindings/source')).length, 1);
      await (await node.openChannel()).unbindQueue('orders', 'amq.direct', '');
      assert.equal(await listEtcdKeys(etcd, 'definition/binding/'), []);
    },
    { size: 1 },
  ));

test.run();
