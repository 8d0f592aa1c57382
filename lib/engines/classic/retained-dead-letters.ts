import type { Entry } from '../../storage/log/entry.ts';
import { type Log, NO_ATTRIBUTE } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import { routingBudget } from '../../broker/routing/routing-budget.ts';
import {
  createRetainedDeadLetter,
  findDeadLetterExchange,
  isRoutable,
  routeRetainedDeadLetter,
} from './dead-letter.ts';
import type { DeathReason } from '../common/death-history.ts';
import { guardCallback } from '../common/fault-boundary.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import type { Queue } from '../../broker/queue.ts';
import type { QueueSettings } from '../../broker/policies/queue-settings.ts';
import type { PublishTarget } from '../../broker/confirm-tracker.ts';
import { RETAINED_LOG_NAME } from '../common/log-names.ts';
import { isRoutingLimitError } from '../transfers/route-copy.ts';
import { isMarked, scanMarked, type TransferIdAllocator } from '../transfers/transfer-marks.ts';

const POLL_INTERVAL_MS = 500;
/**
 * Added to the interval for each record of a scan, so that frequent routing changes cannot keep a large log scanning.
 */
const POLL_DELAY_PER_RECORD_MS = 0.05;
const MAX_IN_FLIGHT = 8192;
/** In the units of `spendWork`. */
const WORK_PER_RECORD = 16;

/** Whether a queue with these settings keeps the dead letters that no queue takes. */
export function retainsDeadLetters(settings: QueueSettings): boolean {
  if (settings['dead-letter-strategy'] !== 'at-least-once' || settings['dead-letter-exchange'] === undefined)
    return false;
  // As on RabbitMQ: a queue that drops its head to stay within a limit cannot also keep what it drops.
  const hasLengthLimit = (settings['max-length'] ?? settings['max-length-bytes']) !== undefined;
  return !hasLengthLimit || (settings.overflow ?? 'drop-head') !== 'drop-head';
}

/**
 * The dead letters of an `at-least-once` queue that no queue has taken yet. They are in a log of their own, and memory
 * holds only those in flight. The log is scanned for routable ones again whenever the vhost's routing has changed.
 */
export class RetainedDeadLetters {
  private readonly queue: Queue;
  private readonly log: Log;
  private readonly incoming: MessageTransfer;
  private readonly outgoing: MessageTransfer;
  private readonly continueScan: () => void;
  private readonly inFlight = new Set<number>();
  private scanCursor = 0;
  private scannedCount = 0;
  /** What the scan from the start of the log has routed by. */
  private scanBasis: { routingVersion: number; settings: QueueSettings } | undefined = undefined;
  private pollTimer: NodeJS.Timeout | undefined = undefined;
  private isStopped = false;

  /** `onCapacity` is called when `isFull` may have ended. */
  constructor(queue: Queue, store: QueueStore, ids: TransferIdAllocator, onCapacity: () => void) {
    const nodeStore = queue.vhost.broker.store;
    this.queue = queue;
    this.log = store.getOrCreateLog(RETAINED_LOG_NAME);
    this.continueScan = guardCallback(store, () => this.scan());
    this.incoming = new MessageTransfer(nodeStore, store, onCapacity);
    this.outgoing = new MessageTransfer(nodeStore, store, () => deferWork(this.continueScan), ids);
  }

  get isFull(): boolean {
    return this.incoming.isFull;
  }

  /** Whether a new dead letter would overtake retained ones that have a route. */
  get isForwarding(): boolean {
    return this.inFlight.size > 0;
  }

  /** Resumes the transfers of an earlier engine, and starts the first scan. */
  async start(): Promise<void> {
    await scanMarked(
      this.log,
      () => this.isStopped,
      (entry) => this.outgoing.addInherited(this.createTransferRequest(entry)),
    );
    this.restartScanIfStale();
  }

  /** Moves a message that was acquired from `subQueue` into the log. */
  add(subQueue: SubQueue, entry: Entry, reason: DeathReason): void {
    const { log, queue } = this;
    const target: PublishTarget = {
      publish: (deadLetter, tracker) => {
        log.append(deadLetter, entry.durable);
        if (entry.durable) tracker.waitFor(log.queue.durability);
        deferWork(this.continueScan);
      },
    };
    this.incoming.add({
      log: subQueue.log,
      entry,
      cause: 'local',
      route: (stored) => ({ message: createRetainedDeadLetter(queue, stored, reason), targets: [target] }),
      removeSource: () => subQueue.remove(entry),
    });
  }

  /** Returns how many messages it removed from the log. */
  purge(): number {
    const { log } = this;
    const { count } = log;
    this.incoming.purge(true);
    this.outgoing.purge(true);
    if (log.count > 0) log.settleRange(0, log.nextSequence, log.bodyBytes, log.durableBodyBytes);
    return count;
  }

  stop(): void {
    this.isStopped = true;
    clearTimeout(this.pollTimer);
    this.incoming.stop();
    this.outgoing.stop();
  }

  private restartScanIfStale(): void {
    const { settings, vhost } = this.queue;
    const { scanBasis } = this;
    this.pollTimer = undefined;
    if (scanBasis?.routingVersion !== vhost.routingVersion || scanBasis.settings !== settings) {
      this.scanBasis = { routingVersion: vhost.routingVersion, settings };
      this.scanCursor = this.scannedCount = 0;
    }
    this.continueScan();
  }

  private scan(): void {
    const { log, queue } = this;
    if (this.isStopped || !this.scanBasis) return;
    const exchange = findDeadLetterExchange(queue);
    const isRetaining = retainsDeadLetters(queue.settings);
    while ((exchange || !isRetaining) && log.findFirstSequence(this.scanCursor) < Infinity) {
      if (this.isStopped || this.inFlight.size >= MAX_IN_FLIGHT) return;
      if (!spendWork(WORK_PER_RECORD)) return deferWork(this.continueScan);
      const entry = log.read(this.scanCursor, this.continueScan);
      if (!entry) return;
      this.scanCursor = entry.sequence + 1;
      if (this.inFlight.has(entry.sequence)) continue;
      if (!isRetaining || this.hasRoute(exchange!, entry)) this.outgoing.add(this.createTransferRequest(entry));
      else this.scannedCount++;
    }
    if (log.count === 0) return;
    const delayMs = POLL_INTERVAL_MS + Math.min(this.scannedCount, log.count) * POLL_DELAY_PER_RECORD_MS;
    this.pollTimer ??= setTimeout(() => this.restartScanIfStale(), delayMs);
  }

  private hasRoute(exchange: Exchange, deadLetter: Entry): boolean {
    const startStepCount = routingBudget.totalStepCount;
    try {
      return isRoutable(this.queue, exchange, deadLetter);
    } catch (error) {
      if (isRoutingLimitError(error)) return false;
      throw error;
    } finally {
      spendWork(routingBudget.totalStepCount - startStepCount);
    }
  }

  private createTransferRequest(entry: Entry): TransferRequest {
    const { log, queue, inFlight } = this;
    const { sequence } = entry;
    const endTransfer = (): void => {
      inFlight.delete(sequence);
      deferWork(this.continueScan);
    };
    const finish = (): void => {
      log.settle(entry);
      endTransfer();
    };
    inFlight.add(sequence);
    return {
      log,
      entry,
      cause: 'release',
      route: (stored, attempt) => routeRetainedDeadLetter(queue, stored, attempt),
      removeSource: finish,
      onUnroutable: () => {
        if (!retainsDeadLetters(queue.settings)) return finish();
        if (isMarked(log, sequence)) log.setAttribute(sequence, NO_ATTRIBUTE, entry.durable);
        endTransfer();
      },
    };
  }
}
