import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getRecordTime } from '../../storage/record.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { getExchangeName, getHeaders, type Message, getRoutingKey } from '../../message/message.ts';
import {
  createEmptyStats,
  type OperationHandlers,
  type OperationInput,
  type OperationOutput,
  type QueueStats,
} from '../../broker/queue-engine.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import { browseMessages, createFilteredBrowsable, clearRedelivered } from '../common/message-admin.ts';
import { waitUntilStored } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import { IndexLoader } from '../common/index-loader.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { isMarked } from '../transfers/transfer-marks.ts';
import { DeferredQueueEngine } from './deferred-queue-engine.ts';
import { PREPARED_EXCHANGE } from '../../broker/routing/deferred-names.ts';
import {
  type PrepareOptions,
  parsePrepareOptions,
  PREPARE_HEADER_REMOVALS,
} from '../../broker/routing/prepare-headers.ts';
import { TransactionChecker } from './transaction-checker.ts';

/** Each prepared message is indexed in memory, so publishes beyond this count are nacked. */
const MAX_PREPARED_COUNT = 100_000;
/** The attribute on a message that is committed, and not yet durable in its queues. A transfer mark may replace it. */
const COMMITTED = 1;
/** At least this many of the latest outcomes are kept in memory, and at most twice as many. */
const RECENT_OUTCOME_COUNT = 4096;

type TransactionOutcome = OperationInput<'settlePrepared'>['outcome'];

/** All the messages prepared under one id. */
type PreparedTransaction = PrepareOptions & { entries: Entry[] };

const belongsToOtherUser = (existing: PreparedTransaction | undefined, user: string | undefined): boolean =>
  existing !== undefined && user !== undefined && user !== existing.user;

/** A vhost's prepared messages. Commits and rollbacks reach it as publishes too, which keeps them in order. */
export class PreparedMessageEngine extends DeferredQueueEngine {
  private readonly log: Log;
  private readonly transactionsById = new Map<string, PreparedTransaction>();
  private readonly checker: TransactionChecker;
  private readonly commits: MessageTransfer;
  private recentOutcomes = new Map<string, TransactionOutcome>();
  private olderOutcomes = new Map<string, TransactionOutcome>();
  private indexLoader: IndexLoader | undefined = undefined;
  private published = 0;

  protected readonly handlers: OperationHandlers = {
    browse: (request) =>
      browseMessages([createFilteredBrowsable(this.log, (entry) => !this.isCommitted(entry))], request).then(
        clearRedelivered,
      ),
    settlePrepared: (request) => this.settleAndReport(request),
  };

  constructor(queue: Queue, store: QueueStore) {
    super(queue, store);
    this.log = store.getOrCreateLog('prepared');
    this.checker = new TransactionChecker(queue.vhost, store);
    this.commits = new MessageTransfer(queue.vhost.broker.store, store, () => {});
  }

  getStats(): QueueStats {
    const { log, published } = this;
    return {
      ...createEmptyStats(),
      ready: log.count - (log.attributes?.size ?? 0),
      readyBytes: log.bodyBytes,
      published,
    };
  }

  reconfigure(): void {
    this.indexLoader ??= new IndexLoader(this.log, this, (entry) => {
      if (isMarked(this.log, entry.sequence)) this.commits.addInherited(this.createTransferRequest(entry));
      else if (this.isCommitted(entry)) this.commits.add(this.createTransferRequest(entry));
      else this.trackEntry(parsePrepareOptions(getHeaders(entry)!), entry);
    });
  }

  override stop(): void {
    super.stop();
    this.indexLoader?.stop();
    this.checker.stop();
    this.commits.stop();
  }

  protected accept(message: Message, tracker: ConfirmTracker): void {
    this.reconfigure();
    if (this.indexLoader!.bufferIfLoading(message, tracker)) return;
    const options = parsePrepareOptions(getHeaders(message)!);
    const existing = this.transactionsById.get(options.id);
    if (belongsToOtherUser(existing, options.user)) return tracker.nack();
    if (getExchangeName(message) === PREPARED_EXCHANGE) {
      if (existing) this.settleTransaction(existing, getRoutingKey(message) === 'commit');
    } else {
      if (this.log.count >= MAX_PREPARED_COUNT) return tracker.nack();
      this.published++;
      this.trackEntry(options, this.log.append(message, true));
    }
    // A repeated outcome waits too, since the first may not be durable yet.
    tracker.waitFor(this.store.durability);
  }

  private async settleAndReport({
    id,
    outcome,
    user,
  }: OperationInput<'settlePrepared'>): Promise<OperationOutput<'settlePrepared'>> {
    this.reconfigure();
    await this.indexLoader!.finished;
    if (this.stopped) throw new AmqpError('RESOURCE_ERROR', `${this.queue.resourceDescription} has stopped`);
    const existing = this.transactionsById.get(id);
    if (belongsToOtherUser(existing, user)) return 'forbidden';
    if (existing) this.settleTransaction(existing, outcome === 'commit');
    const actualOutcome = this.recentOutcomes.get(id) ?? this.olderOutcomes.get(id);
    await waitUntilStored(this.queue, this.store);
    if (actualOutcome === undefined) return 'unknown';
    return actualOutcome === outcome ? 'settled' : 'conflict';
  }

  private recordOutcome(id: string, outcome: TransactionOutcome): void {
    if (this.recentOutcomes.size >= RECENT_OUTCOME_COUNT) {
      this.olderOutcomes = this.recentOutcomes;
      this.recentOutcomes = new Map();
    }
    this.recentOutcomes.set(id, outcome);
  }

  private isCommitted({ sequence }: Entry): boolean {
    return this.log.attributes?.has(sequence) ?? false;
  }

  private trackEntry(options: PrepareOptions, entry: Entry): void {
    const existing = this.transactionsById.get(options.id);
    if (existing) return void existing.entries.push(entry);
    const transaction = { ...options, entries: [entry] };
    this.transactionsById.set(transaction.id, transaction);
    this.checker.startChecks(transaction, getRecordTime(entry));
  }

  private settleTransaction(transaction: PreparedTransaction, isCommit: boolean): void {
    const { log } = this;
    const { id, entries } = transaction;
    this.transactionsById.delete(id);
    this.checker.stopChecks(transaction);
    this.recordOutcome(id, isCommit ? 'commit' : 'rollback');
    for (const entry of entries) {
      if (isCommit) log.setAttribute(entry.sequence, COMMITTED, true);
      else log.settle(entry);
    }
    if (isCommit) for (const entry of entries) this.commits.add(this.createTransferRequest(entry));
  }

  private createTransferRequest(entry: Entry): TransferRequest {
    const { log, queue } = this;
    return {
      log,
      entry,
      cause: 'release',
      route: (preparedMessage, attempt) =>
        this.routeReleasedMessage(
          preparedMessage,
          queue.vhost.exchanges.get(getExchangeName(preparedMessage)),
          PREPARE_HEADER_REMOVALS,
          attempt,
        ),
      removeSource: () => log.settle(entry),
    };
  }
}
