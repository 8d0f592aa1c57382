import { createIntegerField, createStringField } from '../../../../lib/message/field-values.ts';
import { decodeLossless } from '../../../../lib/message/lossless-text.ts';
import { randomTable } from '../../../support/fuzz.ts';
import type { Random } from '../../../support/random.ts';

const EXCHANGE_TYPES = ['direct', 'fanout', 'topic', 'headers', 'x-consistent-hash'];
const TEXT_PROPERTIES = ['contentType', 'contentEncoding', 'correlationId', 'replyTo', 'messageId', 'type', 'appId'];
const TRUE = { type: 't', value: true };

export const createList = (length: number, createItem) => Array.from({ length }, (_, index) => createItem(index));

/** Generates the names, arguments and messages of one round, such that its queues and exchanges route to each other. */
export class Generators {
  readonly queues: string[];
  readonly exchanges: string[];
  private readonly random: Random;
  /** A few values that recur, so that ids repeat and headers match bindings. */
  private readonly recurringValues: string[];

  constructor(random: Random, round: number) {
    const createName = (index: number) => `${round}.${index}${random.pick(['', '\0', '\uFFFD', '😀'.repeat(62)])}`;
    this.random = random;
    this.queues = createList(10, createName);
    this.exchanges = createList(6, createName);
    this.recurringValues = createList(6, () => this.createBytes());
  }

  /** Up to 255 arbitrary bytes, as lossless text. */
  createBytes() {
    const random = this.random;
    const length = random.pick([1, 2, 16, 86, 100, 255]);
    return decodeLossless(random.chance(0.3) ? Buffer.alloc(length, random.integer(0x80, 0xff)) : random.bytes(length));
  }

  /** Sometimes with arbitrary bytes, which the broker must reject. */
  pickName(names: string[]) {
    return this.random.chance(0.02) ? this.createBytes() : this.random.pick(names);
  }

  createKey() {
    const random = this.random;
    return random.pick([this.createBytes(), random.pick(this.recurringValues), random.pick(this.queues), '1']);
  }

  createExchange(exchange: string) {
    const random = this.random;
    const type = random.pick(EXCHANGE_TYPES);
    const args = this.pickEntries({
      'alternate-exchange': createStringField(this.pickName(this.exchanges)),
      'hash-header': createStringField(random.pick(this.recurringValues)),
    });
    if (random.chance(0.6)) return { exchange, type, durable: true, arguments: args };
    const delayedArguments = { ...args, 'x-delayed-type': createStringField(type) };
    return { exchange, type: 'x-delayed-message', durable: true, arguments: delayedArguments };
  }

  createQueue(queue: string) {
    const random = this.random;
    const type = random.pick(['classic', 'classic', 'quorum', 'stream']);
    const common = {
      'x-message-deduplication': TRUE,
      'x-partitions': createIntegerField(2),
      'x-max-length-bytes': createIntegerField(random.pick([0, 1000, 1 << 20])),
    };
    const discarding = {
      'x-message-ttl': createIntegerField(random.pick([0, 5, 50])),
      'x-max-length': createIntegerField(random.pick([0, 3])),
      'x-overflow': createStringField(random.pick(['reject-publish', 'reject-publish-dlx'])),
      'x-dead-letter-routing-key': createStringField(this.createKey()),
      'x-dead-letter-strategy': createStringField('at-least-once'),
      'x-delivery-limit': createIntegerField(1),
      'x-delayed-retry-min': createIntegerField(5),
      ...(type === 'classic' && { 'x-max-priority': createIntegerField(3) }),
    };
    const deadLettering = { 'x-dead-letter-exchange': createStringField(this.pickName(['', ...this.exchanges])) };
    const args = type === 'stream' ? {} : { ...deadLettering, ...this.pickEntries(discarding) };
    return {
      queue,
      durable: true,
      arguments: { 'x-queue-type': createStringField(type), ...this.pickEntries(common), ...args },
    };
  }

  createBinding() {
    const random = this.random;
    const routingKey = this.pickName(['1', '1', '#', '*.#', random.pick(this.queues)]);
    return { routingKey, arguments: this.pickEntries({ [random.pick(this.recurringValues)]: this.createField() }) };
  }

  createConsumer() {
    const args = { 'x-group': this.createField(), 'x-stream-filter': this.createField() };
    return {
      queue: this.pickName(this.queues),
      arguments: {
        'x-stream-offset': createStringField('first'),
        ...(this.random.chance(0.3) && this.pickEntries(args)),
      },
    };
  }

  /** Properties and headers to which the broker gives no meaning. */
  createOpaqueProperties() {
    const headers = Object.fromEntries(createList(3, () => [this.createBytes(), this.createField()]));
    const texts = Object.fromEntries(TEXT_PROPERTIES.map((name) => [name, this.createBytes()]));
    return { ...this.pickEntries(texts), headers, deliveryMode: 2 };
  }

  createProperties() {
    const random = this.random;
    const createKeys = () => ({ type: 'A', value: createList(2, () => createStringField(this.createKey())) });
    const death = {
      queue: createStringField(this.createKey()),
      exchange: this.createField(),
      'routing-keys': createKeys(),
    };
    const properties = this.createOpaqueProperties();
    const headers = this.pickEntries({
      [random.pick(this.recurringValues)]: this.createField(),
      CC: createKeys(),
      BCC: createKeys(),
      'x-death': { type: 'A', value: [{ type: 'F', value: death }] },
      'x-delay': createIntegerField(random.pick([1, 30, 600])),
      'x-deduplication-header': this.createField(),
      'x-partition-key': this.createField(),
      'x-stream-filter-value': this.createField(),
      // A dead letter's added headers then exceed frame-max.
      ...(random.chance(0.02) && { padding: createStringField('p'.repeat(125_000)) }),
      ...(random.chance(0.02) && randomTable(random)),
      ...(random.chance(0.3) && this.createPrepareHeaders()),
    });
    const optional = this.pickEntries({ expiration: '10', priority: random.integer(0, 255), deliveryMode: 1 });
    return { ...properties, ...optional, headers: { ...properties.headers, ...headers } };
  }

  createPrepareHeaders() {
    return {
      'x-prepare-id': this.createField(),
      'x-prepare-check': createStringField(this.random.pick(this.queues)),
      'x-prepare-timeout': createIntegerField(200),
    };
  }

  private createField() {
    const random = this.random;
    if (random.chance(0.3)) return { type: 'x', value: random.bytes(random.pick([1, 50, 255])).toString('latin1') };
    return createStringField(random.chance(0.5) ? random.pick(this.recurringValues) : this.createBytes());
  }

  private pickEntries(object: object) {
    return Object.fromEntries(Object.entries(object).filter(() => this.random.chance(0.35)));
  }
}
