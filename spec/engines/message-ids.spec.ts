import { hash } from 'node:crypto';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createIntegerField, createStringField } from '../../conformance/raw/fields.ts';
import { openDataDirectory } from '../../lib/storage/data-directory.ts';
import { RECORD_HEADER_BYTES } from '../../lib/storage/record.ts';
import { strictOptions } from '../storage/support/stores.ts';
import { withBroker } from '../support/broker.ts';
import { waitUntil } from '../support/wait-until.ts';
import { getStatusCode } from '../support/http-client.ts';
import { getBodies, declareAndPublish, publishMessages, drainQueue, waitForReadyCount } from '../support/messages.ts';
import { createRawClient } from '../support/raw.ts';

const DEDUPLICATED = { arguments: { 'x-message-deduplication': true } };

/** Publishes one message for each id, which goes in `header` as a long string whatever its bytes. */
async function publishWithIds(broker, key: string, header: string, ids: Buffer[], moreHeaders = {}) {
  const client = await createRawClient(broker).open();
  await client.call('confirm.select');
  for (const [index, value] of ids.entries()) {
    const headers = { [header]: { letter: 'S', value }, ...moreHeaders };
    client.publish({ key }, `${index}`, { deliveryMode: 2, headers });
    await client.expect('basic.ack');
  }
  client.destroy();
}

test('deduplication ids are compared byte for byte, also after a restart', () =>
  withBroker(async (broker) => {
    const shortIds = [Buffer.of(0xe9), Buffer.of(0xea), Buffer.from('é'), Buffer.from('\uFFFD'), Buffer.of(0xff, 0xe9)];
    const ids = [...shortIds, ...shortIds.map((id) => Buffer.concat([Buffer.alloc(50, 'a'), id]))];
    await declareAndPublish(broker, 'once', [], DEDUPLICATED);
    await publishWithIds(broker, 'once', 'x-deduplication-header', ids);
    await broker.restart();
    await publishWithIds(broker, 'once', 'x-deduplication-header', ids);
    const channel = await broker.openConfirmChannel();
    for (const id of ids)
      await publishMessages(channel, 'once', ['byte array'], { headers: { 'x-deduplication-header': id } });
    assert.is((await channel.checkQueue('once')).messageCount, ids.length);
  }));

test('deduplication ids that an earlier version stored still match', () =>
  withBroker(async (broker) => {
    const longId = 'é'.repeat(50);
    const byteArrayId = Buffer.from('ü');
    const setup = await declareAndPublish(broker, 'once', [], DEDUPLICATED);
    await publishMessages(setup, 'once', ['first'], { headers: { 'x-deduplication-header': 'ascii' } });
    await broker.running.close();
    const store = await openDataDirectory(broker.dataDir, strictOptions);
    const log = [...store.queues.values()].find(({ logs }) => logs.has('seen'))!.getOrCreateLog('seen');
    for (const key of ['é', hash('sha256', longId, 'base64'), byteArrayId.toString('latin1')]) {
      const record = store.arena.allocate(Buffer.byteLength(key), 0, Date.now());
      record.slab.bytes.write(key, record.offset + RECORD_HEADER_BYTES);
      log.append(record, true);
      record.slab.release();
    }
    await store.close();
    await broker.restart();
    const channel = await broker.openConfirmChannel();
    for (const id of ['ascii', 'é', longId, byteArrayId, 'new é']) {
      await publishMessages(channel, 'once', [String(id)], { headers: { 'x-deduplication-header': id } });
    }
    assert.equal(getBodies(await drainQueue(channel, 'once', 2)), ['first', 'new é']);
  }));

test('prepare ids that are not UTF-8 are checked byte for byte, and are settled over HTTP in base64', () =>
  withBroker(async (broker) => {
    const ids = [Buffer.of(0xfb, 0xff), Buffer.of(0xfc, 0xff)];
    const channel = await declareAndPublish(broker, 'orders', []);
    await channel.assertQueue('checks');
    const checkHeaders = {
      'x-prepare-check': createStringField('checks'),
      'x-prepare-timeout': createIntegerField('I', 10),
    };
    await publishWithIds(broker, 'orders', 'x-prepare-id', ids, checkHeaders);
    const check = await waitUntil(() => channel.get('checks'));
    assert.equal(check.content, ids[0]);
    const { items } = await broker.api('GET', 'prepared/%2F');
    assert.is(items[0].prepare_id, '\\xfb\\xff');
    for (const [index, outcome] of ['rollback', 'commit'].entries()) {
      await broker.api(
        'POST',
        `prepared/%2F/${encodeURIComponent(items[index].prepare_id_base64)}/${outcome}?encoding=base64`,
      );
    }
    assert.equal(getBodies(await drainQueue(channel, 'orders', 1)), ['1']);
  }));

test('64-bit prepare ids that differ in their last bit stay apart', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'orders', []);
    const ids = [2n ** 60n, 2n ** 60n + 1n];
    for (const value of ids)
      await publishMessages(channel, 'orders', [`${value}`], { headers: { 'x-prepare-id': { '!': 'long', value } } });
    await broker.api('POST', `prepared/%2F/${ids[0]}/rollback`);
    await broker.api('POST', `prepared/%2F/${ids[1]}/commit`);
    assert.equal(getBodies(await drainQueue(channel, 'orders', 1)), [`${ids[1]}`]);
  }));

test('settling over HTTP succeeds only if the prepare id has that outcome', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'orders', []);
    const getStatus = (id: string, outcome: string) => getStatusCode(broker, 'POST', `prepared/%2F/${id}/${outcome}`);
    for (const id of ['kept', 'undone'])
      await publishMessages(channel, 'orders', [id], { headers: { 'x-prepare-id': id } });
    await publishMessages(channel, ['amq.prepared', 'rollback'], [''], { headers: { 'x-prepare-id': 'undone' } });
    assert.equal([await getStatus('undone', 'commit'), await getStatus('undone', 'rollback')], [409, 204]);
    assert.equal([await getStatus('kept', 'commit'), await getStatus('kept', 'commit')], [204, 204]);
    assert.equal([await getStatus('kept', 'rollback'), await getStatus('unknown', 'commit')], [409, 404]);
    await waitForReadyCount(channel, 'orders', 1);
  }));

test.run();
