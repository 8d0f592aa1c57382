import { randomBytes } from 'node:crypto';
import { Slab } from '../../memory/slab.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { createIntegerField, createStringField } from '../../message/field-values.ts';
import { encodeMethod } from '../../protocols/amqp091/methods.ts';
import { bindQueue, declareExchange, declareQueue, deleteExchange, deleteQueue, publish } from './methods.ts';
import { createRouteHeader } from './content.ts';
import { CHANNEL, type ClientConnection } from './client-connection.ts';
import type { Workload } from './workload.ts';

const HOUR_MS = 3_600_000;

/** A name that nobody else uses. */
export const createUniqueName = (): string => `perf-${randomBytes(4).toString('hex')}`;

/** The exchange, queues and bindings of one run. */
export class LoadTopology {
  readonly queues: string[];
  /** Where rejected messages go, if the consumers reject any. */
  readonly deadLetterQueues: string[];
  readonly declareUrl: URL | undefined;
  private readonly exchange = createUniqueName();
  private readonly workload: Workload;

  constructor(workload: Workload, declareUrl?: URL) {
    this.declareUrl = declareUrl;
    this.workload = workload;
    this.queues = Array.from({ length: workload.queues }, (_, index) => `${this.exchange}-${index}`);
    this.deadLetterQueues = workload.consume === 'reject' ? [`${this.exchange}-dead`] : [];
  }

  async declare(connection: ClientConnection): Promise<void> {
    const { exchange, queues, workload } = this;
    const bind = (queue: string, key: string, index: number) =>
      bindQueue(queue, exchange, key, workload.exchange === 'headers' ? createRouteHeader(index) : {});
    const methods = [
      declareExchange(exchange, workload.exchange),
      ...this.deadLetterQueues.map((queue) =>
        declareQueue(queue, { 'x-queue-type': createStringField(workload.queueType) }),
      ),
      ...queues.map((queue) => declareQueue(queue, this.getQueueArguments())),
      ...queues.map((queue, index) => bind(queue, this.getRoutingKey(index, '*'), index)),
      ...Array.from({ length: workload.idleBindings }, (_, index) =>
        bind(queues[index % queues.length], `*.idle${index}.#`, queues.length + index),
      ),
    ];
    await Promise.all(methods.map((method) => connection.call(method)));
  }

  async remove(connection: ClientConnection): Promise<void> {
    const methods = [deleteExchange(this.exchange), ...[...this.queues, ...this.deadLetterQueues].map(deleteQueue)];
    await Promise.all(methods.map((method) => connection.call(method)));
  }

  /** A basic.publish frame for each routing key. Used round-robin, they load the queues evenly. */
  encodePublishFrames(): Slab[] {
    const { keys, queues } = this.workload;
    return Array.from({ length: Math.max(keys, queues) }, (_, index) => {
      const routingKey = this.getRoutingKey(index % queues, `item${index}`);
      return Slab.wrap(encodeMethod(CHANNEL, publish(this.exchange, routingKey)));
    });
  }

  private getQueueArguments(): FieldTable {
    const { queueType, priorities, deadLetter } = this.workload;
    const [deadQueue] = this.deadLetterQueues;
    return {
      'x-queue-type': createStringField(queueType),
      ...(priorities > 0 && { 'x-max-priority': createIntegerField(priorities) }),
      ...(deadLetter && {
        'x-message-ttl': createIntegerField(HOUR_MS),
        'x-dead-letter-exchange': createStringField(`${this.exchange}-dead`),
      }),
      ...(deadQueue && {
        'x-dead-letter-exchange': createStringField(''),
        'x-dead-letter-routing-key': createStringField(deadQueue),
      }),
    };
  }

  private getRoutingKey(queueIndex: number, lastWord: string): string {
    const isTopic = this.workload.exchange === 'topic';
    return isTopic ? `load.q${queueIndex}.${lastWord}` : `q${queueIndex}`;
  }
}
