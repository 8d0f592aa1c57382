import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../../support/broker-process.ts';

const DESCRIPTORS = 200;

test('the first message is stored although connections have taken every file descriptor', () =>
  withBrokerProcess(
    async (broker) => {
      const channel = await broker.openConfirmChannel();
      await channel.assertQueue('kept');
      const sockets = Array.from({ length: DESCRIPTORS }, () => connect(broker.amqpPort, '127.0.0.1'));
      // A connection for which there is no descriptor is closed at once.
      await new Promise((resolve) => {
        for (const socket of sockets) socket.on('error', () => {}).on('close', resolve);
      });
      channel.sendToQueue('kept', Buffer.from('first'), { persistent: true });
      await channel.waitForConfirms();
      await broker.crashAndRestart();
      const message = await (await broker.openChannel()).get('kept');
      assert.is(message && message.content.toString(), 'first');
    },
    { wrapper: ['prlimit', `--nofile=${DESCRIPTORS}`] },
  ));

test.run();
