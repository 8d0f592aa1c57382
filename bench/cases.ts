import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { sendRequest, logIn, openFeed } from '../spec/support/http-client.ts';
import { BrokerProcess } from '../spec/support/broker-process.ts';
import { runLeveret } from '../spec/support/command.ts';
import { createTempDirectory } from '../spec/support/temp-files.ts';
import {
  getDiskBytes,
  getPeakMegabytes,
  getResidentMegabytes,
  measureSeconds,
  measureWithProbe,
} from './measurements.ts';
import {
  declareQueues,
  createDefinitionsFile,
  fillQueues,
  openConnections,
  setPolicy,
  waitUntil,
} from './workloads.ts';

export type Measurements = {
  seconds?: number;
  megabytes?: number;
  restingMegabytes?: number;
  restartSeconds?: number;
  restartMegabytes?: number;
  waitMs?: number;
  /** How long after their time delayed messages arrive, at p99. */
  lateMs?: number;
  /** Publishers' rate during the job, as a share of their rate before it. */
  ratePercent?: number;
};
/** `size` counts the `unit`s at full scale. */
export type Case = { size?: number; unit?: string; measure: (size: number) => Promise<Measurements> };

const FLOOD_PUBLISHER_COUNT = 100;
const IDLE_MS = 2000;
/** V8 releases an idle process's unused memory after about half of this time. */
const MEMORY_RELEASE_MS = 20_000;

export function withNewBroker(
  measure: (broker: BrokerProcess, size: number) => Promise<Measurements>,
): Case['measure'] {
  return async (size) => {
    const broker = await BrokerProcess.start();
    return measure(broker, size).finally(() => broker.dispose());
  };
}

async function measureLoad(broker: BrokerProcess, load: () => Promise<unknown>): Promise<Measurements> {
  const seconds = await measureSeconds(load);
  await sleep(IDLE_MS);
  return { seconds, megabytes: getPeakMegabytes(broker) };
}

async function measureIdleMemory(broker: BrokerProcess): Promise<Measurements> {
  await sleep(MEMORY_RELEASE_MS);
  return { megabytes: getPeakMegabytes(broker), restingMegabytes: getResidentMegabytes(broker) };
}

/** The restart counts only if it has kept the messages. */
async function measureCrashRecovery(broker: BrokerProcess, messages: number): Promise<Measurements> {
  await broker.kill();
  const restartSeconds = await measureSeconds(() => broker.restart());
  await sleep(IDLE_MS);
  const restartMegabytes = getPeakMegabytes(broker);
  assert.equal(await getMessageCount(broker), messages);
  return { restartSeconds, restartMegabytes };
}

const getMessageCount = async (broker: BrokerProcess): Promise<number> =>
  (await broker.api('GET', 'overview')).queue_totals.messages;

/** The first request loads the API's code, which is no part of the job that follows. */
const warmUpApi = (broker: BrokerProcess): Promise<unknown> => broker.api('GET', 'whoami');

const importQueues = async (broker: BrokerProcess, body: Buffer): Promise<void> =>
  assert.equal((await sendRequest(broker, 'POST', 'definitions', { body })).status, 204);

/** A broker keeps up to about this much in journal files, and in files that are not yet worth rewriting. */
const SLACK_BYTES = 200 << 20;

const waitUntilDiskReclaimed = (broker: BrokerProcess, keptBytes: number): Promise<unknown> =>
  waitUntil(() => getDiskBytes(broker) < keptBytes + SLACK_BYTES);

const createQueuesCase = (size: number): Case => ({
  size,
  unit: 'queues',
  measure: withNewBroker(async (broker, queues) => ({
    ...(await measureLoad(broker, () => declareQueues(broker, queues))),
    ...(await measureCrashRecovery(broker, queues)),
  })),
});

const createExpiryCase = (size: number, settings: object): Case => ({
  size,
  unit: 'messages',
  measure: withNewBroker(async (broker, messages) => {
    const [queue] = await fillQueues(broker, messages);
    const channel = await broker.openChannel();
    await channel.assertQueue('dead');
    await warmUpApi(broker);
    return measureWithProbe(broker, async () => {
      await setPolicy(broker, queue, { 'message-ttl': 1, ...settings });
      await waitUntil(async () => (await channel.checkQueue(queue)).messageCount === 0);
    });
  }),
});

export const SINGLE_NODE_CASES: Record<string, Case> = {
  empty: {
    measure: withNewBroker(async (broker) => {
      return { ...(await measureIdleMemory(broker)), ...(await measureCrashRecovery(broker, 0)) };
    }),
  },
  http: {
    measure: withNewBroker(async (broker) => {
      const session = await logIn(broker);
      for (const path of ['/', '/metrics', 'overview', 'queues']) await sendRequest(broker, 'GET', path, session);
      const feed = await openFeed(broker, session);
      feed.subscribe('queues', '/api/queues');
      await broker.api('PUT', 'queues/%2F/first', {});
      await feed.waitUntil('queues', ({ body }) => body.length === 1);
      feed.socket.close();
      return measureIdleMemory(broker);
    }),
  },
  connections: {
    size: 10_000,
    unit: 'connections',
    measure: withNewBroker((broker, connections) => measureLoad(broker, () => openConnections(broker, connections))),
  },
  queues: createQueuesCase(10_000),
  'many-queues': createQueuesCase(100_000),
  backlog: {
    size: 50_000_000,
    unit: 'messages',
    measure: withNewBroker(async (broker, messages) => ({
      ...(await measureLoad(broker, () => fillQueues(broker, messages))),
      ...(await measureCrashRecovery(broker, messages)),
    })),
  },
  flood: {
    size: 10_000_000,
    unit: 'messages',
    measure: withNewBroker(async (broker, messages) => {
      const flood = () =>
        Promise.all(
          Array.from({ length: FLOOD_PUBLISHER_COUNT }, () => fillQueues(broker, messages / FLOOD_PUBLISHER_COUNT)),
        );
      return { ...(await measureWithProbe(broker, flood)), megabytes: getPeakMegabytes(broker) };
    }),
  },
  purge: {
    size: 10_000_000,
    unit: 'messages',
    measure: withNewBroker(async (broker, messages) => {
      const [queue] = await fillQueues(broker, messages);
      const channel = await broker.openChannel();
      return measureWithProbe(broker, async () => {
        await channel.purgeQueue(queue);
        await waitUntilDiskReclaimed(broker, 0);
      });
    }),
  },
  expiry: createExpiryCase(10_000_000, {}),
  'dead-letters': createExpiryCase(2_000_000, { 'dead-letter-exchange': '', 'dead-letter-routing-key': 'dead' }),
  compaction: {
    size: 20_000_000,
    unit: 'messages',
    measure: withNewBroker(async (broker, messages) => {
      // The queues share files, so the messages of the one that stays must be rewritten.
      const [, ...purged] = await fillQueues(broker, messages, { queues: 4 });
      const channel = await broker.openChannel();
      const keptBytes = getDiskBytes(broker) / 4;
      return measureWithProbe(broker, async () => {
        for (const queue of purged) await channel.purgeQueue(queue);
        await waitUntilDiskReclaimed(broker, keptBytes);
      });
    }),
  },
  backup: {
    size: 4_000_000,
    unit: 'messages',
    measure: withNewBroker(async (broker, messages) => {
      await fillQueues(broker, messages);
      await warmUpApi(broker);
      const copy = createTempDirectory();
      return measureWithProbe(broker, async () => {
        const { code, stderr } = await runLeveret(['backup', copy, '--url', broker.httpUrl]);
        assert.equal(code, 0, stderr);
      }).finally(() => rmSync(copy, { recursive: true }));
    }),
  },
  import: {
    size: 100_000,
    unit: 'queues',
    measure: withNewBroker(async (broker, queues) => {
      const file = createDefinitionsFile(queues);
      await warmUpApi(broker);
      return measureWithProbe(broker, () => importQueues(broker, file));
    }),
  },
  listing: {
    size: 100_000,
    unit: 'queues',
    measure: withNewBroker(async (broker, queues) => {
      await importQueues(broker, createDefinitionsFile(queues));
      return measureWithProbe(broker, async () => {
        for (const path of ['queues?page=1&sort=messages', 'queues', 'bindings', 'definitions'])
          await broker.api('GET', path);
      });
    }),
  },
  'http-publish': {
    size: 9_000_000,
    unit: 'bytes',
    measure: withNewBroker(async (broker, bytes) => {
      await broker.api('PUT', 'queues/%2F/large');
      const message = { routing_key: 'large', payload: 'x'.repeat(bytes) };
      return measureWithProbe(broker, () => broker.api('POST', 'exchanges/%2F/amq.default/publish', message));
    }),
  },
};
