import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createLogger } from '../../lib/support/logger.ts';

function captureLog(write: (log) => void) {
  const lines: string[] = [];
  write(createLogger('info', { write: (line) => lines.push(line) }));
  return lines.join('');
}

test('secrets are hidden at any depth, in errors and in URLs', () => {
  const output = captureLog((log) => {
    log.info({ user: { name: 'ada', password_hash: 'hunter2' }, clusterSecret: 'hunter2' }, 'a');
    log.child({ headers: { authorization: 'hunter2' } }).info('b');
    log.error({ err: new Error('cannot reach amqp://ada:hunter2@host/v') }, 'c');
    log.warn('calling https://ada:hun@ter2@host');
  });
  assert.not.match(output, 'ter2');
  assert.match(output, 'amqp://ada:[hidden]@host/v');
  assert.match(output, '"name":"ada"');
});

test("a user's text cannot forge a line", () => {
  const queue = 'a\n{"level":"fatal"}@';
  const lines = captureLog((log) => log.info({ queue }, queue)).split('\n');
  assert.is(lines.length, 2);
  assert.is(JSON.parse(lines[0]).queue, queue);
});

test.run();
