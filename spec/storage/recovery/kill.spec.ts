import type { Message } from 'amqplib';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { type BrokerProcess, withBrokerProcess } from '../../support/broker-process.ts';
import { waitUntil } from '../../support/wait-until.ts';
import { createSeededRandom } from '../../support/random.ts';
import { drainNumbered, publishNumbered, parseMessageNumber, createRange, sendNumbered } from '../support/numbered.ts';

/** `KILLS=20 npm run spec -- storage/kill` searches longer. */
const KILLS = Number(process.env.KILLS ?? 4);
const random = createSeededRandom();

/** Tracks the confirms and deliveries of one queue, and checks their order. */
class DeliveryChecker {
  readonly queue: string;
  readonly confirmed = new Set<number>();
  readonly delivered = new Set<number>();
  sent = 0;
  private lastDelivered = -1;
  private fault: unknown;

  constructor(queue: string) {
    this.queue = queue;
  }

  /** Keeps `window` messages unconfirmed until the broker dies. */
  async publish(broker: BrokerProcess, bytes: number, window: number) {
    const channel = await broker.openConfirmChannel();
    const sendNext = () => {
      const number = this.sent++;
      sendNumbered(channel, this.queue, number, bytes, (error) => {
        if (error) return;
        this.confirmed.add(number);
        sendNext();
      });
    };
    for (let sent = 0; sent < window; sent++) sendNext();
  }

  async consume(broker: BrokerProcess, settleMethod: 'ack' | 'reject') {
    const channel = await broker.openChannel();
    this.lastDelivered = -1;
    await channel.prefetch(50);
    await channel.consume(this.queue, (message) => {
      try {
        this.recordDelivery(message!);
      } catch (error) {
        // amqplib would only close the connection, which here looks like the next crash.
        this.fault ??= error;
      }
      channel[settleMethod](message!, false);
    });
  }

  checkDeliveries() {
    if (this.fault) throw this.fault;
  }

  async checkRemainingMessages(broker: BrokerProcess) {
    this.lastDelivered = -1;
    await drainNumbered(broker, this.queue, (message) => this.recordDelivery(message));
    assert.equal(this.findMissing(this.delivered), [], `lost from ${this.queue}`);
  }

  findMissing(numbers: Set<number>) {
    return [...this.confirmed].filter((number) => !numbers.has(number));
  }

  private recordDelivery(message: Message) {
    const number = parseMessageNumber(message);
    assert.ok(number > this.lastDelivered, `${this.queue}: ${number} came after ${this.lastDelivered}`);
    assert.ok(message.fields.redelivered || !this.delivered.has(number), `${this.queue}: ${number} is not marked`);
    this.lastDelivered = number;
    this.delivered.add(number);
  }
}

/** Moves messages from `inbox` to both `left` and `right`, a few to a transaction, until the broker dies. */
async function moveInTransactions(broker: BrokerProcess, committed: Set<number>) {
  const channel = await broker.openChannel();
  // amqplib has no transactions, but sends any method by its class and method ids.
  const tx = (method: number) => channel.rpc((90 << 16) | method, {}, (90 << 16) | (method + 1));
  await tx(10);
  const move = async () => {
    for (;;) {
      const numbers: number[] = [];
      for (let message; numbers.length < 3 && (message = await channel.get('inbox')); channel.ack(message)) {
        numbers.push(parseMessageNumber(message));
        for (const queue of ['left', 'right']) sendNumbered(channel, queue, numbers.at(-1)!, 100);
      }
      await tx(20);
      for (const number of numbers) committed.add(number);
    }
  };
  move().catch((error) => assert.match(error.message, /channel (ended|closed)/i));
}

test('SIGKILL under load loses, reorders and alters nothing confirmed, and splits no transaction', async () => {
  await withBrokerProcess(async (broker) => {
    const [workChecker, backlog, rejected, expired] = ['work', 'backlog', 'rejected', 'expired'].map(
      (queue) => new DeliveryChecker(queue),
    );
    const committed = new Set<number>();
    const inboxCount = 1000 * KILLS;
    const channel = await broker.openChannel();
    for (const queue of ['work', 'backlog', 'left', 'right', 'rejected.dead', 'expired.dead']) {
      await channel.assertQueue(queue);
    }
    await channel.assertQueue('rejected', { deadLetterExchange: '', deadLetterRoutingKey: 'rejected.dead' });
    await channel.assertQueue('expired', {
      deadLetterExchange: '',
      deadLetterRoutingKey: 'expired.dead',
      messageTtl: 5,
    });
    await publishNumbered(broker, 'inbox', inboxCount, 100);

    for (let kill = 0; kill < KILLS; kill++) {
      await Promise.all([
        workChecker.consume(broker, 'ack'),
        rejected.consume(broker, 'reject'),
        kill % 2 === 1 && backlog.consume(broker, 'ack'),
        moveInTransactions(broker, committed),
        workChecker.publish(broker, 200, 40),
        rejected.publish(broker, 200, 10),
        expired.publish(broker, 200, 10),
      ]);
      // Up to two journal files, so that kills meet checkpoints too.
      const killThreshold = backlog.confirmed.size + random.integer(100, 1600);
      await backlog.publish(broker, 40_000, 30);
      await waitUntil(() => backlog.confirmed.size >= killThreshold && committed.size > 0);
      await broker.crashAndRestart();
      for (const checker of [workChecker, backlog, rejected]) checker.checkDeliveries();
    }

    await workChecker.checkRemainingMessages(broker);
    await backlog.checkRemainingMessages(broker);
    const reader = await broker.openChannel();
    await waitUntil(async () => (await reader.checkQueue('expired')).messageCount === 0);
    for (const checker of [rejected, expired]) {
      const actual = [
        ...(await drainNumbered(broker, `${checker.queue}.dead`)),
        ...(await drainNumbered(broker, checker.queue)),
      ];
      assert.ok(checker.confirmed.size > 0);
      assert.equal(checker.findMissing(new Set(actual)), [], `lost on the way from ${checker.queue}`);
      assert.ok(actual.every((number, index) => index === 0 || number > actual[index - 1]));
    }
    const moved = await drainNumbered(broker, 'left');
    assert.equal(await drainNumbered(broker, 'right'), moved);
    assert.equal([...moved, ...(await drainNumbered(broker, 'inbox'))], createRange(inboxCount));
    assert.ok(Math.max(...committed) < moved.length);
  });
});

test('after a clean shutdown only what was delivered is marked redelivered', async () => {
  await withBrokerProcess(async (broker) => {
    await publishNumbered(broker, 'jobs', 3, 10);
    await (await broker.openChannel()).get('jobs');
    assert.is((await broker.kill('SIGTERM')).code, 0);
    await broker.restart();
    const redeliveredFlags: boolean[] = [];
    await drainNumbered(broker, 'jobs', ({ fields }) => redeliveredFlags.push(fields.redelivered));
    assert.equal(redeliveredFlags, [true, false, false]);
  });
});

test.run();
