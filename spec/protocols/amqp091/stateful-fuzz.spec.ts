// Arbitrary bytes in every name, key and header, followed by timers, dead-lettering, jobs and restarts, in a broker
// with the slab guard on and with caps on memory, disk and descriptors. `FUZZ_ROUNDS` and `SEED` explore further.
import { once } from 'node:events';
import { connect } from 'node:net';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createIntegerField, createStringField, getStringValue } from '../../../lib/message/field-values.ts';
import { decodeLossless } from '../../../lib/message/lossless-text.ts';
import { decodeProperties } from '../../../lib/message/properties.ts';
import { withBrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { sendRequest } from '../../support/http-client.ts';
import { createSeededRandom } from '../../support/random.ts';
import { skipUnless } from '../../support/skip.ts';
import { canMountSmallDisk, withSmallDisk } from '../../support/small-disk.ts';
import { ClosedError, FuzzClient } from './fuzzing/client.ts';
import { createList, Generators } from './fuzzing/generators.ts';

const ROUND_COUNT = Number(process.env.FUZZ_ROUNDS ?? 6);
const MIB = 1 << 20;
const DESCRIPTOR_LIMIT = 512;
const random = createSeededRandom();

/** Runs the steps on one client, and on a new one whenever the broker has closed the channel or connection. */
async function runSteps(broker, steps, closeReasons: Set<string>) {
  let client;
  for (const step of steps) {
    client ??= await FuzzClient.open(broker.amqpPort);
    try {
      await step(client);
      await client.call('basic.qos', { prefetchCount: 20 });
    } catch (error) {
      if (!(error instanceof ClosedError)) throw error;
      assert.match(error.message, /^(40[3-6]|501|540) /);
      closeReasons.add(error.message.slice(0, 3));
      client.destroy();
      client = undefined;
    }
  }
  client?.destroy();
}

function createDeclarations(generators: Generators) {
  const { exchanges, queues } = generators;
  const bindQueue = (client) =>
    client.call('queue.bind', {
      ...generators.createBinding(),
      exchange: generators.pickName(exchanges),
      queue: generators.pickName(queues),
    });
  const bindExchange = (client) =>
    client.call('exchange.bind', {
      ...generators.createBinding(),
      source: generators.pickName(exchanges),
      destination: generators.pickName(exchanges),
    });
  return [
    ...exchanges.map((name) => (client) => client.call('exchange.declare', generators.createExchange(name))),
    ...queues.map((name) => (client) => client.call('queue.declare', generators.createQueue(name))),
    ...createList(12, () => bindQueue),
    ...createList(2, () => bindExchange),
  ];
}

function createTraffic(broker, generators: Generators) {
  const publish = (client) => {
    const exchange = generators.pickName(['', '', ...generators.exchanges]);
    const body = Buffer.alloc(random.chance(0.02) ? 2 * MIB : random.pick([0, 10, 5000]), 'body');
    client.publish(
      { exchange, routingKey: generators.createKey(), mandatory: true },
      generators.createProperties(),
      body,
    );
  };
  const settlePrepared = (client) => {
    const envelope = { exchange: 'amq.prepared', routingKey: random.pick(['commit', 'rollback']) };
    client.publish(envelope, { headers: generators.createPrepareHeaders() }, Buffer.alloc(0));
  };
  const settleDeliveries = (client) => {
    for (const { deliveryTag } of client.deliveries.splice(0)) {
      client.send(random.pick(['basic.ack', 'basic.reject', 'basic.nack']), {
        deliveryTag,
        requeue: random.chance(0.4),
      });
    }
  };
  const consume = (client) => client.call('basic.consume', generators.createConsumer());
  const useApi = async () => {
    const path = `queues/%2F/${encodeURIComponent(random.pick(generators.queues))}`;
    const [method, route, body] = random.pick([
      ['GET', `${path}/messages`],
      ['GET', path],
      ['GET', 'bindings'],
      ['GET', 'consumers'],
      ['GET', 'prepared/%2F'],
      ['POST', `${path}/messages/redrive`, { all: true }],
      ['POST', `${path}/messages/move`, { all: true, destination: random.pick(generators.queues) }],
    ]);
    const response = await sendRequest(broker, method, route, { body });
    assert.ok(response.status < 500, `${method} ${route}: ${response.status}`);
    assert.not.match(JSON.stringify(response.body), /(?<!\\)\\ud[c-f]/, `${route} has a lone surrogate`);
  };
  const actions = [
    ...createList(10, () => publish),
    settlePrepared,
    settleDeliveries,
    settleDeliveries,
    consume,
    useApi,
  ];
  return createList(300, () => random.pick(actions));
}

async function exhaustDescriptors(broker) {
  const sockets = createList(DESCRIPTOR_LIMIT, () =>
    connect(broker.amqpPort, '127.0.0.1')
      .on('error', () => {})
      .resume(),
  );
  await Promise.any(sockets.map((socket) => once(socket, 'close').catch(() => {})));
  for (const socket of sockets) socket.destroy();
  (await waitUntil(() => FuzzClient.open(broker.amqpPort))).destroy();
}

/** A message passes deduplication, expires, is dead-lettered, is delayed, and ends in `control.end`. */
async function declareControlPath(broker) {
  const channel = await broker.openChannel();
  await channel.assertExchange('control.start', 'fanout');
  await channel.assertExchange('control.end', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  const args = { 'x-message-deduplication': true, 'x-message-ttl': 20, 'x-dead-letter-exchange': 'control.end' };
  await channel.assertQueue('control.start', { arguments: args });
  await channel.assertQueue('control.end');
  for (const name of ['control.start', 'control.end']) await channel.bindQueue(name, name, '');
}

async function publishControlMessages(broker, generators: Generators, expectedById: Map<string, object>) {
  const client = await FuzzClient.open(broker.amqpPort);
  await client.call('confirm.select');
  for (let index = 0; index < 30; index++) {
    const id = decodeLossless(Buffer.of(0x80 | (expectedById.size >> 7), 0x80 | expectedById.size));
    const [routingKey, properties] = [generators.createBytes(), generators.createOpaqueProperties()];
    const headers = {
      ...properties.headers,
      'x-deduplication-header': createStringField(id),
      'x-delay': createIntegerField(50),
    };
    client.publish({ exchange: 'control.start', routingKey }, { ...properties, headers }, Buffer.from('body'));
    expectedById.set(id, { routingKey, properties });
  }
  await waitUntil(() => client.confirmedCount === client.publishCount);
  assert.is(client.nackCount, 0);
  client.destroy();
}

async function assertControlMessagesArrive(broker, expectedById: Map<string, object>) {
  const client = await FuzzClient.open(broker.amqpPort);
  const missingIds = new Set(expectedById.keys());
  await client.call('basic.consume', { queue: 'control.end', noAck: true });
  while (missingIds.size > 0) {
    const delivery = await waitUntil(() => client.deliveries.shift());
    const { headers, ...properties } = decodeProperties(delivery.properties);
    const id = getStringValue(headers['x-deduplication-header']);
    const expected = expectedById.get(id);
    const ownHeaders = Object.fromEntries(
      Object.keys(expected.properties.headers).map((name) => [name, headers[name]]),
    );
    assert.equal({ routingKey: delivery.routingKey, properties: { ...properties, headers: ownHeaders } }, expected);
    missingIds.delete(id);
  }
  client.destroy();
}

async function runRounds(broker) {
  const [expectedById, closeReasons] = [new Map(), new Set<string>()];
  let previous: Generators | undefined;
  await declareControlPath(broker);
  for (let round = 0; round < ROUND_COUNT; round++) {
    const generators = new Generators(random, round);
    const deletions = previous?.queues.map((queue) => (client) => client.call('queue.delete', { queue })) ?? [];
    await runSteps(
      broker,
      [...createDeclarations(generators), ...createTraffic(broker, generators), ...deletions],
      closeReasons,
    );
    if (round % 3 === 0) await exhaustDescriptors(broker);
    await publishControlMessages(broker, generators, expectedById);
    const signal = random.pick(['SIGKILL', 'SIGTERM'] as const);
    const { code } = await broker.kill(signal);
    assert.is(broker.output, '');
    assert.is(code, signal === 'SIGTERM' ? 0 : null);
    await broker.restart();
    previous = generators;
  }
  await assertControlMessagesArrive(broker, expectedById);
  assert.is(broker.output, '');
  assert.ok(closeReasons.has('501'), 'a name that is not UTF-8 was tried');
}

skipUnless(
  canMountSmallDisk,
  'needs user namespaces',
  test,
)('no bytes, timers or restarts stop a queue or the broker, or lose or change a confirmed message', () =>
  withSmallDisk(700, (dataDir) =>
    withBrokerProcess(runRounds, {
      dataDir: `${dataDir}/data`,
      logLevel: 'error',
      memoryLimit: 400 * MIB,
      wrapper: ['prlimit', `--nofile=${DESCRIPTOR_LIMIT}`],
      command: [process.execPath, '--max-old-space-size=192', `${import.meta.dirname}/fuzzing/guarded-leveret.ts`],
    }),
  ),
);

test.run();
