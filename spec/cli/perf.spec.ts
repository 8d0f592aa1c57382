import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { BrokerProcess } from '../support/broker-process.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { launchProcess, LEVERET, runLeveret } from '../support/command.ts';
import { waitUntil } from '../support/wait-until.ts';
import { findFreePort } from '../support/temp-files.ts';

const SHORT_RUN_FLAGS = ['--warmup', '0', '--duration', '50ms'];
const authority = createCertificateAuthority();
const amqpsPort = await findFreePort();
let broker: BrokerProcess;

test.before(async () => {
  const { certFile, keyFile } = authority.issue('server');
  broker = await BrokerProcess.start({ amqpsPort, tlsCert: certFile, tlsKey: keyFile });
});
test.after(() => broker.dispose());

async function assertTopologyRemoved() {
  const objects = [...(await broker.api('GET', 'queues')), ...(await broker.api('GET', 'exchanges'))];
  assert.equal(
    objects.filter(({ name }) => name.startsWith('perf-')),
    [],
  );
}

const getMessageStats = async () => (await broker.api('GET', 'overview')).message_stats;

/** Runs `perf`, and checks by how much the broker's own counters rose. */
async function assertCounted(args: string[], expected: Record<string, number>, env = {}) {
  const before = await getMessageStats();
  const { stdout, stderr } = await runLeveret(['perf', broker.url, ...args, '--json'], { env });
  assert.is(stderr, '');
  await waitUntil(async () => {
    const after = await getMessageStats();
    assert.equal(Object.fromEntries(Object.keys(expected).map((key) => [key, after[key] - before[key]])), expected);
    return true;
  });
  await assertTopologyRemoved();
  return JSON.parse(stdout);
}

test('perf moves as many messages as it was told to, over TLS too, and removes its queues', async () => {
  const load = '--backlog 1001 --confirm 50 --publishers 2 --exchange fanout --queues 3 --prefetch 9';
  const rates = await assertCounted(
    [`amqps://localhost:${amqpsPort}`, ...load.split(' ')],
    { publish: 1001, deliver_get: 3003 },
    { NODE_EXTRA_CA_CERTS: authority.certFile },
  );
  assert.ok(rates.confirmed > 0 && rates.confirmed === rates.published && rates.delivered > 0);
});

const EXPECTED_COUNTS = {
  '--consume get --queues 2': { deliver_get: 101, ack: 101 },
  '--consume shuffle': { deliver_get: 101, ack: 96 },
  '--consume requeue': { deliver_get: 202, ack: 101 },
  '--consume reject': { deliver_get: 202, ack: 101 },
  '--exchange headers --headers --queues 3 --idle-bindings 2': { deliver_get: 101 },
};
for (const [flags, counts] of Object.entries(EXPECTED_COUNTS)) {
  test(`perf ${flags} does what it says`, async () => {
    await assertCounted(`--backlog 101 --transaction 7 --prefetch 10 ${flags}`.split(' '), { publish: 101, ...counts });
  });
}

test('a slow consumer holds what it gets for the whole pause', async () => {
  const load = '--backlog 3 --confirm 3 --prefetch 1 --slow-consumers 1 --pause 100ms';
  const rates = await assertCounted(load.split(' '), { deliver_get: 3 });
  assert.ok(rates.delivered < 20, 'two pauses lie between three deliveries');
});

test('after a timed run, a slow consumer does not pause over the backlog', async () => {
  const load = '--prefetch 10 --slow-consumers 1 --pause 200ms';
  assert.is((await runLeveret(['perf', broker.url, ...load.split(' '), ...SHORT_RUN_FLAGS])).code, 0);
});

test('perf prints a row each second, and removes its queues when it is interrupted', async () => {
  const run = launchProcess([...LEVERET, 'perf', broker.url, '--rate', '100', '--duration', '1h']);
  await waitUntil(() => /published\/s.*p99 ms.*\n +1 s +\d/.test(run.printed.stdout));
  run.child.kill('SIGINT');
  const { code, stderr } = await run.finished;
  assert.equal({ code, stderr }, { code: 1, stderr: 'error: interrupted\n' });
  await assertTopologyRemoved();
});

test('bench prints a Markdown table with a column for each broker', async () => {
  const flows = ['small', 'durable', 'topic', 'large', 'priority-ttl', 'latency'];
  const only = [...flows, 'rpc', 'connection-churn', 'channel-churn', 'queue-churn'];
  const flags = ['--only', only.join(), '--runs', '1', ...SHORT_RUN_FLAGS];
  const { stdout, stderr } = await runLeveret(['bench', `A=${broker.url}`, `B=${broker.url}`, ...flags]);
  assert.is(stderr, '');
  const [heading, , ...rows] = stdout.trimEnd().split('\n');
  assert.is(heading, '| Workload | A | B | Speedup over B |');
  assert.equal(
    rows.map((row) => /^\| ([\w-]+).* \| [\d,.]+ \| [\d,.]+ \| \S+ \|$/.exec(row)?.[1]),
    only,
  );
  await assertTopologyRemoved();
});

test('an invalid argument gives one line that names it', async () => {
  const invalidArguments = {
    'must look like amqp://': ['perf', 'localhost:5672'],
    ECONNREFUSED: ['perf', `amqp://127.0.0.1:${await findFreePort()}`],
    ACCESS_REFUSED: ['perf', broker.url.replace(':guest', ':wrong')],
    '--size must be': ['perf', broker.url, '--size', '1'],
    'also needs --prefetch': ['perf', broker.url, '--consume', 'requeue'],
    '--only must list': ['bench', broker.url, '--only', 'tiny'],
  };
  for (const [expected, args] of Object.entries(invalidArguments)) {
    const { code, stderr } = await runLeveret(args);
    assert.match(stderr, new RegExp(`^error: .*${expected}.*\n$`));
    assert.is(code, 1);
  }
});

test.run();
