// Workloads in which each client repeats one operation, and waits for the broker's response each time.
import { setTimeout as sleep } from 'node:timers/promises';
import type { FieldTable } from '../../message/field-table.ts';
import { bindQueue, close, consume, declareQueue, deleteQueue, OPEN_CHANNEL } from './methods.ts';
import { ClientConnection, type ClientConnectionClass } from './client-connection.ts';
import { RequestReplyClient } from './request-reply-client.ts';
import { withSession, type LoadSession } from './session.ts';
import { createUniqueName } from './topology.ts';
import type { RunDurations } from './workload.ts';

type Iteration = () => Promise<unknown>;
/** `queues` has a name for each client. Those that get declared are removed at the end. */
export type IterationWorkload = (session: LoadSession, queues: string[]) => Promise<Iteration[]>;

const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';

async function openConnection<Kind extends ClientConnection>(
  session: LoadSession,
  ConnectionClass: ClientConnectionClass<Kind>,
  client: number,
): Promise<Kind> {
  const connection = session.connect(ConnectionClass, client);
  await connection.open();
  return connection;
}

function createPerConnectionWorkload(
  iteration: (connection: ClientConnection, queue: string) => Promise<void>,
): IterationWorkload {
  return (session, queues) =>
    Promise.all(
      queues.map(async (queue, client) => {
        const connection = await openConnection(session, ClientConnection, client);
        return () => iteration(connection, queue);
      }),
    );
}

export const createQueueChurn = (exclusive: boolean, settings?: FieldTable): IterationWorkload =>
  createPerConnectionWorkload(async (connection, queue) => {
    await connection.call(declareQueue(queue, settings, exclusive));
    await connection.call(bindQueue(queue, 'amq.direct', queue));
    await connection.call(deleteQueue(queue));
  });

export const CHURN = {
  connections: async (session, queues) =>
    queues.map((_, client) => async () => session.close(await openConnection(session, ClientConnection, client))),
  channels: createPerConnectionWorkload(async (connection) => {
    await connection.call(close('channel.close'));
    await connection.call(OPEN_CHANNEL);
  }),
  durableQueues: createQueueChurn(false),
  exclusiveQueues: createQueueChurn(true),
} satisfies Record<string, IterationWorkload>;

/** The clients call one server. */
export const directReplies: IterationWorkload = async (session, queues) => {
  const [requests] = queues;
  const server = await openConnection(session, RequestReplyClient, 0);
  server.onMessage = ({ replyTo, correlationId }) => server.send(replyTo!, { correlationId });
  await server.call(declareQueue(requests));
  await server.call(consume(requests, true));
  return Promise.all(
    queues.map(async (correlationId, client) => {
      const caller = await openConnection(session, RequestReplyClient, client);
      await caller.call(consume(DIRECT_REPLY_TO, true));
      return () =>
        new Promise((resolve) => {
          caller.onMessage = resolve;
          caller.send(requests, { replyTo: DIRECT_REPLY_TO, correlationId });
        });
    }),
  );
};

/** Returns the iterations per second, summed over all clients. */
export function runIterations(
  urls: URL[],
  prepare: IterationWorkload,
  { clients, warmup, duration }: RunDurations & { clients: number },
  interruptSignal: AbortSignal,
): Promise<number> {
  const queues = Array.from({ length: clients }, createUniqueName);
  const remove = (connection: ClientConnection) =>
    Promise.all(queues.map((queue) => connection.call(deleteQueue(queue))));
  return withSession(urls, { remove }, interruptSignal, async (session) => {
    const { signal } = session;
    let done = 0;
    let isFinished = false;
    const repeat = async (iteration: Iteration) => {
      for (; !isFinished; done++) await iteration();
    };
    const measure = async () => {
      await sleep(warmup, undefined, { signal });
      const [startMs, doneBefore] = [performance.now(), done];
      await sleep(duration, undefined, { signal });
      isFinished = true;
      return ((done - doneBefore) * 1000) / (performance.now() - startMs);
    };
    const iterations = await prepare(session, queues);
    const [rate] = await Promise.all([measure(), ...iterations.map(repeat)]);
    return rate;
  });
}
