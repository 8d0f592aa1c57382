import type { Entry } from '../../storage/log/entry.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { routeNewDeadLetter } from './dead-letter.ts';
import type { DeathReason } from '../common/death-history.ts';
import type { OperationInput, OperationOutput } from '../../broker/queue-engine.ts';
import { reportFault } from '../common/fault-boundary.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import type { Queue } from '../../broker/queue.ts';
import type { DispatchTrigger } from './settlement-handler.ts';
import { RETAINED_LOG_NAME } from '../common/log-names.ts';
import { MessageMover } from './message-mover.ts';
import { RetainedDeadLetters, retainsDeadLetters } from './retained-dead-letters.ts';
import { findMarkedSequences, scanMarked, TransferIdAllocator } from '../transfers/transfer-marks.ts';

/** The transfers out of one classic or quorum queue: its dead letters, and the batches of jobs. */
export class QueueTransfers {
  private readonly queue: Queue;
  private readonly dispatcher: DispatchTrigger;
  private readonly store: QueueStore;
  private readonly ids: TransferIdAllocator;
  private readonly deadLetters: MessageTransfer;
  private retained: RetainedDeadLetters | undefined = undefined;
  private mover: MessageMover | undefined = undefined;
  private recovery: Promise<void> | undefined = undefined;
  private isStopped = false;

  constructor(queue: Queue, dispatcher: DispatchTrigger) {
    this.queue = queue;
    this.dispatcher = dispatcher;
    this.store = dispatcher.subQueues.store;
    this.ids = new TransferIdAllocator(this.store);
    this.deadLetters = new MessageTransfer(queue.vhost.broker.store, this.store, dispatcher.resume, this.ids);
    if (queue.settings['dead-letter-strategy'] === 'at-least-once' && !retainsDeadLetters(queue.settings)) {
      const remedy = 'needs dead-letter-exchange and, with a length limit, overflow reject-publish';
      queue.vhost.broker.log.warn(`${queue.resourceDescription} dead-letters at most once: at-least-once ${remedy}`);
    }
  }

  /** Whether an earlier engine left anything for `recover`. */
  static hasUnfinished({ subQueues }: DispatchTrigger): boolean {
    if (subQueues.store.logs.get(RETAINED_LOG_NAME)?.count) return true;
    return subQueues.all.some(({ log }) => log.attributes !== undefined && findMarkedSequences(log).length > 0);
  }

  get isFull(): boolean {
    return this.deadLetters.isFull || (this.retained?.isFull ?? false);
  }

  /** Continues an earlier engine's transfers. Nothing is delivered until their messages are reserved. */
  recover(): void {
    if (this.store.logs.get(RETAINED_LOG_NAME)?.count) this.getRetained();
    this.recovery = this.dispatcher
      .withDispatchSuspended(() => this.resumeMarked())
      .catch((error) => reportFault(this.store, error));
  }

  /** `entry` has been acquired from `subQueue`. */
  sendDeadLetter(subQueue: SubQueue, entry: Entry, reason: DeathReason): void {
    const mustQueue = this.deadLetters.hasPendingRetries || this.retained?.isForwarding;
    if (mustQueue && retainsDeadLetters(this.queue.settings)) this.getRetained().add(subQueue, entry, reason);
    else this.deadLetters.add(this.createDeadLetterRequest(subQueue, entry, reason));
  }

  async runBatch(request: OperationInput<'relocate'>): Promise<OperationOutput<'relocate'>> {
    await this.recovery;
    return this.getMover().runBatch(request);
  }

  /** Returns how many retained dead letters it removed. */
  purge(): number {
    // Dead letters that await their first attempt are kept, unless a full disk blocks them.
    this.deadLetters.purge(this.queue.vhost.broker.store.diskBudget.isExhausted);
    return this.retained?.purge() ?? 0;
  }

  stop(): void {
    this.isStopped = true;
    this.deadLetters.stop();
    this.retained?.stop();
    this.mover?.stop();
  }

  private getMover(): MessageMover {
    this.mover ??= new MessageMover(this.queue, this.dispatcher, this.ids);
    if (this.isStopped) this.mover.stop();
    return this.mover;
  }

  private getRetained(): RetainedDeadLetters {
    if (this.retained) return this.retained;
    const { queue, store } = this;
    this.retained = new RetainedDeadLetters(queue, store, this.ids, this.dispatcher.resume);
    this.retained.start().catch((error: unknown) => reportFault(store, error));
    queue.vhost.broker.log.warn(
      `${queue.resourceDescription} retains dead letters until a queue takes them; check its dead-letter-exchange`,
    );
    return this.retained;
  }

  private createDeadLetterRequest(subQueue: SubQueue, entry: Entry, reason: DeathReason): TransferRequest {
    const { queue } = this;
    const retain = retainsDeadLetters(queue.settings)
      ? () => this.getRetained().add(subQueue, entry, reason)
      : undefined;
    return {
      log: subQueue.log,
      entry,
      cause: reason,
      route: (stored, attempt) => routeNewDeadLetter(queue, stored, reason, attempt),
      removeSource: () => subQueue.remove(entry),
      onUnroutable: retain,
      onNack: retain,
    };
  }

  private async resumeMarked(): Promise<void> {
    const moves: { subQueue: SubQueue; entry: Entry }[] = [];
    for (const subQueue of this.dispatcher.subQueues.all) {
      await scanMarked(
        subQueue.log,
        () => this.isStopped,
        (entry, cause) => {
          subQueue.reserve(entry);
          if (cause === 'move') moves.push({ subQueue, entry });
          else if (cause === 'local' || cause === 'release')
            this.deadLetters.addInherited(createRemoval(subQueue, entry));
          else this.deadLetters.addInherited(this.createDeadLetterRequest(subQueue, entry, cause));
        },
      );
    }
    if (moves.length > 0) await this.getMover().resume(moves);
  }
}

function createRemoval(subQueue: SubQueue, entry: Entry): TransferRequest {
  return {
    log: subQueue.log,
    entry,
    cause: 'local',
    route: () => undefined,
    removeSource: () => subQueue.remove(entry),
  };
}
