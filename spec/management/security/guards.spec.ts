import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../../support/broker.ts';
import { expectRejection } from '../../support/wait-until.ts';
import { addUser, sendRequest, logIn, openSocket, getStatusCode } from '../../support/http-client.ts';

test('the API requires a login, but never triggers a browser password prompt in the console', () =>
  withBroker(async (broker) => {
    for (const login of [null, 'guest:wrong', 'nobody:guest', 'guest']) {
      const { status, headers, body } = await sendRequest(broker, 'GET', 'overview', { login });
      assert.equal([status, body.error], [401, 'not_authenticated']);
      assert.match(headers['www-authenticate'], 'Basic');
    }
    const fromConsole = await sendRequest(broker, 'GET', 'whoami', {
      login: null,
      headers: { 'x-requested-with': 'leveret' },
    });
    assert.equal([fromConsole.status, fromConsole.headers['www-authenticate']], [401, undefined]);
    assert.match((await expectRejection(openSocket(broker, '/api/live', { login: null }))).message, '401');
  }));

test('a session ends at logout, with a new password and with its user', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', 'management');
    const body = { username: 'ann', password: 'ann' };
    const opened = await sendRequest(broker, 'POST', 'session', { login: null, body });
    assert.equal(opened.body, { name: 'ann', tags: ['management'] });
    assert.match(opened.headers['set-cookie'][0], /HttpOnly.*SameSite=Strict/);

    const terminators = [
      (session: object) => sendRequest(broker, 'DELETE', 'session', session),
      () => addUser(broker, 'ann', 'management'),
      () => broker.api('DELETE', 'users/ann'),
    ];
    for (const end of terminators) {
      const session = await logIn(broker, 'ann');
      assert.is(await getStatusCode(broker, 'GET', 'whoami', session), 200);
      await end(session);
      assert.is(await getStatusCode(broker, 'GET', 'whoami', session), 401);
    }
  }));

test('pages of other origins are rejected, for requests and for WebSockets', () =>
  withBroker(
    async (broker) => {
      const foreign: Record<string, string>[] = [
        { origin: 'https://other.example' },
        { origin: 'http://127.0.0.1:1' },
        { origin: 'null' },
        { 'sec-fetch-site': 'cross-site' },
        { 'sec-fetch-site': 'same-site' },
      ];
      for (const headers of foreign) {
        assert.is(await getStatusCode(broker, 'PUT', 'queues/%2F/forged', { headers }), 403);
        assert.is(await getStatusCode(broker, 'POST', 'session', { headers, body: broker.login }), 403);
        for (const path of ['/api/live', '/ws']) {
          assert.match((await expectRejection(openSocket(broker, path, { headers }))).message, '403');
        }
      }
      assert.equal(await broker.api('GET', 'queues'), []);
      for (const origin of [broker.httpUrl, 'https://app.example']) {
        assert.is(await getStatusCode(broker, 'GET', 'overview', { headers: { origin } }), 200);
        (await openSocket(broker, '/ws', { headers: { origin } })).close();
      }
    },
    { allowedOrigins: ['https://app.example/'] },
  ));

test('guest is rejected under a foreign Host and through a proxy, and others are not', () =>
  withBroker(async (broker) => {
    const ann = await addUser(broker, 'ann', 'management');
    const session = await logIn(broker);
    const relayed: Record<string, string>[] = [
      { host: 'rebound.example' },
      { host: '127.0.0.1.example' },
      { 'x-forwarded-for': '192.0.2.1' },
      { forwarded: 'for=192.0.2.1' },
    ];
    for (const headers of relayed) {
      assert.is(await getStatusCode(broker, 'GET', 'whoami', { headers }), 401);
      assert.is(
        await getStatusCode(broker, 'GET', 'whoami', { login: null, headers: { ...session.headers, ...headers } }),
        401,
      );
      assert.is(await getStatusCode(broker, 'GET', 'whoami', { ...ann, headers }), 200);
    }
    for (const host of ['localhost:15672', 'LOCALHOST', '[::1]:15672']) {
      assert.is(await getStatusCode(broker, 'GET', 'whoami', { headers: { host } }), 200);
    }
  }));

test('a flood of wrong passwords is throttled, without affecting open sessions or other users', () =>
  withBroker(async (broker) => {
    await addUser(broker, 'ann', 'management');
    const session = await logIn(broker, 'ann');
    const attempts = Array.from({ length: 40 }, (_, index) =>
      sendRequest(broker, 'GET', 'whoami', { login: `ann:${index}` }),
    );
    const throttled = (await Promise.all(attempts)).filter(({ status }) => status === 429);
    assert.ok(throttled.length >= 20, `${throttled.length} were throttled`);
    assert.ok(Number(throttled[0].headers['retry-after']) >= 1);
    assert.is(await getStatusCode(broker, 'GET', 'whoami', session), 200);
    const concurrentStatuses = await Promise.all(
      Array.from({ length: 40 }, () => getStatusCode(broker, 'GET', 'whoami')),
    );
    assert.equal([...new Set(concurrentStatuses)], [200]);
  }));

test('a body over the limit is rejected, with or without Content-Length', () =>
  withBroker(async (broker) => {
    const body = JSON.stringify({ arguments: { filler: 'x'.repeat(1_100_000) } });
    assert.is(await getStatusCode(broker, 'PUT', 'queues/%2F/q', { body }), 413);
    assert.is(
      await getStatusCode(broker, 'PUT', 'queues/%2F/q', { body, headers: { 'transfer-encoding': 'chunked' } }),
      413,
    );
    assert.equal(await broker.api('GET', 'queues'), []);
  }));

test('every response has a strict content security policy, and no path escapes the console directory', () =>
  withBroker(async (broker) => {
    for (const path of ['/', '/api/overview', '/api/nothing', '/..%2F..%2Fpackage.json', '/../../package.json']) {
      const { headers, body } = await sendRequest(broker, 'GET', path);
      assert.match(headers['content-security-policy'], /default-src 'none'.*frame-ancestors 'none'/);
      assert.not.match(headers['content-security-policy'], 'unsafe');
      assert.is(headers['x-content-type-options'], 'nosniff');
      assert.not.match(JSON.stringify(body), 'devDependencies');
    }
  }));

test.run();
