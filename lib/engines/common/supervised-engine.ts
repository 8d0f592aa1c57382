import { AmqpError } from '../../message/amqp-error.ts';
import { formatForDisplay } from '../../message/lossless-text.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getErrorMessage } from '../../support/errors.ts';
import type { Message } from '../../message/message.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type {
  Consumer,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import { FailedEngine } from './failed-engine.ts';
import type { Queue } from '../../broker/queue.ts';

export type EngineFactory = (queue: Queue, store: QueueStore) => QueueEngine;

/** An exception in one of these leaves the engine's state valid, so only the request fails. */
const READ_ONLY_OPERATIONS = new Set<OperationName>(['browse', 'groups']);

/**
 * The fault boundary of one queue. After an exception in the engine it stops that engine, cancels the consumers and
 * serves the queue by a `FailedEngine`, until the operation `restart`.
 */
export class SupervisedEngine implements QueueEngine {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  private readonly createEngine: EngineFactory;
  private engine: QueueEngine;
  /** Tracked here because an engine that has thrown may not be able to list them. */
  private consumers: Set<Consumer> | undefined = undefined;
  private isStopped = false;

  constructor(queue: Queue, store: QueueStore, createEngine: EngineFactory) {
    this.queue = queue;
    this.store = store;
    this.createEngine = createEngine;
    store.faultHandler = this;
    this.engine = this.constructEngine();
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    try {
      this.engine.publish(message, tracker);
    } catch (error) {
      tracker.nack();
      this.fail(error);
    }
  }

  async consume(consumer: Consumer): Promise<void> {
    (this.consumers ??= new Set()).add(consumer);
    try {
      await this.engine.consume(consumer);
    } catch (error) {
      this.consumers?.delete(consumer);
      throw this.handleRequestError(error);
    }
  }

  async cancel(consumer: Consumer): Promise<void> {
    this.consumers?.delete(consumer);
    try {
      await this.engine.cancel(consumer);
    } catch (error) {
      if (error instanceof AmqpError) throw error;
      this.fail(error);
    }
  }

  wake(consumer: Consumer): void {
    try {
      this.engine.wake(consumer);
    } catch (error) {
      this.fail(error);
    }
  }

  isInactive(consumer: Consumer): boolean | Promise<boolean> {
    return this.engine.isInactive?.(consumer) ?? false;
  }

  async get(consumer: Consumer): Promise<boolean> {
    try {
      // An engine that fails during the request reports an empty queue.
      return (await this.engine.get(consumer)) || (this.engine instanceof FailedEngine && (await this.engine.get()));
    } catch (error) {
      throw this.handleRequestError(error);
    }
  }

  async runOperation<Name extends OperationName>(
    name: Name,
    input: OperationInput<Name>,
  ): Promise<OperationOutput<Name>> {
    if (name === 'restart') return this.restart();
    try {
      return await this.engine.runOperation(name, input);
    } catch (error) {
      throw READ_ONLY_OPERATIONS.has(name) ? error : this.handleRequestError(error);
    }
  }

  getStats(): QueueStats {
    try {
      return this.engine.getStats();
    } catch (error) {
      this.fail(error);
      return this.engine.getStats();
    }
  }

  reconfigure(): void {
    try {
      this.engine.reconfigure();
    } catch (error) {
      this.fail(error);
    }
  }

  stop(reason: 'deleted' | 'stopped'): void {
    this.isStopped = true;
    this.consumers = undefined;
    this.stopEngine(this.engine, reason);
  }

  fail(error: unknown): void {
    const { engine, consumers = [] } = this;
    if (engine instanceof FailedEngine) return this.logError(error, 'exception in a failed queue');
    this.engine = this.createFailedEngine(error);
    this.consumers = undefined;
    this.stopEngine(engine, 'stopped');
    for (const consumer of consumers) consumer.onCancel();
  }

  private restart(): null {
    const { engine, queue } = this;
    if (this.isStopped || !(engine instanceof FailedEngine)) return null;
    queue.vhost.broker.log.info({ vhost: queue.vhost.name, queue: queue.name }, 'restarting a failed queue');
    engine.stop();
    this.engine = this.constructEngine();
    this.reconfigure();
    if (this.engine instanceof FailedEngine) throw this.engine.createError();
    return null;
  }

  private constructEngine(): QueueEngine {
    try {
      return this.createEngine(this.queue, this.store);
    } catch (error) {
      return this.createFailedEngine(error);
    }
  }

  private createFailedEngine(error: unknown): FailedEngine {
    const { queue, store } = this;
    this.logError(error, 'queue failed: it is stopped, and its messages are kept');
    const engine = new FailedEngine(queue, store, formatForDisplay(getErrorMessage(error)), this.createEngine);
    if (this.isStopped) engine.stop();
    return engine;
  }

  private stopEngine(engine: QueueEngine, reason: 'deleted' | 'stopped'): void {
    try {
      engine.stop(reason);
    } catch (error) {
      this.logError(error, 'exception while stopping a queue');
    }
  }

  /**
   * Returns the error for the client. An `AmqpError` is the engine's rejection of the request; any other is a fault.
   */
  private handleRequestError(error: unknown): unknown {
    if (error instanceof AmqpError) return error;
    this.fail(error);
    return this.engine instanceof FailedEngine ? this.engine.createError() : error;
  }

  private logError(error: unknown, message: string): void {
    const { vhost, name } = this.queue;
    vhost.broker.log.error({ vhost: vhost.name, queue: name, err: error }, message);
  }
}
