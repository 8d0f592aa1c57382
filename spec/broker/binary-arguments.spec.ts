import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openDataDirectory } from '../../lib/storage/data-directory.ts';
import { withBroker } from '../support/broker.ts';
import { getBodies, publishMessages, drainQueue } from '../support/messages.ts';

const id = Buffer.of(0xff);

test('a binding that release 0.1.0 stored under a lossy key can be removed for good', () =>
  withBroker(async (broker) => {
    await (await broker.openChannel()).assertQueue('q');
    await broker.running.close();
    const store = await openDataDirectory(broker.dataDir, {
      onFailure: assert.unreachable,
      onCorruption: assert.unreachable,
    });
    const binding = { vhost: '/', source: 'amq.headers', destinationType: 'queue', destination: 'q', routingKey: '' };
    const lossyKey = `definition/binding/${JSON.stringify([...Object.values(binding), '{"id":"\uFFFD"}'])}`;
    await store.writeMetadata([
      [lossyKey, { kind: 'binding', ...binding, arguments: { id: { type: 'x', value: '\xff' } } }],
    ]);
    await store.close();
    const countBindings = async () => (await broker.api('GET', 'bindings/%2F/e/amq.headers/q/q')).length;

    await broker.restart();
    await broker.restart();
    assert.is(await countBindings(), 1);
    await (await broker.openChannel()).unbindQueue('q', 'amq.headers', '', { id });
    await broker.restart();
    assert.is(await countBindings(), 0);
  }));

test('a binary argument is shown as text, and survives an export and import', () =>
  withBroker(async (broker) => {
    const channel = await broker.openConfirmChannel();
    await channel.assertQueue('q');
    await channel.bindQueue('q', 'amq.headers', '', { id });
    const [shown] = await broker.api('GET', 'bindings/%2F/e/amq.headers/q/q');
    assert.equal(shown.arguments, { id: '\\xff' });

    const definitions = await broker.api('GET', 'definitions');
    await channel.deleteQueue('q');
    await broker.api('POST', 'definitions', definitions);
    await publishMessages(channel, ['amq.headers', ''], ['other'], { headers: { id: Buffer.of(0xfe) } });
    await publishMessages(channel, ['amq.headers', ''], ['same'], { headers: { id } });
    assert.equal(getBodies(await drainQueue(channel, 'q', 1)), ['same']);
  }));

test.run();
