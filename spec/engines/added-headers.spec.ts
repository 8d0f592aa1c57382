import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { getHeaderValue, publishMessages, subscribe } from '../support/messages.ts';

const CASES: [header: string, args: object, value: number][] = [
  ['x-stream-offset', { 'x-queue-type': 'stream' }, 0],
  ['x-partition', { 'x-partitions': 1 }, 0],
  ['x-delivery-count', { 'x-queue-type': 'quorum' }, 1],
];

for (const [header, args, value] of CASES) {
  test(`the broker's ${header} replaces one that a publisher forwarded`, () =>
    withBroker(async (broker) => {
      const channel = await broker.openConfirmChannel();
      await channel.assertQueue('q', { arguments: args });
      await publishMessages(channel, 'q', ['body'], { headers: { [header]: 99, mine: 1 } });
      if (header === 'x-delivery-count') channel.nack(await channel.get('q'));

      // amqplib reads the last of two fields with one name, so look at the bytes.
      let received = '';
      channel.connection.stream.on('data', (bytes: Buffer) => (received += bytes.toString('latin1')));
      const consumerArguments = header === 'x-stream-offset' ? { [header]: 'first' } : {};
      const [message] = await (await subscribe(channel, 'q', { arguments: consumerArguments }))(1);
      assert.equal([getHeaderValue(message, header), getHeaderValue(message, 'mine')], [value, 1]);
      assert.is(received.split(header).length - 1, 1);
    }));
}

test.run();
