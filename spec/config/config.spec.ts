import { readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { resolveConfig } from '../../lib/config/index.ts';
import { USABLE_MEMORY_BYTES } from '../../lib/config/setting.ts';
import { toKebabCase, KEYS } from '../../lib/config/settings.ts';
import { loadOptions } from '../../lib/config/sources.ts';
import { StartupError } from '../../lib/support/startup-error.ts';
import { PROJECT_ROOT } from '../support/command.ts';
import { expectRejection } from '../support/wait-until.ts';
import { createTempDirectory, createTempFile } from '../support/temp-files.ts';

async function getLoadError(flags, environment = {}) {
  const error = await expectRejection(loadOptions(flags, environment));
  assert.instance(error, StartupError);
  assert.not.match(error.message, '\n');
  return error.message;
}

test('a node of a cluster polls only if poll-microseconds is set', () => {
  const cluster = { etcd: ['http://127.0.0.1:2379'], node: 'a', clusterSecret: 'a long enough secret' };
  assert.is(resolveConfig(cluster).pollMicroseconds, 0);
  assert.is(resolveConfig({ ...cluster, pollMicroseconds: 50 }).pollMicroseconds, 50);
});

test('the defaults are safe and complete', () => {
  const config = resolveConfig({ amqpPort: undefined });
  assert.equal(
    [config.host, config.amqpPort, config.httpPort, config.dataDir, config.consumerTimeout],
    ['127.0.0.1', 5672, 15_672, resolve('leveret-data'), 0],
  );
  assert.is(config.maxMessageBytes, 134_217_728);
  assert.ok(config.diskFreeLimit > 256 * 2 ** 20);
});

test('a flag overrides a variable, which overrides the file', async () => {
  const config = createTempFile('amqp-port = 1\nhttp-port = 1\nheartbeat = 1');
  const environment = { LEVERET_AMQP_PORT: '2', LEVERET_HTTP_PORT: '2', LEVERET_CONFIG: config };
  const options = await loadOptions({ amqpPort: '3' }, environment);
  assert.equal(options, { amqpPort: 3, httpPort: 2, heartbeat: 1 });
});

test('sizes, durations, percentages and lists are parsed', async () => {
  const flags = {
    maxMessageBytes: '1.5 MiB',
    diskFreeLimit: '2GB',
    memoryLimit: '50%',
    consumerTimeout: '30m',
    logLevel: 'WARN',
    etcd: 'http://a:2379, http://b:2379',
    node: 'n1',
  };
  const environment = { LEVERET_CLUSTER_SECRET: '0123456789abcdef', LEVERET_TEMPORARY: 'True' };
  assert.equal(await loadOptions(flags, environment), {
    maxMessageBytes: 1_572_864,
    diskFreeLimit: 2e9,
    memoryLimit: Math.round(50 * (USABLE_MEMORY_BYTES / 100)),
    consumerTimeout: 1_800_000,
    logLevel: 'warn',
    etcd: ['http://a:2379', 'http://b:2379'],
    node: 'n1',
    clusterSecret: '0123456789abcdef',
    temporary: true,
  });
});

test('a file from Windows reads the same, and its paths are relative to its directory', async () => {
  const config = createTempFile('\uFEFFData_Dir = "data"\r\namqpPort = "5673"\r\n');
  const options = await loadOptions({ config }, {});
  assert.equal(options, { dataDir: join(dirname(config), 'data'), amqpPort: 5673 });
});

test('an error names the key as it was written, and what is allowed', async () => {
  const allowed = 'must be a port from 0 (any free one) to 65535, or off, not';
  assert.is(await getLoadError({ amqpPort: '70000' }), `--amqp-port ${allowed} 70000`);
  assert.is(await getLoadError({}, { LEVERET_HTTP_PORT: '' }), `LEVERET_HTTP_PORT ${allowed} ''`);
  const config = createTempFile('amqp_port = true');
  assert.is(await getLoadError({ config }), `amqp_port in ${config} ${allowed} true`);
  assert.match(await getLoadError({ tlsClientCerts: 'yes' }), 'one of none, optional, required');
  assert.match(await getLoadError({ frameMax: '1 constructor' }), 'from 4096 to');
});

test('a misspelt key is an error in every source', async () => {
  assert.match(await getLoadError({ config: createTempFile('amqp-prot = 1') }), 'did you mean amqp-port?');
  assert.match(await getLoadError({ config: createTempFile('[banana]') }), 'the settings are data-dir,');
  assert.match(await getLoadError({}, { LEVERET_DATADIR: 'x' }), 'did you mean LEVERET_DATA_DIR?');
  assert.throws(() => resolveConfig({ amqpport: 1 } as never), /did you mean amqpPort\?/);
});

test("the variables of Kubernetes and of the operator's commands are ignored", async () => {
  const names = ['PORT', 'SERVICE_HOST', 'PORT_5672_TCP', 'URL', 'USER', 'PASSWORD', 'VHOST'];
  const environment = Object.fromEntries(names.map((name) => [`LEVERET_${name}`, 'x']));
  assert.equal(await loadOptions({}, environment), {});
});

test('missing dependencies and conflicts between settings are reported', async () => {
  assert.is(await getLoadError({ amqpsPort: '5671' }), '--amqps-port also needs --tls-cert');
  assert.is(await getLoadError({ tlsClientCerts: 'required' }), '--tls-client-certs also needs --tls-ca');
  assert.match(await getLoadError({ etcd: 'http://a', node: 'a' }), 'needs LEVERET_CLUSTER_SECRET');
  assert.match(await getLoadError({ defaultUser: 'admin' }), 'needs LEVERET_DEFAULT_PASSWORD');
  assert.match(await getLoadError({ temporary: true, dataDir: 'precious' }), 'choose either');
  assert.match(await getLoadError({ config: createTempFile('data-dir="a"\ndata_dir="b"') }), 'set twice');
});

test('an unreadable file is explained, and its secrets are not quoted', async () => {
  assert.match(await getLoadError({ config: join(createTempDirectory(), 'no') }), 'cannot read');
  const utf16 = createTempFile(Buffer.from('\uFEFFheartbeat = 1', 'utf16le'));
  assert.match(await getLoadError({ config: utf16 }), 'save it as UTF-8');
  const unquoted = await getLoadError({ config: createTempFile('\ndefault-password = hunter2') });
  assert.match(unquoted, 'line 2');
  assert.not.match(unquoted, 'hunter2');
  assert.not.match(await getLoadError({ config: createTempFile('default-password = 987654') }), '987654');
});

test('a variable is read from the file that its _FILE form names', async () => {
  const environment = {
    LEVERET_CLUSTER_SECRET_FILE: createTempFile('\uFEFFa secret \r\n\r\n'),
    LEVERET_ETCD_FILE: createTempFile('http://root:hunter2@a:2379\n'),
    LEVERET_PASSWORD_FILE: 'for the commands',
  };
  const expected = { clusterSecret: 'a secret ', etcd: ['http://root:hunter2@a:2379'], node: 'a' };
  assert.equal(await loadOptions({ node: 'a' }, environment), expected);
});

test('a _FILE variable is never ignored, and its content is not quoted', async () => {
  const name = 'LEVERET_DEFAULT_PASSWORD_FILE';
  for (const content of ['', '\n', 'hunter2\nhunter2', Buffer.from('hunter2', 'utf16le')]) {
    assert.match(await getLoadError({}, { [name]: createTempFile(content) }), /_FILE: \S+ must contain exactly one/);
  }
  assert.match(await getLoadError({}, { [name]: join(createTempDirectory(), 'missing') }), `${name}: cannot read`);
  assert.match(await getLoadError({}, { [name]: createTempFile('a'), LEVERET_DEFAULT_PASSWORD: 'b' }), 'not both');
  assert.match(await getLoadError({}, { LEVERET_DEFAULT_PASWORD_FILE: 'a' }), `did you mean ${name}?`);
  assert.match(await getLoadError({}, { LEVERET_TLS_KEY_FILE: 'a' }), 'LEVERET_TLS_KEY takes the path');
});

test('trusted proxies are addresses or CIDR ranges, and a port is off only beside its TLS port', async () => {
  const options = await loadOptions({ trustedProxies: '10.0.0.0/8, ::1,fd00::/8' }, {});
  assert.equal(options, { trustedProxies: ['10.0.0.0/8', '::1', 'fd00::/8'] });
  for (const trustedProxies of ['proxy.example', '10.0.0.0/33', '10.0.0.0/', '10.0.0.1,']) {
    assert.match(await getLoadError({ trustedProxies }), '--trusted-proxies must be one or more IP addresses');
  }
  assert.is(await getLoadError({ amqpPort: 'OFF' }), '--amqp-port can be off only with --amqps-port');
});

test('the manual lists every setting', () => {
  const manual = readFileSync(`${PROJECT_ROOT}docs/configuration.md`, 'utf8');
  const missing = KEYS.map(toKebabCase).filter((name) => !manual.includes(`| \`${name}\``));
  assert.equal(missing, []);
});

test.run();
