import { AmqpError } from '../../message/amqp-error.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import type { Message } from '../../message/message.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { RETAINED_LOG_NAME } from './log-names.ts';
import {
  createEmptyStats,
  type OperationHandlers,
  type OperationInput,
  type OperationName,
  type OperationOutput,
  type QueueEngine,
  type QueueStats,
} from '../../broker/queue-engine.ts';
import { dispatchOperation, waitUntilStored } from './operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { EngineFactory } from './supervised-engine.ts';

/** The logs of all engines that hold messages, as opposed to ids, offsets and a cluster's transactions. */
const MESSAGE_LOG_NAME = /^([pr]\d+|messages|prepared|due\..+)$/;
/** With these an operator finds and removes a message that stops the queue. */
const REPAIR_OPERATIONS = new Set<OperationName>(['browse', 'snapshot', 'relocate', 'cancelDelayed']);

/** Serves a queue whose engine has thrown. It counts and purges the stored messages without reading one. */
export class FailedEngine implements QueueEngine {
  private readonly queue: Queue;
  private readonly store: QueueStore;
  private readonly reason: string;
  private readonly createEngine: EngineFactory;
  /** An engine of the queue's type that is never started, so it runs no timer and has no consumer. */
  private repairEngine: QueueEngine | undefined = undefined;
  private isStopped = false;

  constructor(queue: Queue, store: QueueStore, reason: string, createEngine: EngineFactory) {
    this.queue = queue;
    this.store = store;
    this.reason = reason;
    this.createEngine = createEngine;
  }

  createError(): AmqpError {
    return new AmqpError(
      'PRECONDITION_FAILED',
      `${this.queue.resourceDescription} has failed and must be restarted: ${this.reason}`,
    );
  }

  publish(_message: Message, tracker: ConfirmTracker): void {
    if (!this.queue.isDeleted) tracker.nack();
  }

  async consume(): Promise<void> {
    throw this.createError();
  }

  async cancel(): Promise<void> {}

  wake(): void {}

  async get(): Promise<boolean> {
    throw this.createError();
  }

  async runOperation<Name extends OperationName>(
    name: Name,
    input: OperationInput<Name>,
  ): Promise<OperationOutput<Name>> {
    const { queue, store } = this;
    const handlers: OperationHandlers = { inspect: () => this.getStats(), purge: () => this.purge() };
    if (this.isStopped) throw this.createError();
    if (name in handlers) return dispatchOperation(queue, handlers, name, input);
    // A stream shows no message before it has started.
    if (!REPAIR_OPERATIONS.has(name) || queue.definition.type === 'stream') throw this.createError();
    return (this.repairEngine ??= this.createEngine(queue, store)).runOperation(name, input);
  }

  getStats(): QueueStats {
    const stats = { ...createEmptyStats(), failure: this.reason };
    for (const log of this.getMessageLogs()) {
      stats.ready += log.count;
      stats.readyBytes += log.bodyBytes;
    }
    return stats;
  }

  reconfigure(): void {}

  stop(): void {
    this.isStopped = true;
    this.repairEngine?.stop('stopped');
  }

  private getMessageLogs(): Log[] {
    return [...this.store.logs.values()].filter(
      (log) => MESSAGE_LOG_NAME.test(log.name) || log.name === RETAINED_LOG_NAME,
    );
  }

  private async purge(): Promise<number> {
    const { ready } = this.getStats();
    for (const log of this.getMessageLogs()) log.settleRange(0, log.nextSequence);
    await waitUntilStored(this.queue, this.store);
    return ready;
  }
}
