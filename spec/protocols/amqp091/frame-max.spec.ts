import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../../support/broker.ts';

const FRAME_MAX = 8192;

test('a delivery omits as many of the added headers as it takes to fit frame-max', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel({ frameMax: FRAME_MAX });
    await channel.assertQueue('dead');
    for (const [queue, target] of [
      ['first', 'second'],
      ['second', 'dead'],
    ]) {
      await channel.assertQueue(queue, { messageTtl: 0, deadLetterExchange: '', deadLetterRoutingKey: target });
    }
    const spareByteCounts = [1000, 400, 220, 45];
    for (const spareBytes of spareByteCounts) {
      const headers = { trace: 'x'.repeat(FRAME_MAX - spareBytes) };
      channel.sendToQueue('first', Buffer.from(`${spareBytes}`), { headers, type: 'job' });
    }

    const summaries: unknown[] = [];
    const { promise: finished, resolve, reject } = Promise.withResolvers<void>();
    channel.connection.once('error', reject);
    await channel.consume('dead', (message) => {
      const { headers, type } = message!.properties;
      const deathQueues = headers!['x-death']?.map(({ queue }) => queue);
      summaries.push([FRAME_MAX - headers!.trace.length, type, 'x-last-death-exchange' in headers!, deathQueues]);
      if (summaries.length === spareByteCounts.length) resolve();
    });
    await finished;
    assert.equal(summaries, [
      [1000, 'job', true, ['second', 'first']],
      [400, 'job', false, ['second', 'first']],
      [220, 'job', false, ['second']],
      [45, 'job', false, undefined],
    ]);

    await channel.close();
    const stored = await (await broker.openChannel({ frameMax: 2 * FRAME_MAX })).get('dead');
    assert.is(stored && stored.properties.headers!['x-death']!.length, 2);
  }));

test("a stream's offset header does not push a frame past frame-max", () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel({ frameMax: FRAME_MAX });
    await channel.assertQueue('log', { arguments: { 'x-queue-type': 'stream' } });
    channel.sendToQueue('log', Buffer.from('entry'), { headers: { trace: 'x'.repeat(FRAME_MAX - 40) } });
    await channel.prefetch(1);
    const { promise, resolve, reject } = Promise.withResolvers<object>();
    channel.connection.once('error', reject);
    await channel.consume('log', (message) => resolve(message!.properties.headers!), {
      arguments: { 'x-stream-offset': 'first' },
    });
    assert.equal(Object.keys(await promise), ['trace']);
  }));

test.run();
