import type { Message } from '../../message/message.ts';
import type {
  Consumer,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { RecordRef } from '../../storage/record.ts';
import type { TransactionCoordinator } from '../transactions/transaction-coordinator.ts';
import type { LeaderState } from '../replication/leader-state.ts';
import { waitUntilDurable } from '../durability.ts';
import { withTimeout } from '../../runtime/async-condition.ts';
import { type PublishBatch, publishAll } from './publish-batch.ts';
import { type LeaderHandle, LeaderChangedError } from './leader-handle.ts';
import type { ForwardingSession } from '../forwarding/forwarding-session.ts';

/** How long a leadership transfer waits for the followers to flush the accepted writes. */
const DRAIN_TIMEOUT_MS = 2000;

/** The queue's engine on the node that leads it, for one epoch. */
export class LocalLeader implements LeaderHandle {
  readonly engine: QueueEngine;
  readonly leaderState: LeaderState;
  readonly forwardingSessions = new Set<ForwardingSession>();
  hasEnded = false;
  /** The stats last reported to other nodes, and the number of the first report that contained them. */
  lastReport: { report: number; stats: QueueStats } | undefined = undefined;

  readonly coordinator: TransactionCoordinator | undefined;

  constructor(engine: QueueEngine, leaderState: LeaderState, coordinator: TransactionCoordinator | undefined) {
    this.coordinator = coordinator;
    this.engine = engine;
    this.leaderState = leaderState;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { leaderState } = this;
    this.engine.publish(message, tracker);
    if (leaderState.hasBackpressure) tracker.applyBackpressure(leaderState.backpressureEnded.wait());
  }

  publishBatch(batch: PublishBatch): void {
    void publishAll(this, batch.messages, batch.requiresConfirm, (nacks) => batch.finish(nacks));
  }

  consume(consumer: Consumer): Promise<void> {
    return this.rejectIfEnded(this.engine.consume(consumer));
  }

  cancel(consumer: Consumer): Promise<void> {
    return this.engine.cancel(consumer);
  }

  wake(consumer: Consumer): void {
    this.engine.wake(consumer);
  }

  isInactive(consumer: Consumer): boolean | Promise<boolean> {
    return this.engine.isInactive?.(consumer) ?? false;
  }

  commit(record: RecordRef, isRetry: boolean): Promise<boolean> {
    return this.hasEnded ? Promise.reject(new LeaderChangedError()) : this.coordinator!.commit(record, isRetry);
  }

  stagePart(record: RecordRef, session: object = this): Promise<number> {
    return this.hasEnded ? Promise.reject(new LeaderChangedError()) : this.coordinator!.stagePart(record, session);
  }

  async get(consumer: Consumer): Promise<boolean> {
    const hasMessage = await this.engine.get(consumer);
    if (!hasMessage && this.hasEnded) throw new LeaderChangedError();
    return hasMessage;
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    return this.rejectIfEnded(this.engine.runOperation(name, input));
  }

  /** Stops accepting requests, and resolves once the accepted ones have responses. */
  async drain(): Promise<void> {
    this.stopEngine('stopped');
    const pendingWrites = this.waitForPendingWrites();
    // The next leader would apply an interrupted transaction twice, so the timeout restarts while one makes progress.
    let appliedPartCount: number | undefined;
    do {
      appliedPartCount = this.coordinator?.appliedPartCount;
      await withTimeout(DRAIN_TIMEOUT_MS, pendingWrites);
    } while (appliedPartCount !== this.coordinator?.appliedPartCount);
    this.end('stopped');
  }

  end(reason: 'deleted' | 'stopped'): void {
    this.stopEngine(reason);
    this.coordinator?.stop();
    for (const session of this.forwardingSessions) session.end();
    this.forwardingSessions.clear();
  }

  private async waitForPendingWrites(): Promise<void> {
    await this.coordinator?.waitForPendingTransactions();
    await waitUntilDurable(this.leaderState);
  }

  /** The result of an engine that stopped midway is invalid. */
  private rejectIfEnded<Result>(operation: Promise<Result>): Promise<Result> {
    return operation.finally(() => {
      if (this.hasEnded) throw new LeaderChangedError();
    });
  }

  private stopEngine(reason: 'deleted' | 'stopped'): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.engine.stop(reason);
  }
}
