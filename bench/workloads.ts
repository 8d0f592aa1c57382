import { setTimeout as sleep } from 'node:timers/promises';
import { RunStats } from '../lib/cli/loadgen/run-stats.ts';
import { LoadPublisher } from '../lib/cli/loadgen/publisher.ts';
import { withConnection } from '../lib/cli/loadgen/session.ts';
import { LoadTopology } from '../lib/cli/loadgen/topology.ts';
import { completeWorkload, type Workload } from '../lib/cli/loadgen/workload.ts';
import type { Clients } from '../spec/support/clients.ts';

export const BODY_BYTES = 200;
const CLIENTS = 20;
const POLL_MS = 50;

export async function waitUntil(condition: () => boolean | Promise<boolean>): Promise<void> {
  while (!(await condition())) await sleep(POLL_MS);
}

/** Shares the numbers below `count` among clients that work at the same time. */
async function runInParallel(count: number, work: (indexes: number[]) => Promise<void>): Promise<void> {
  const numbers = Array.from({ length: count }, (_, number) => number);
  const indexesByClient = Array.from({ length: CLIENTS }, (_, client) =>
    numbers.filter((number) => number % CLIENTS === client),
  );
  await Promise.all(indexesByClient.map(work));
}

export function openConnections(broker: Clients, count: number): Promise<void> {
  return runInParallel(count, async (indexes) => {
    for (const _ of indexes) await broker.openChannel();
  });
}

/** Each is durable and bound, and gets one persistent message. */
export function declareQueues(broker: Clients, count: number): Promise<void> {
  return runInParallel(count, async (indexes) => {
    const channel = await broker.openConfirmChannel();
    for (const number of indexes) {
      await channel.assertQueue(`q${number}`);
      await channel.bindQueue(`q${number}`, 'amq.direct', `k${number}`);
      channel.publish('amq.direct', `k${number}`, Buffer.alloc(BODY_BYTES), { persistent: true });
    }
    await channel.waitForConfirms();
  });
}

/** Declares new queues, and has a publisher ready to spread `total` persistent messages over them. */
export async function preparePublishing(broker: Clients, overrides: Partial<Workload>, total = Infinity) {
  const url = new URL(broker.url);
  const workload = completeWorkload({ persistent: true, ...overrides });
  const topology = new LoadTopology(workload);
  const stats = new RunStats(1, Infinity);
  await withConnection(url, (connection) => topology.declare(connection));
  const publisher = new LoadPublisher(url, (error) => {
    throw error;
  });
  await publisher.prepare({ workload, stats, publishFrames: topology.encodePublishFrames(), firstKey: 0, total });
  return { publisher, ledger: stats, queues: topology.queues };
}

/** Resolves to the names of the new queues once all messages are confirmed. */
export async function fillQueues(broker: Clients, messages: number, kind: Partial<Workload> = {}): Promise<string[]> {
  const overrides = { size: BODY_BYTES, confirm: 10_000, ...kind };
  const { publisher, ledger: stats, queues } = await preparePublishing(broker, overrides, messages);
  publisher.start();
  await waitUntil(() => stats.confirmed === messages);
  await publisher.close();
  return queues;
}

export const setPolicy = (broker: Clients, queue: string, definition: object): Promise<unknown> =>
  broker.api('PUT', 'policies/%2F/bench', { pattern: `^${queue}$`, definition });

/** A definitions file of bound queues. */
export function createDefinitionsFile(count: number): Buffer {
  const names = Array.from({ length: count }, (_, number) => `q${number}`);
  const queues = names.map((name) => ({ vhost: '/', name, durable: true }));
  const commonFields = { vhost: '/', source: 'amq.topic', destination_type: 'queue' };
  const bindings = names.map((name) => ({ ...commonFields, destination: name, routing_key: name }));
  return Buffer.from(JSON.stringify({ queues, bindings }));
}
