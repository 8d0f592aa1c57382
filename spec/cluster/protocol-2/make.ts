/**
 * Writes `cluster.tar.gz` beside this file: the directories of three killed nodes, their keys in etcd, and a
 * backup of one node. Run it only with a build of 8f495e5, the last with link protocol 2:
 *
 *     node spec/cluster/protocol-2/make.ts PATH_OF_THAT_BUILD
 */
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { LEVERET, runLeveret } from '../../support/command.ts';
import { Cluster } from '../../support/cluster.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { createTempDirectory } from '../../support/temp-files.ts';
import { declareAndPublish, createNumberedBodies } from '../support/messages.ts';
import { pinReplicas } from '../support/placement.ts';

LEVERET[1] = join(process.argv[2], 'bin/leveret.js');
const directory = createTempDirectory();
const cluster = await Cluster.start({ getNodeOptions: (name) => ({ dataDir: join(directory, name) }) });
try {
  const [first, second, third] = cluster.nodes;
  await first.api('PUT', 'users/ada', { password: 'lovelace', tags: 'monitoring' });
  await pinReplicas(cluster, 'single', ['n2']);
  await first.api('PUT', 'policies/%2F/pair', {
    pattern: '^quorum$',
    definition: { 'ha-mode': 'exactly', 'ha-params': 2 },
  });
  const argumentsByQueue = {
    classic: {},
    single: {},
    quorum: { 'x-queue-type': 'quorum' },
    stream: { 'x-queue-type': 'stream' },
    partitioned: { 'x-partitions': 2 },
  };
  const fillQueues = async (prefix: string) => {
    for (const [queue, args] of Object.entries(argumentsByQueue))
      await declareAndPublish(first, queue, createNumberedBodies(3, prefix), { arguments: args });
  };
  await fillQueues('checkpointed');
  // An orderly restart leaves extents, later epochs and handed-over assignments.
  await second.kill('SIGTERM');
  await second.restart();
  await cluster.waitUntilHealthy();
  await fillQueues('journaled');

  await declareAndPublish(first, 'reminders', []);
  await declareAndPublish(third, 'transient', ['lost'], { durable: false });
  const channel = await third.openConfirmChannel();
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.bindQueue('reminders', 'later', '');
  await channel.bindQueue('classic', 'amq.topic', 'orders.#');
  await channel.assertQueue('exclusive', { exclusive: true });
  await channel.bindQueue('exclusive', 'amq.topic', '#');
  channel.publish('later', '', Buffer.from('delayed'), { persistent: true, headers: { 'x-delay': 2 ** 31 - 1 } });
  await channel.waitForConfirms();
  await cluster.waitUntilHealthy();
  // A node saves its copy of the definitions shortly after they change.
  await waitUntil(async () => {
    execFileSync('rm', ['-rf', join(directory, 'backup')]);
    const { code } = await runLeveret(['backup', join(directory, 'backup'), '--url', third.httpUrl]);
    return code === 0 && execFileSync('grep', ['-rl', 'orders.#', join(directory, 'backup')]).length > 0;
  });
  await Promise.all(cluster.nodes.map((node) => node.kill()));

  const { kvs } = await cluster.etcd[0].call('kv/range', {
    key: btoa('/leveret/'),
    range_end: btoa('/leveret0'),
    sort_target: 'MOD',
  });
  const entries = kvs.filter(({ lease }) => !lease).map(({ key, value }) => [atob(key), atob(value)]);
  writeFileSync(join(directory, 'etcd.json'), JSON.stringify(entries));
  execFileSync('tar', [
    '-czf',
    join(import.meta.dirname, 'cluster.tar.gz'),
    '--exclude=LOG*',
    '--exclude=LOCK',
    '-C',
    directory,
    '.',
  ]);
} finally {
  await cluster.dispose();
}
