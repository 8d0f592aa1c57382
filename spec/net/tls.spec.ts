import amqp from 'amqplib';
import { randomBytes, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:tls';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { startBroker } from '../../lib/index.ts';
import { withBrokerProcess } from '../support/broker-process.ts';
import { withBroker } from '../support/broker.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { waitUntil, expectRejection } from '../support/wait-until.ts';
import { createRawClient } from '../support/raw.ts';
import { findFreePort, createTempFile } from '../support/temp-files.ts';

const authority = createCertificateAuthority();
const server = authority.issue('server');
const TLS = { amqpsPort: 0, tlsCert: server.certFile, tlsKey: server.keyFile };
const ALICE = { defaultUser: 'alice', defaultPassword: 'wonderland', tlsCa: authority.certFile };
const createExternalOptions = ({ cert, key }) => ({ cert, key, credentials: amqp.credentials.external() });

function connectTls(broker, socketOptions = {}, port = broker.running.amqpsPort) {
  return broker.connect({ protocol: 'amqps', port }, { ca: authority.cert, ...socketOptions });
}

async function getServerCommonName(port: number, options = {}) {
  const socket = connect({ host: '127.0.0.1', port, ca: authority.cert, ...options });
  await once(socket, 'secureConnect');
  const { CN } = socket.getPeerCertificate().subject;
  socket.destroy();
  return CN;
}

test('AMQPS carries bodies of any size unchanged', () =>
  withBroker(async (broker) => {
    const channel = await (await connectTls(broker)).createConfirmChannel();
    await channel.assertQueue('secret');
    const sent = [0, 1, 20_000, 3_000_000, 5, 700_000].map((size) => randomBytes(size));
    const received: Buffer[] = [];
    await channel.consume('secret', ({ content }) => received.push(content), { noAck: true });
    for (const body of sent) channel.sendToQueue('secret', body, { persistent: true });
    await waitUntil(() => received.length === sent.length);
    assert.ok(received.every((body, index) => body.equals(sent[index])));
  }, TLS));

test('plain AMQP and TLS 1.1 are rejected on the TLS port', () =>
  withBroker(async ({ running: { amqpsPort } }) => {
    const plain = createRawClient({ url: `amqp://127.0.0.1:${amqpsPort}` });
    assert.match((await expectRejection(plain.start())).message, 'got closed');
    const old = { minVersion: 'TLSv1', maxVersion: 'TLSv1.1', ciphers: 'DEFAULT@SECLEVEL=0' };
    assert.is(
      (await expectRejection(getServerCommonName(amqpsPort!, old))).code,
      'ERR_SSL_TLSV1_ALERT_PROTOCOL_VERSION',
    );
    assert.is(await getServerCommonName(amqpsPort!, { maxVersion: 'TLSv1.2' }), 'server');
  }, TLS));

test('EXTERNAL logs in the user that a certificate from the trusted CA names, and nobody else', () =>
  withBroker(
    async (broker) => {
      const channel = await (
        await connectTls(broker, createExternalOptions(authority.issue('alice')))
      ).createConfirmChannel();
      channel.sendToQueue('any', Buffer.from('signed'), { userId: 'alice' });
      await channel.waitForConfirms();

      const getRejectionMessage = async (identity) =>
        (await expectRejection(connectTls(broker, createExternalOptions(identity)))).message;
      assert.match(await getRejectionMessage(authority.issue('bob')), '403');
      assert.match(await getRejectionMessage(createCertificateAuthority().issue('alice')), 'EXTERNAL is not provided');
      assert.match(await getRejectionMessage({}), 'EXTERNAL is not provided');
      await connectTls(broker);

      const plain = createRawClient(broker);
      await plain.logIn({ login: { mechanism: 'EXTERNAL', response: 'alice' } });
      await plain.expectClose('connection', 503, "unknown authentication mechanism 'EXTERNAL'");
    },
    { ...TLS, ...ALICE, tlsClientCerts: 'optional' },
  ));

test('where certificates are required, a correct password is not enough', () =>
  withBroker(
    async (broker) => {
      const connectWithCertificate = ({ cert, key }) => connectTls(broker, { cert, key });
      await connectWithCertificate(authority.issue('laptop'));
      await expectRejection(connectWithCertificate(createCertificateAuthority().issue('laptop')));
      await expectRejection(connectTls(broker));
    },
    { ...TLS, ...ALICE, tlsClientCerts: 'required' },
  ));

test('SIGHUP loads new certificates, keeps the old ones if they are invalid, and keeps open connections', async () => {
  const [live, renewed] = [authority.issue('first'), authority.issue('second')];
  const [amqpsPort, httpsPort] = [await findFreePort(), await findFreePort()];
  const getCommonNames = () => Promise.all([amqpsPort, httpsPort].map((port) => getServerCommonName(port)));
  await withBrokerProcess(
    async (broker) => {
      const channel = await (await connectTls(broker, {}, amqpsPort)).createChannel();
      copyFileSync(renewed.certFile, live.certFile);
      broker.signal('SIGHUP');
      await waitUntil(() => /kept the old certificates: --tls-key/.test(broker.output));
      assert.equal(await getCommonNames(), ['first', 'first']);

      copyFileSync(renewed.keyFile, live.keyFile);
      broker.signal('SIGHUP');
      await waitUntil(() => broker.output.includes('reloaded the certificates'));
      assert.equal(await getCommonNames(), ['second', 'second']);
      await channel.assertQueue('still-open');
    },
    { amqpsPort, httpsPort, tlsCert: live.certFile, tlsKey: live.keyFile },
  );
});

test('a reload that replaces the CA rejects its clients', () => {
  const [old, next] = [createCertificateAuthority(), createCertificateAuthority()];
  const [oldClient, nextClient] = [
    createExternalOptions(old.issue('alice')),
    createExternalOptions(next.issue('alice')),
  ];
  return withBroker(
    async (broker) => {
      await connectTls(broker, oldClient);
      writeFileSync(old.certFile, next.cert);
      broker.running.reloadCertificates();
      await expectRejection(connectTls(broker, oldClient));
      await connectTls(broker, nextClient);
    },
    { ...TLS, ...ALICE, tlsCa: old.certFile, tlsClientCerts: 'required' },
  );
});

test('every CA of a bundle is trusted, whatever its line endings or byte order mark', () => {
  const others = [createCertificateAuthority(), createCertificateAuthority()];
  const [windows, withoutFinalNewline] = [
    `\ufeff${String(others[0].cert)}`.replaceAll('\n', '\r\n'),
    String(others[1].cert).trimEnd(),
  ];
  return withBroker(
    async (broker) => {
      for (const issuer of [authority, ...others])
        await connectTls(broker, createExternalOptions(issuer.issue('alice')));
    },
    {
      ...TLS,
      ...ALICE,
      tlsCa: createTempFile(windows + withoutFinalNewline + String(authority.cert)),
      tlsClientCerts: 'required',
    },
  );
});

test('a corrupt file, or one of the wrong kind, fails startup, and its option is named', async () => {
  const invalidCases = {
    '--tls-cert: .* must hold one or more whole certificates': { tlsCert: server.keyFile },
    '--tls-key: .* must hold an unencrypted private key': { tlsKey: server.certFile },
    '--tls-key: .* must be the key of the certificate': { tlsKey: authority.keyFile },
    '--tls-ca: .* must hold one or more whole': {
      tlsCa: createTempFile(String(authority.cert) + String(server.cert).replace(/\n.*/, '')),
    },
    '--tls-cert: .* save it as PEM': { tlsCert: createTempFile(new X509Certificate(server.cert).raw) },
  };
  for (const [expected, invalidOptions] of Object.entries(invalidCases)) {
    const { message } = await expectRejection(
      startBroker({ temporary: true, amqpPort: 0, httpPort: 0, ...TLS, ...invalidOptions }),
    );
    assert.match(message, new RegExp(expected));
  }
});

test.run();
