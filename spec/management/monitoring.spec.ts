import { writeFileSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { createCertificateAuthority } from '../support/certificates.ts';
import { addUser, sendRequest, getStatusCode } from '../support/http-client.ts';

test('metrics count messages in all and by queue, whatever its name', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    for (const name of ['a"\\', 'b']) await channel.assertQueue(name);
    for (const name of ['a"\\', 'b', 'b', 'none']) channel.sendToQueue(name, Buffer.from('12345'));
    await channel.waitForConfirms();
    await channel.get('b');
    const getLines = async (path: string) => (await sendRequest(broker, 'GET', path, { login: null })).body.split('\n');
    const [total, byQueue] = [await getLines('/metrics'), await getLines('/metrics/per-object')];
    for (const line of [
      'queues 2',
      'queue_messages_ready 2',
      'queue_messages_unacked 1',
      'global_messages_received_total{protocol="amqp091"} 4',
      'global_messages_unroutable_dropped_total{protocol="amqp091"} 1',
      'message_size_bytes_bucket{protocol="amqp091",le="3"} 0',
      'message_size_bytes_bucket{protocol="amqp091",le="7"} 4',
    ]) {
      assert.ok(total.includes(`rabbitmq_${line}`), line);
    }
    assert.equal(
      byQueue.filter((line: string) => line.startsWith('rabbitmq_queue_messages{')),
      ['rabbitmq_queue_messages{vhost="/",queue="a\\"\\\\"} 1', 'rabbitmq_queue_messages{vhost="/",queue="b"} 2'],
    );
  }));

test('from a remote client, metrics require the monitoring tag', () =>
  withBroker(async (broker) => {
    const logins = [
      { login: null },
      await addUser(broker, 'ann', 'management'),
      await addUser(broker, 'bob', 'monitoring'),
    ];
    const headers = { 'x-forwarded-for': '192.0.2.1' };
    for (const path of ['/metrics', '/metrics/per-object']) {
      assert.equal(
        await Promise.all(logins.map((login) => getStatusCode(broker, 'GET', path, { ...login, headers }))),
        [401, 401, 200],
      );
    }
  }));

test('health checks fail for a certificate that expires soon, and under an alarm', () => {
  const { certFile, keyFile } = createCertificateAuthority().issue('server');
  return withBroker(
    async (broker) => {
      const check = (name: string) => sendRequest(broker, 'GET', `health/checks/${name}`);
      assert.is((await check('certificate-expiration/1/days')).status, 200);
      assert.is((await check('certificate-expiration/1/weeks')).status, 503);
      const { status, body } = await check('alarms');
      assert.equal([status, body.alarms[0].resource], [503, 'disk']);
    },
    { httpsPort: 0, tlsCert: certFile, tlsKey: keyFile, diskFreeLimit: 2 ** 52 },
  );
});

test('a renewed certificate passes the health check only once it is in use', () => {
  const authority = createCertificateAuthority();
  const [expiring, renewed] = [authority.issue('server'), authority.issue('server', 90)];
  return withBroker(
    async (broker) => {
      const check = () => getStatusCode(broker, 'GET', 'health/checks/certificate-expiration/1/weeks');
      writeFileSync(expiring.certFile, `\ufeff${renewed.cert.toString()}`);
      writeFileSync(expiring.keyFile, renewed.key);
      assert.is(await check(), 503);
      broker.running.reloadCertificates();
      assert.is(await check(), 200);
    },
    { httpsPort: 0, tlsCert: expiring.certFile, tlsKey: expiring.keyFile },
  );
});

test.run();
