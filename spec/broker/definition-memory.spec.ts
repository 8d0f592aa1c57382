import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { waitForCloseError } from '../support/clients.ts';

test('above the memory limit clients may add only a bounded amount of definitions, and may remove any', () =>
  withBroker(
    async (broker) => {
      const options = { arguments: { padding: 'p'.repeat(10_000) } };
      const connection = await broker.connect();
      const closed = waitForCloseError(connection);
      const channel = await connection.createChannel();
      let queueCount = 0;
      while (queueCount < 200 && (await channel.assertQueue(`q${queueCount}`, options).catch(() => false)))
        queueCount++;
      assert.is(queueCount, 103);
      assert.match((await closed).message, /506.*above memory-limit/);

      const other = await broker.openChannel();
      await other.assertQueue('q0', options);
      await other.deleteQueue('q0');
      await other.assertQueue('replacement', options);
    },
    { memoryLimit: 1_000_000 },
  ));

test.run();
