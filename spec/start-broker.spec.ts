import amqp from 'amqplib';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { WebSocket } from 'ws';
import { startBroker } from '../lib/index.ts';
import { withBroker } from './support/broker.ts';
import { createCertificateAuthority } from './support/certificates.ts';
import { Clients } from './support/clients.ts';
import { launchProcess, PROJECT_ROOT } from './support/command.ts';
import { waitUntil, expectRejection } from './support/wait-until.ts';
import { createRawClient } from './support/raw.ts';
import { createTempDirectory } from './support/temp-files.ts';

const SILENT_OPTIONS = { amqpPort: 0, httpPort: 0, logLevel: 'silent' } as const;

/** Runs a broker until standard input ends, and then prints the handles and files that are still open. */
const APPLICATION = `
  import { readdirSync, readlinkSync } from 'node:fs';
  import { text } from 'node:stream/consumers';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { startBroker } from 'leveret';

  const target = (fd) => { try { return readlinkSync('/proc/self/fd/' + fd); } catch { return ''; } };
  const broker = await startBroker(JSON.parse(process.argv[1]));
  console.log(JSON.stringify(broker));
  await text(process.stdin);
  await broker.close();
  await sleep(1); // A handle that is closing leaves the list at the end of the iteration.
  await new Promise(setImmediate);
  const handles = process.getActiveResourcesInfo().filter((kind) => kind !== 'PipeWrap');
  const files = readdirSync('/proc/self/fd').map(target).filter((path) => path.startsWith(broker.dataDir));
  console.error(JSON.stringify({ handles, files }));
`;

test('a temporary broker serves at its url, and close() removes it', async () => {
  const broker = await startBroker({
    ...SILENT_OPTIONS,
    temporary: true,
    defaultUser: 'a@b',
    defaultPassword: 'p/w:%',
  });
  await (await amqp.connect(broker.url)).close();
  assert.ok(existsSync(broker.dataDir));
  await Promise.all([broker.close(), broker.close()]);
  assert.not.ok(existsSync(broker.dataDir));
});

test('`await using` closes a broker when its block ends, also by an exception', async () => {
  let dataDir = '';
  const failure = await expectRejection(
    (async () => {
      await using broker = await startBroker({ ...SILENT_OPTIONS, temporary: true });
      dataDir = broker.dataDir;
      assert.ok(existsSync(dataDir));
      throw new Error('the block failed');
    })(),
  );
  assert.is(failure.message, 'the block failed');
  assert.not.ok(existsSync(dataDir));
});

test('brokers in one process share nothing', () =>
  withBroker((first) =>
    withBroker(async (second) => {
      await (await first.openChannel()).assertQueue('orders');
      assert.is((await expectRejection((await second.openChannel()).checkQueue('orders'))).code, 404);
    }),
  ));

test('a start that fails unlocks the data directory', () =>
  withBroker(async ({ amqpPort }) => {
    const options = { ...SILENT_OPTIONS, dataDir: createTempDirectory() };
    assert.match((await expectRejection(startBroker({ ...options, amqpPort }))).message, 'in use');
    await (await startBroker(options)).close();
  }));

test('close() leaves no handle open, whatever the clients are doing', async () => {
  const { certFile, keyFile } = createCertificateAuthority().issue('server');
  const tls = { amqpsPort: 0, httpsPort: 0, tlsCert: certFile, tlsKey: keyFile };
  const options = JSON.stringify({ ...SILENT_OPTIONS, ...tls, temporary: true, handshakeTimeout: 3_600_000 });
  const run = launchProcess([process.execPath, '--input-type=module', '-e', APPLICATION, options], {
    cwd: PROJECT_ROOT,
  });
  const ports = await waitUntil(() => JSON.parse(run.printed.stdout));
  const clients = Object.assign(new Clients(), { amqpPort: ports.amqpPort, httpPort: ports.httpPort });

  for (const name of ['amqpPort', 'amqpsPort', 'httpPort', 'httpsPort']) {
    connect(ports[name], '127.0.0.1').on('error', () => {});
  }
  await clients.api('GET', 'overview');
  const headers = { authorization: `Basic ${btoa('guest:guest')}` };
  for (const path of ['api/live', 'ws']) {
    const socket = new WebSocket(`${ports.httpUrl}/${path}`, { headers }).on('error', () => {});
    await once(socket, 'open');
    socket.pause();
  }
  await (await fetch(`${ports.httpUrl}/metrics`, { headers })).text();
  (await createRawClient(clients).open({ tune: { heartbeat: 60 } })).stopReading();
  const channel = await clients.openConfirmChannel();
  await channel.assertQueue('waiting', { messageTtl: 3_600_000, expires: 3_600_000 });
  await channel.assertQueue('working', { arguments: { 'x-consumer-timeout': 3_600_000 } });
  await channel.consume('working', () => {});
  for (const queue of ['waiting', 'working']) channel.sendToQueue(queue, Buffer.from('job'), { persistent: true });
  await channel.waitForConfirms();

  run.child.stdin.end();
  assert.equal(await waitUntil(() => JSON.parse(run.printed.stderr)), { handles: [], files: [] });
  assert.is((await run.finished).code, 0);
});

test.run();
