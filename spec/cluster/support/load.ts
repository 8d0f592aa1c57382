import type { ChannelModel, ConsumeMessage } from 'amqplib';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import * as assert from 'uvu/assert';
import type { BrokerProcess } from '../../support/broker-process.ts';
import type { Cluster } from '../../support/cluster.ts';
import { waitUntil } from '../../support/wait-until.ts';

const MAX_IN_FLIGHT = 100;
const PADDING = ' '.repeat(200);

/** `live` is consumed continuously. `kept` is read only at the end, so its messages must survive every failure. */
export const QUEUES = ['live', 'kept'];

/** Checks one consumer's deliveries for order and duplicates. An id is a publisher connection's series and a number. */
class DeliveryChecker {
  readonly seen = new Set<string>();
  readonly faults: string[] = [];
  private readonly latest = new Map<string, number>();

  /** `mayBeLate` allows a redelivery that was lost with an earlier connection. */
  record({ content, fields }: ConsumeMessage, mayBeLate: boolean) {
    const id = content.toString().trim();
    const [series, number] = id.split('-');
    if (this.seen.has(id) && !fields.redelivered) this.faults.push(`${id} was duplicated without the redelivered flag`);
    if (this.seen.has(id)) return;
    this.seen.add(id);
    if (Number(number) > (this.latest.get(series) ?? -1)) this.latest.set(series, Number(number));
    else if (!(mayBeLate && fields.redelivered)) this.faults.push(`${id} was delivered out of order`);
  }
}

/** A continuous publisher and consumer, which reconnect to another node if theirs fails. */
export class Load {
  readonly confirmed: string[] = [];
  nacked = 0;
  /** How many times a client had to connect again. */
  reconnections = 0;
  private readonly cluster: Cluster;
  private readonly preferredNode: BrokerProcess;
  private readonly live = new DeliveryChecker();
  private unconfirmedCount = 0;
  private series = 0;
  private isPublishing = true;
  private isStopped = false;

  private constructor(cluster: Cluster, clientNode: BrokerProcess) {
    this.cluster = cluster;
    this.preferredNode = clientNode;
  }

  /** Both queues are led by `leader`, and the clients first connect to `clientNode`. */
  static async start(cluster: Cluster, leader: string, clientNode: string) {
    const load = new Load(cluster, cluster.node(clientNode));
    const connection = await load.preferredNode.connect();
    const channel = await connection.createChannel();
    await channel.assertExchange('load', 'fanout');
    for (const queue of QUEUES) await channel.assertQueue(queue).then(() => channel.bindQueue(queue, 'load', ''));
    await connection.close();
    await cluster.waitUntilHealthy();
    for (const queue of QUEUES)
      await load.preferredNode.api('POST', `cluster/queues/%2F/${queue}/promote`, { node: leader });
    void load.keepConnected((newConnection) => load.publish(newConnection));
    void load.keepConnected((newConnection) => load.consume(newConnection));
    await load.waitForProgress();
    return load;
  }

  /** Waits until more messages have been confirmed and delivered than were in flight. */
  async waitForProgress() {
    const goal = this.confirmed.length + 5 * MAX_IN_FLIGHT;
    await waitUntil(() => this.confirmed.length > goal && this.live.seen.has(this.confirmed[goal]), 40_000);
  }

  /**
   * Asserts that every publish was acked or nacked, that the cluster is healthy, and that no confirmed message is lost.
   */
  async verify() {
    await this.waitForProgress();
    this.isPublishing = false;
    await waitUntil(() => this.unconfirmedCount === 0);
    await this.cluster.waitUntilHealthy();
    const kept = new DeliveryChecker();
    const channel = await this.cluster.running[0].openChannel();
    const { messageCount } = await channel.checkQueue('kept');
    await channel.consume('kept', (message) => kept.record(message!, false), { noAck: true });
    await waitUntil(() => kept.seen.size >= messageCount || kept.faults.length > 0);
    await waitUntil(async () => (await channel.checkQueue('live')).messageCount === 0);
    const findLostMessages = ({ seen }: DeliveryChecker) => this.confirmed.filter((id) => !seen.has(id)).slice(0, 10);
    assert.equal(findLostMessages(kept), []);
    await waitUntil(() => (assert.equal(findLostMessages(this.live), []), true));
    assert.equal([...kept.faults, ...this.live.faults].slice(0, 10), []);
  }

  stop() {
    this.isStopped = true;
    this.isPublishing = false;
  }

  private async keepConnected(use: (connection: ChannelModel) => Promise<unknown>) {
    while (!this.isStopped) {
      const node = this.preferredNode.isRunning ? this.preferredNode : this.cluster.running.at(0);
      const connection = await node?.connect().catch(() => undefined);
      if (connection) {
        const closed = once(connection, 'close').catch(() => {});
        await use(connection).catch(() => connection.close().catch(() => {}));
        await closed;
        if (!this.isStopped) this.reconnections++;
      }
      await sleep(20);
    }
  }

  private async publish(connection: ChannelModel) {
    const channel = await connection.createConfirmChannel();
    const series = this.series++;
    let [published, isOpen] = [0, true];
    channel.prependListener('close', () => (isOpen = false));
    const publishNext = () => {
      if (!this.isPublishing || !isOpen) return;
      const id = `${series}-${published++}`;
      channel.publish('load', '', Buffer.from(id + PADDING), { persistent: true }, (error) => {
        this.unconfirmedCount--;
        if (!error) this.confirmed.push(id);
        else if (isOpen) this.nacked++;
        setTimeout(publishNext, 20);
      });
      this.unconfirmedCount++;
    };
    for (let count = 0; count < MAX_IN_FLIGHT; count++) publishNext();
  }

  private async consume(connection: ChannelModel) {
    const channel = await connection.createChannel();
    const mayBeLate = this.live.seen.size > 0;
    await channel.prefetch(MAX_IN_FLIGHT);
    await channel.consume('live', (message) => {
      if (!message) return void this.live.faults.push('the consumer was cancelled');
      this.live.record(message, mayBeLate);
      channel.ack(message);
    });
  }
}

export async function runWithLoad(
  cluster: Cluster,
  nodes: { leader: string; clients: string },
  injectFault: (load: Load) => Promise<unknown>,
) {
  const load = await Load.start(cluster, nodes.leader, nodes.clients);
  try {
    await injectFault(load);
    await load.verify();
  } finally {
    load.stop();
  }
}
