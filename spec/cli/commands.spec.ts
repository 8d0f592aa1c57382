import { statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import type { Clients } from '../support/clients.ts';
import { launchProcess, LEVERET } from '../support/command.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { findFreePort, createTempDirectory } from '../support/temp-files.ts';

/** Each returned function takes a command line and its standard input. */
function createCommandRunner({ httpUrl }: Pick<Clients, 'httpUrl'>) {
  function run(line: string, input: string | Buffer = '') {
    const { child, finished } = launchProcess([...LEVERET, ...line.split(' ')], { env: { LEVERET_URL: httpUrl } });
    child.stdin.on('error', () => {}).end(input);
    return finished;
  }
  async function ok(line: string, input?: string | Buffer) {
    const { code, stdout, stderr } = await run(line, input);
    assert.equal([code, stderr], [0, ''], line);
    return stdout;
  }
  async function fails(line: string, reason: RegExp, input?: string | Buffer) {
    const { code, stderr } = await run(line, input);
    assert.is(code, 1, line);
    assert.match(stderr, /^error: .*\n$/);
    assert.match(stderr, reason);
  }
  return { ok, fails, json: async (line: string) => JSON.parse(await ok(`${line} --json`)) };
}

test('routing is set up, tested, used and taken down', () =>
  withBroker(async (broker) => {
    const { ok, fails, json } = createCommandRunner(broker);
    await Promise.all([ok('queues create orders --arg x-max-length=10'), ok('exchanges create shop --type topic')]);
    await ok('bindings create shop orders order.#');
    assert.match(await ok('exchanges route shop order.paid'), 'Queues: orders');
    await ok('publish shop order.paid --header n=5 --property message_id=12345678901234567890', Buffer.from([255, 0]));
    const [message] = (await json('peek orders')).items;
    const properties = { headers: { n: 5 }, delivery_mode: 2, message_id: '12345678901234567890' };
    assert.equal([message.payload, message.properties], ['/wA=', properties]);
    assert.match(await ok('queues'), /^VHOST +NAME +TYPE.*\n\/ +orders +classic +running +1 +0 /);
    await ok('bindings delete shop orders order.#');
    await Promise.all([
      fails('publish shop order.paid lost', /no queue took/),
      fails('publish shop k x --property contentType=a', /content_type/),
      fails('queues create orders', /inequivalent arg 'x-max-length'/),
      fails('queues delte orders', /unknown command 'delte'; 'queues' has list, .*delete/),
      fails('queues delete orders', /holds 1 message; --force/),
    ]);
    await Promise.all([ok('queues delete orders --force'), ok('exchanges delete shop')]);
    assert.equal(await broker.api('GET', 'bindings'), []);
  }));

test('a piped password loses its byte-order mark, and one that is not UTF-8 is rejected', () =>
  withBroker(async (broker) => {
    const { ok, fails } = createCommandRunner(broker);
    await ok('users create ann --tags management', '\uFEFFsécret\r\n');
    await Promise.all([
      fails('users set-password ann', /not UTF-8/, Buffer.from('sécret\n', 'latin1')),
      fails('users set-password ann', /not UTF-8/, Buffer.from('secret\n', 'utf16le')),
    ]);
    await ok('queues -u ann -p sécret');
  }));

test('a user gets a vhost, a password and only the access that is named', () =>
  withBroker(async (broker) => {
    const { ok, fails } = createCommandRunner(broker);
    await Promise.all([ok('vhosts create shop'), ok('users create ann --tags management', 'sé:cret\r\n')]);
    await Promise.all([ok('permissions set ann --vhost shop --configure ^ann'), ok('vhosts limit shop max-queues 1')]);
    await ok('queues create ann.1 --vhost shop -u ann -p sé:cret');
    await Promise.all([
      fails('queues create ann.2 --vhost shop', /queue limit/),
      fails('peek ann.1 --vhost shop -u ann -p sé:cret', /read access/),
      fails('status -u ann -p wrong', /password is wrong/),
      fails('users create ann', /exists already/, 'other\n'),
    ]);
    await ok('users set-password ann', 'new\n');
    const login = { username: 'ann', password: 'new', vhost: 'shop' };
    await broker.connect(login);
    await ok('permissions delete ann --vhost shop');
    await expectRejection(broker.connect(login));
  }));

test('dead letters of a policy are redriven', () =>
  withBroker(async (broker) => {
    const { ok, fails } = createCommandRunner(broker);
    const channel = await broker.openConfirmChannel();
    for (const name of ['work', 'dead']) await channel.assertQueue(name);
    await ok('policies set dlx ^work$ dead-letter-exchange= dead-letter-routing-key=dead');
    channel.sendToQueue('work', Buffer.from('job'));
    await channel.consume('work', (message) => channel.reject(message!, false));
    await waitUntil(async () => (await channel.checkQueue('dead')).messageCount === 1);
    await ok('queues pause work');
    assert.is(await ok('redrive dead'), 'Moved 1 of 1 message.\n');
    assert.match(await ok('queues show work'), /State +paused.*Ready +1.*Policy +dlx/s);
    await broker.api('POST', 'exchanges/%2F/amq.default/publish', { routing_key: 'dead', payload: 'stray' });
    await fails('redrive dead', /not dead letters/);
  }));

test('definitions are exported to a file with mode 600 and imported again', () =>
  withBroker(async (broker) => {
    const { ok, fails } = createCommandRunner(broker);
    const file = join(createTempDirectory(), 'definitions.json');
    await broker.api('PUT', 'queues/%2F/kept');
    await ok(`definitions export ${file}`);
    assert.is(statSync(file).mode & 0o777, 0o600);
    await broker.api('DELETE', 'queues/%2F/kept');
    assert.match(await ok(`definitions import ${file}`), 'queues: 1');
    assert.is((await broker.api('GET', 'queues/%2F/kept')).name, 'kept');
    await fails('definitions import -', /not valid JSON/, '{');
  }));

test('names are not interpreted as path segments or terminal escape sequences', () =>
  withBroker(async (broker) => {
    const { ok, fails } = createCommandRunner(broker);
    const channel = await broker.openChannel();
    for (const name of ['.', 'contents', '\x1b[2J']) await channel.assertQueue(name);
    await Promise.all([ok('queues purge .'), fails('queues show ', /cannot be empty/)]);
    assert.match(await ok('queues'), /\\u001b\[2J.*\n\/ +\. .*\n\/ +contents /);
  }));

test('status fails under an alarm, and with no broker', async () => {
  await withBroker(async (broker) => {
    assert.match(await createCommandRunner(broker).ok('status'), /Broker +Leveret/);
    await createCommandRunner(broker).fails('cluster status', /single node/);
  });
  await withBroker((broker) => createCommandRunner(broker).fails('status', /disk alarm/), { diskFreeLimit: 2 ** 52 });
  await createCommandRunner({ httpUrl: `http://127.0.0.1:${await findFreePort()}` }).fails('status', /cannot reach/);
});

test.run();
