import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { waitUntil } from '../support/wait-until.ts';
import { createTempDirectory } from '../support/temp-files.ts';

const [spy, record] = ['spy.cjs', 'flags'].map((name) => join(createTempDirectory(), name));
writeFileSync(
  spy,
  `const v8 = require('node:v8');
  const set = v8.setFlagsFromString;
  v8.setFlagsFromString = (flags) => (set(flags), require('node:fs').appendFileSync('${record}', flags + '\\n'));`,
);
const isGrowthEnabled = () => readFileSync(record, 'utf8').includes('growth-factor=2');

test('the young generation may grow once the broker is under load', () =>
  withBrokerProcess(
    async (broker) => {
      const queues = Array.from({ length: 2000 }, (_, index) => ({ vhost: '/', name: `q${index}` }));
      await broker.api('POST', 'definitions', { queues });
      let isFinished = false;
      const readers = Array.from({ length: 8 }, async () => {
        while (!isFinished) await broker.api('GET', 'queues?page=1&page_size=1&sort=messages');
      });
      await waitUntil(isGrowthEnabled).finally(() => (isFinished = true));
      await Promise.all(readers);
    },
    { env: { NODE_OPTIONS: `--require ${spy}` } },
  ));

test('V8 knows every flag, and none starts a compiler that --jitless has turned off', () =>
  withBrokerProcess(
    async (broker) => {
      const channel = await broker.openConfirmChannel();
      await channel.assertQueue('orders');
      for (let sent = 0; sent < 20_000; sent++) channel.sendToQueue('orders', Buffer.alloc(16));
      await channel.waitForConfirms();
      const { code, stderr } = await broker.kill('SIGTERM');
      assert.equal({ code, stderr }, { code: 0, stderr: '' });
    },
    { env: { NODE_OPTIONS: '--jitless' } },
  ));

test.run();
