import type { Channel, ChannelModel, Options } from 'amqplib';
import { MAX_PART_MESSAGE_COUNT, type SimulatedCluster } from './cluster.ts';

const [TX_SELECT, TX_SELECT_OK, TX_COMMIT, TX_COMMIT_OK] = [5898250, 5898251, 5898260, 5898261];
const RECONNECT_DELAY_MS = 300;
export const TRANSACTION_QUEUES = ['transaction.a', 'transaction.b'];

/** A message's body is `SESSION SEQUENCE`. It must arrive in one of the `sinks`. */
type Flow = {
  exchange?: string;
  routingKey: string;
  options?: Options.Publish;
  sinks: string[];
  isUnique?: boolean;
  isOrdered?: boolean;
};

const FLOWS: Flow[] = [
  { routingKey: 'backlog', sinks: ['backlog'], isUnique: true, isOrdered: true },
  { routingKey: 'live', sinks: ['live'] },
  { routingKey: 'expiring', sinks: ['expired'], isUnique: true, isOrdered: true },
  {
    exchange: 'delay',
    routingKey: 'delayed',
    options: { headers: { 'x-delay': 500 } },
    sinks: ['delayed'],
    isUnique: true,
  },
  { routingKey: 'move.source', sinks: ['move.source', 'move.target'], isUnique: true },
];
/** A new leader of a deduplicating queue buffers publishes while it loads the ids. */
const QUEUE_ARGUMENTS = { 'transaction.b': { 'x-message-deduplication': true } };
const SINKS = [...FLOWS.flatMap(({ sinks }) => sinks), ...TRANSACTION_QUEUES];

export async function openTransaction(connection: ChannelModel) {
  const channel = (await connection.createChannel()).on('error', () => {}) as Channel & { rpc };
  await channel.rpc(TX_SELECT, {}, TX_SELECT_OK);
  return { channel, commit: (): Promise<unknown> => channel.rpc(TX_COMMIT, {}, TX_COMMIT_OK) };
}

/** Throws unless the sequence numbers of each session rise. */
function checkOrder(queue: string, bodies: Iterable<string>) {
  const lastSequences = new Map<string, number>();
  for (const body of bodies) {
    const [session, sequence] = body.split(' ');
    const lastSequence = lastSequences.get(session) ?? -1;
    if (Number(sequence) <= lastSequence) throw new Error(`${queue}: '${body}' follows sequence ${lastSequence}`);
    lastSequences.set(session, Number(sequence));
  }
}

/** Publishers, transactions and a consumer on every node, and the checks of what arrives. */
export class Workloads {
  /** By sink, the bodies in the order of their delivery. */
  readonly received = new Map<string, string[]>(SINKS.map((queue) => [queue, []]));
  readonly confirmed = new Map<Flow, Set<string>>(FLOWS.map((flow) => [flow, new Set()]));
  /** `bodies` has one list for each of `TRANSACTION_QUEUES`. */
  readonly transactions: { bodies: string[][]; isCommitted: boolean }[] = [];
  nackCount = 0;
  private readonly cluster: SimulatedCluster;
  private readonly clients: Promise<void>[] = [];
  private isRunning = true;
  private sessionCount = 0;

  constructor(cluster: SimulatedCluster) {
    this.cluster = cluster;
  }

  async start() {
    const cluster = this.cluster;
    await cluster.waitFor('the queues are declared', this.declareQueues());
    for (const node of cluster.names) {
      for (const session of [this.publishMessages, this.commitTransactions, this.consumeMessages]) {
        this.clients.push(this.repeatSession(node, session));
      }
    }
  }

  /** Call once the faults have ended. Throws at the first violation. */
  async verify() {
    const cluster = this.cluster;
    this.isRunning = false;
    await cluster.waitFor('every publish and commit has a response', Promise.all(this.clients));
    await cluster.waitFor('the final consumers have started', this.consumeSinks());
    const isComplete = () => this.findLoss() === undefined;
    await cluster.waitUntil('all confirmed messages arrive', isComplete, 30_000).catch((error: unknown) => {
      throw new Error(this.findLoss(), { cause: error });
    });
    // Covers duplicates, and transactions whose clients got no response.
    await cluster.runFor(3000);
    for (const flow of FLOWS) this.checkFlow(flow);
    this.checkTransactions();
  }

  private async declareQueues() {
    const channel = await (await this.cluster.connect('n0')).createChannel();
    for (const queue of SINKS) await channel.assertQueue(queue, { arguments: QUEUE_ARGUMENTS[queue] });
    await channel.assertQueue('expiring', { messageTtl: 200, deadLetterExchange: '', deadLetterRoutingKey: 'expired' });
    await channel.assertExchange('delay', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
    await channel.bindQueue('delayed', 'delay', 'delayed');
  }

  private async repeatSession(node: string, runSession: (connection: ChannelModel, session: string) => Promise<void>) {
    while (this.isRunning) {
      const connection = await this.cluster.connect(node).catch(() => undefined);
      if (connection) await runSession(connection, `${node}/${this.sessionCount++}`).catch(() => {});
      connection?.close().catch(() => {});
      await this.cluster.clientProcess.sleep(RECONNECT_DELAY_MS);
    }
  }

  private sleepRandomly(maxDelayMs: number) {
    const { clientProcess, clock } = this.cluster;
    return clientProcess.sleep(clock.random.fraction() * clock.random.pick([maxDelayMs / 20, maxDelayMs]));
  }

  private readonly publishMessages = async (connection: ChannelModel, session: string) => {
    const channel = (await connection.createConfirmChannel()).on('error', () => {});
    for (let sequence = 0; this.isRunning; sequence++) {
      const flow = this.cluster.clock.random.pick(FLOWS);
      const body = `${session} ${sequence}`;
      channel.publish(flow.exchange ?? '', flow.routingKey, Buffer.from(body), flow.options, (error) => {
        if (error) this.nackCount++;
        else this.confirmed.get(flow)!.add(body);
      });
      await this.sleepRandomly(300);
    }
    await channel.waitForConfirms();
  };

  private readonly commitTransactions = async (connection: ChannelModel, session: string) => {
    const { random } = this.cluster.clock;
    const { channel, commit } = await openTransaction(connection);
    for (let sequence = 0; this.isRunning;) {
      const createBodies = () =>
        Array.from({ length: random.pick([0, 1, 2, MAX_PART_MESSAGE_COUNT + 2]) }, () => `${session} ${sequence++}`);
      const transaction = { bodies: TRANSACTION_QUEUES.map(createBodies), isCommitted: false };
      this.transactions.push(transaction);
      for (const [index, queue] of TRANSACTION_QUEUES.entries()) {
        for (const body of transaction.bodies[index])
          channel.sendToQueue(queue, Buffer.from(body), { headers: { 'x-deduplication-header': body } });
      }
      await commit();
      transaction.isCommitted = true;
      await this.sleepRandomly(1500);
    }
  };

  private readonly consumeMessages = async (connection: ChannelModel) => {
    let isOpen = true;
    const channel = (await connection.createChannel()).on('error', () => {}).on('close', () => (isOpen = false));
    await channel.prefetch(5);
    await channel.consume('live', (message) => {
      if (!message) return;
      this.received.get('live')!.push(message.content.toString());
      void this.sleepRandomly(200)
        .then(() => channel.ack(message))
        .catch(() => {});
    });
    // oxlint-disable-next-line no-unmodified-loop-condition
    while (isOpen && this.isRunning) await this.cluster.clientProcess.sleep(RECONNECT_DELAY_MS);
  };

  private async consumeSinks() {
    const channel = await (await this.cluster.connect('n0')).createChannel();
    for (const [queue, bodies] of this.received) {
      await channel.consume(queue, (message) => bodies.push(message!.content.toString()), { noAck: true });
    }
  }

  private getReceived({ sinks }: Flow) {
    return sinks.flatMap((queue) => this.received.get(queue)!);
  }

  /** Describes the first confirmed message that has not arrived, or transaction that has arrived in part. */
  private findLoss() {
    for (const [flow, confirmed] of this.confirmed) {
      const [missing] = confirmed.difference(new Set(this.getReceived(flow)));
      if (missing) return `${flow.routingKey}: confirmed message '${missing}' is lost`;
    }
    const received = new Set(TRANSACTION_QUEUES.flatMap((queue) => this.received.get(queue)!));
    for (const { bodies, isCommitted } of this.transactions) {
      const missing = bodies.flat().filter((body) => !received.has(body));
      if (missing.length === 0 || (!isCommitted && missing.length === bodies.flat().length)) continue;
      return `a transaction with isCommitted ${isCommitted} lacks ${missing.join()} of ${bodies.join()}`;
    }
    return undefined;
  }

  private checkFlow(flow: Flow) {
    const bodies = this.getReceived(flow);
    const duplicate = flow.isUnique && bodies.find((body, index) => bodies.indexOf(body) < index);
    if (duplicate) throw new Error(`${flow.routingKey}: '${duplicate}' arrived twice`);
    if (flow.isOrdered)
      checkOrder(
        flow.routingKey,
        bodies.filter((body) => this.confirmed.get(flow)!.has(body)),
      );
  }

  /** A failure may repeat a transaction, so the order is that of the first deliveries. */
  private checkTransactions() {
    const loss = this.findLoss();
    if (loss) throw new Error(loss);
    for (const queue of TRANSACTION_QUEUES) checkOrder(queue, new Set(this.received.get(queue)));
  }
}
