import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBrokerProcess } from '../support/broker-process.ts';
import { runJob } from '../engines/support/jobs.ts';
import { withBroker } from '../support/broker.ts';
import type { Clients } from '../support/clients.ts';
import { waitUntil } from '../support/wait-until.ts';
import { addUser, sendRequest, getStatusCode } from '../support/http-client.ts';
import { declareAndPublish } from '../support/messages.ts';

const createNumberStrings = (count: number) => Array.from({ length: count }, (_, index) => String(index));

/** Leaves the bodies in `dead`, as dead letters of `work`. */
async function createDeadLetters(broker: Clients, bodies: string[]) {
  await broker.api('PUT', 'queues/%2F/dead');
  await declareAndPublish(broker, 'work', bodies, { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
  const channel = await broker.openChannel();
  const { consumerTag } = await channel.consume('work', (message) => channel.reject(message!, false));
  await waitUntil(async () => (await broker.api('GET', 'queues/%2F/dead')).messages === bodies.length);
  await channel.cancel(consumerTag);
}

async function browseAll(broker: Clients, queue: string) {
  const items = [];
  for (let after = ''; after !== null;) {
    const page = await broker.api('GET', `queues/%2F/${queue}/messages?count=500&after=${encodeURIComponent(after)}`);
    items.push(...page.items);
    after = page.next;
  }
  return items;
}

const getPayloads = async (broker: Clients, queue: string) =>
  (await browseAll(broker, queue)).map(({ payload }) => payload);

test('browsing pages through a queue and does not modify it', () =>
  withBroker(async (broker) => {
    const channel = await declareAndPublish(broker, 'q', createNumberStrings(1200));
    assert.equal(await getPayloads(broker, 'q'), createNumberStrings(1200));
    const first = await channel.get('q');
    assert.equal(first && [String(first.content), first.fields.redelivered, first.fields.messageCount], [
      '0',
      false,
      1199,
    ]);
  }));

test('one message is read by its id, in full or truncated at a character boundary', () =>
  withBroker(async (broker) => {
    const long = 'é'.repeat(400_000);
    const channel = await declareAndPublish(broker, 'q', ['first', long, Buffer.from([255, 0])]);
    const [first, text, binary] = await browseAll(broker, 'q');
    const read = (id: string, query = '') => broker.api('GET', `queues/%2F/q/messages/${id}${query}`);
    assert.is(text.payload.length, 25_000);
    assert.equal(await read(text.id), { ...text, payload: long, payload_bytes: 800_000 });
    assert.is((await read(text.id, '?truncate=5')).payload, 'éé');
    assert.equal(await read(binary.id), { ...binary, payload: '/wA=', payload_encoding: 'base64' });
    await channel.get('q', { noAck: true });
    assert.is(await getStatusCode(broker, 'GET', `queues/%2F/q/messages/${first.id}`), 404);
  }));

test('selected messages are deleted or moved, and the rest keep their order', () =>
  withBroker(async (broker) => {
    await declareAndPublish(broker, 'from', createNumberStrings(6));
    await broker.api('PUT', 'queues/%2F/to');
    const ids = (await browseAll(broker, 'from')).map(({ id }) => id);
    assert.is((await runJob(broker, 'from', 'delete', { ids: [ids[1]] })).done, 1);
    const job = await runJob(broker, 'from', 'move', { ids: [ids[1], ids[2], ids[4]], destination: 'to' });
    assert.equal([job.state, job.done, job.skipped], ['done', 2, 1]);
    assert.equal(
      [await getPayloads(broker, 'from'), await getPayloads(broker, 'to')],
      [
        ['0', '3', '5'],
        ['2', '4'],
      ],
    );
    for (const body of [{}, { all: true, ids }]) {
      assert.is(await getStatusCode(broker, 'POST', 'queues/%2F/from/messages/delete', { body }), 400);
    }
  }));

test('messages that a full destination rejects stay in the source queue', () =>
  withBroker(async (broker) => {
    await declareAndPublish(broker, 'from', createNumberStrings(5));
    await declareAndPublish(broker, 'to', [], { maxLength: 2, overflow: 'reject-publish' });
    const job = await runJob(broker, 'from', 'move', { all: true, destination: 'to' });
    assert.equal([job.done, job.skipped, await getPayloads(broker, 'from')], [2, 3, ['2', '3', '4']]);
    assert.match(job.reason, 'full');
  }));

test('a redrive republishes dead letters, but not others or to a queue that the user may not write to', () =>
  withBroker(async (broker) => {
    await createDeadLetters(broker, ['a', 'b']);
    await declareAndPublish(broker, 'dead', ['stray']);
    const ann = await addUser(broker, 'ann', 'management', '^dead$');
    const { body } = await sendRequest(broker, 'POST', 'queues/%2F/dead/messages/redrive', {
      ...ann,
      body: { all: true },
    });
    await waitUntil(async () => (await broker.api('GET', `jobs/${body.id}`)).skipped === 3);
    await runJob(broker, 'dead', 'redrive', { all: true });
    assert.equal([await getPayloads(broker, 'work'), await getPayloads(broker, 'dead')], [['a', 'b'], ['stray']]);
    assert.is((await browseAll(broker, 'work'))[0].routing_key, 'work');
  }));

for (const action of ['move', 'redrive']) {
  test(`a SIGKILL in the middle of a ${action} loses nothing`, () =>
    withBrokerProcess(async (broker) => {
      const bodies = createNumberStrings(10_000);
      await createDeadLetters(broker, bodies);
      // A confirm implies that all earlier writes are durable.
      await declareAndPublish(broker, 'barrier', ['x']);
      const selection = { all: true, destination: 'work' };
      const { id } = await broker.api('POST', `queues/%2F/dead/messages/${action}`, selection);
      const { done } = await waitUntil(async () => {
        const job = await broker.api('GET', `jobs/${id}`);
        return job.done > 0 && job;
      });
      await broker.crashAndRestart();
      assert.ok((await broker.api('GET', 'queues/%2F/work')).messages >= done);
      await runJob(broker, 'dead', action, selection);
      assert.equal(await getPayloads(broker, 'dead'), []);
      assert.is([...new Set(await getPayloads(broker, 'work'))].join(), bodies.join());
    }));
}

test.run();
