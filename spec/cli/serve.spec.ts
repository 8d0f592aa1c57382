import { once } from 'node:events';
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { launchProcess, LEVERET } from '../support/command.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createRawClient } from '../support/raw.ts';
import { createTempDirectory } from '../support/temp-files.ts';

const ANY_PORTS = { LEVERET_AMQP_PORT: '0', LEVERET_HTTP_PORT: '0' };
/** Root may write anywhere, unless it drops CAP_DAC_OVERRIDE. */
const WITHOUT_PRIVILEGE = process.getuid!() === 0 ? ['setpriv', '--bounding-set=-dac_override'] : [];

function serve(flags: string[], { env = {}, wrapper = [] as string[] } = {}) {
  return launchProcess([...wrapper, ...LEVERET, 'serve', ...flags], {
    cwd: createTempDirectory(),
    env: { ...ANY_PORTS, ...env },
  });
}

async function assertStartupError(run: ReturnType<typeof launchProcess>, expectedError: RegExp) {
  const { code, stdout, stderr } = await run.finished;
  assert.match(stderr, /^error: .*\n$/);
  assert.match(stderr, expectedError);
  assert.equal({ code, stdout }, { code: 1, stdout: '' });
}

for (const signal of ['SIGTERM', 'SIGINT'] as const) {
  test(`${signal} closes clients with 320, keeps what was not yet confirmed, and exits with 0`, () =>
    withBrokerProcess(async (broker) => {
      const client = await createRawClient(broker).open();
      await client.call('queue.declare', { queue: 'orders', durable: true });
      client.publish({ key: 'orders' }, 'order 17', { deliveryMode: 2 });
      await client.call('basic.qos');
      await createRawClient(broker).start();

      // Neither client responds to connection.close, and neither delays the shutdown.
      assert.is((await broker.kill(signal)).code, 0);
      await client.expectClose('connection', 320, "broker forced connection closure with reason 'shutdown'");
      await broker.restart();
      assert.is((await (await broker.openChannel()).checkQueue('orders')).messageCount, 1);
    }));
}

test('the log names the ports in use, and a temporary directory goes at the end', async () => {
  const run = serve(['--temporary']);
  const ready = await waitUntil(() => JSON.parse(run.printed.stdout));
  assert.is(ready.msg, 'ready');
  assert.ok(ready.amqpPort > 0 && existsSync(ready.dataDir));
  run.child.kill();
  assert.is((await run.finished).code, 0);
  assert.not.ok(existsSync(ready.dataDir));
});

test('the broker keeps serving after its standard output is closed', async () => {
  const run = serve(['--temporary']);
  const { amqpPort } = await waitUntil(() => JSON.parse(run.printed.stdout));
  run.child.stdout.destroy();
  for (let attempt = 0; attempt < 2; attempt++) {
    const client = createRawClient({ url: `amqp://nobody:wrong@127.0.0.1:${amqpPort}` });
    await client.logIn();
    await client.expect('closed');
  }
  run.child.kill();
  assert.is((await run.finished).code, 0);
});

for (const flag of ['--amqp-port', '--http-port']) {
  test(`a port in use gives one line that names ${flag}`, async () => {
    const conflictingServer = createServer().listen(0, '127.0.0.1');
    await once(conflictingServer, 'listening');
    const { port } = conflictingServer.address() as AddressInfo;
    await assertStartupError(serve([flag, `${port}`]), new RegExp(`port ${port} .* in use: .*${flag}`));
    conflictingServer.close();
  });
}

test('a bad option gives one line', async () => {
  await assertStartupError(serve(['--amqp-prot', '1']), /unknown option '--amqp-prot'.*--amqp-port/);
  await assertStartupError(serve(['--amqp-port', 'many']), /--amqp-port must be a port .*'many'/);
  await assertStartupError(serve([], { env: { LEVERET_MEMORY_LIMIT: 'lots' } }), /LEVERET_MEMORY_LIMIT must be a size/);
  await assertStartupError(serve(['--config', 'missing.toml']), /--config: cannot read missing.toml/);
});

test('a directory that cannot be written gives one line', async () => {
  const readOnly = createTempDirectory();
  writeFileSync(join(readOnly, 'file'), '');
  chmodSync(readOnly, 0o555);
  for (const path of [readOnly, join(readOnly, 'new'), join(readOnly, 'file')]) {
    await assertStartupError(serve(['--data-dir', path], { wrapper: WITHOUT_PRIVILEGE }), /--data-dir/);
  }
  chmodSync(readOnly, 0o755);
});

test('a second broker on a directory gives one line, and the first keeps serving', () =>
  withBrokerProcess(async (broker) => {
    await assertStartupError(serve(['--data-dir', broker.dataDir]), /another .*--data-dir/);
    assert.is((await (await broker.openChannel()).assertQueue('orders')).queue, 'orders');
  }));

test.run();
