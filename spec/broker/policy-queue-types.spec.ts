import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { EmbeddedBroker } from '../support/broker.ts';
import { declareAndPublish } from '../support/messages.ts';

const QUEUE_TYPES = ['classic', 'quorum', 'stream'];

let broker: EmbeddedBroker;

const putPolicy = (path: string, definition: object, fields = {}) =>
  broker.api('PUT', path, { pattern: '^typed-', definition, ...fields });
const getQueue = (type: string) => broker.api('GET', `queues/%2F/typed-${type}`);

async function getPolicyNames(field: 'policy' | 'operator_policy') {
  return (await Promise.all(QUEUE_TYPES.map(getQueue))).map((queue) => queue[field]);
}

test.before(async () => {
  broker = await EmbeddedBroker.start();
  for (const type of QUEUE_TYPES)
    await broker.api('PUT', `queues/%2F/typed-${type}`, { durable: true, arguments: { 'x-queue-type': type } });
});

test.after(() => broker.dispose());

test('a policy applies only to the queue types that support all of its keys', async () => {
  const cases: [definition: object, expectedTypes: string[], applyTo?: string][] = [
    [{ 'max-length-bytes': 1e6 }, QUEUE_TYPES],
    [{ 'ha-min-in-sync': 1 }, QUEUE_TYPES],
    [{ 'queue-mode': 'lazy', expires: 1e6 }, ['classic']],
    [{ 'ha-mode': 'exactly', 'ha-params': 2 }, ['classic']],
    [{ 'max-length': 10, 'max-length-bytes': 1e6 }, ['classic', 'quorum']],
    [{ 'delayed-retry-min': 10, 'max-length-bytes': 1e6 }, ['classic', 'quorum']],
    [{ 'max-age': '1D', 'max-length-bytes': 1e6 }, ['stream']],
    [{ 'dead-letter-strategy': 'at-least-once', 'message-ttl': 1e6 }, ['quorum']],
    [{ 'delivery-limit': 5 }, ['quorum']],
    [{ 'delivery-limit': 5, 'dead-letter-exchange': '' }, ['classic', 'quorum']],
    [{ 'delivery-limit': 5 }, ['classic'], 'classic_queues'],
    [{ 'target-group-size': 5, 'ha-min-in-sync': 3 }, ['quorum', 'stream']],
    [{ 'target-group-size': 5, 'max-length-bytes': 1e6 }, ['quorum']],
    [{ 'target-group-size': 5, 'max-length-bytes': 1e6 }, ['stream'], 'streams'],
  ];
  for (const [definition, expectedTypes, applyTo = 'all'] of cases) {
    await putPolicy('policies/%2F/case', definition, { 'apply-to': applyTo });
    const names = await getPolicyNames('policy');
    assert.equal(
      QUEUE_TYPES.filter((_, index) => names[index]),
      expectedTypes,
      JSON.stringify([definition, applyTo]),
    );
  }
  await broker.api('DELETE', 'policies/%2F/case');
});

test('the next matching policy or operator policy applies in place of a skipped one', async () => {
  for (const [path, field] of [
    ['policies', 'policy'],
    ['operator-policies', 'operator_policy'],
  ] as const) {
    await putPolicy(`${path}/%2F/high`, { 'max-length': 1000 }, { priority: 2 });
    await putPolicy(`${path}/%2F/low`, { 'max-length-bytes': 1e6 }, { priority: 1 });
    assert.equal(await getPolicyNames(field), ['high', 'high', 'low']);
  }
});

test('a skipped policy discards no message, also after a restart', async () => {
  const cases = {
    quorum: { 'queue-mode': 'lazy', 'message-ttl': 0 },
    stream: { 'max-length': 1, 'max-length-bytes': 1 },
  };
  for (const [type, definition] of Object.entries(cases)) {
    await putPolicy(`policies/%2F/${type}`, definition, { pattern: `^kept-${type}` });
    await declareAndPublish(broker, `kept-${type}`, ['one', 'two', 'three'], { arguments: { 'x-queue-type': type } });
  }
  await broker.restart();
  const channel = await broker.openChannel();
  for (const type of Object.keys(cases)) assert.is((await channel.checkQueue(`kept-${type}`)).messageCount, 3, type);
});

test.run();
