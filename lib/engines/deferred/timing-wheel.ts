import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getRecordTime, writeChecksum } from '../../storage/record.ts';
import type { Store } from '../../storage/store.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import type { Message } from '../../message/message.ts';
import type { BrowsedMessage, OperationInput } from '../../broker/queue-engine.ts';
import { guardCallback, reportFault } from '../common/fault-boundary.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import { SubQueue } from '../common/sub-queue.ts';
import { browseMessages, formatMessageId, createInvalidIdError } from '../common/message-admin.ts';
import type { ConfirmTracker, PublishTarget } from '../../broker/confirm-tracker.ts';
import { findMarkedSequences, scanMarked } from '../transfers/transfer-marks.ts';

/** The span of a bucket at each level: 8 ms, half a second, half a minute, and so on up to three months. */
const SPANS_MS = [0, 1, 2, 3, 4, 5].map((level) => 8 * 64 ** level);
const MAX_MOVES_PER_ITERATION = 512;
/** Deferred messages gain nothing from staying in memory, so they are checkpointed earlier than a queue's. */
const MAX_RESIDENT_COUNT = 32_768;
const LOG_NAME_PATTERN = /^due\.(\d)\.(\d+)$/;

const computeBucketIndex = (level: number, time: number): number => Math.floor(time / SPANS_MS[level]);

/** A level-0 bucket expires at its end, so never early. Any other cascades one whole span before its start. */
const computeExpiryTime = (level: number, index: number): number =>
  (level === 0 ? index + 1 : index - 1) * SPANS_MS[level];

/**
 * A message moves between buckets, so its id has its position, and the time and checksum that identify it after a move.
 */
const getStableId = (log: Log, entry: Entry): string =>
  `${formatMessageId(log, entry)}_${getRecordTime(entry)}_${writeChecksum(entry) >>> 0}`;
const STABLE_ID = /^(.+)-(\d+)_(\d+)_(\d+)$/;

/** The messages that are due within one time span, in arrival order. */
class Bucket extends SubQueue {
  readonly level: number;
  readonly index: number;
  readonly start: number;
  readonly expiresAt: number;

  constructor(store: QueueStore, level: number, index: number) {
    super(store.getOrCreateLog(`due.${level}.${index}`), 0);
    this.level = level;
    this.index = index;
    this.start = index * SPANS_MS[level];
    this.expiresAt = computeExpiryTime(level, index);
  }
}

/** `local` if a due message goes to another log of the same queue. */
type DueCause = 'local' | 'release';

/** A bucket comes before those inside it. */
const compareByStart = (a: Bucket, b: Bucket): number => a.start - b.start || b.level - a.level;

/**
 * A hierarchical timing wheel whose buckets are logs. It stores messages until the time in their records. It keeps no
 * per-message state in memory: as its due time approaches, a message cascades to lower levels.
 */
export class TimingWheel {
  private readonly levels = SPANS_MS.map(() => new Map<number, Bucket>());
  private readonly nodeStore: Store;
  private readonly store: QueueStore;
  private readonly routeDueMessage: TransferRequest['route'];
  private readonly dueCause: DueCause;
  private readonly cascades: MessageTransfer;
  private readonly releases: MessageTransfer;
  private readonly guardedProcess: () => void;
  private readonly timer: WallClockTimer;
  private recovery: Promise<void> | undefined = undefined;
  /** A cascade must be faster than the publishes to the same bucket. */
  private addedToExpiredBuckets = 0;
  private residentCount = 0;
  private lastCheckpoint: Promise<void> | undefined = undefined;
  private isProcessingScheduled = false;
  private phase: 'new' | 'recovering' | 'idle' | 'working' | 'stopped' = 'new';

  /** `routeDueMessage` routes a message that is due. */
  constructor(nodeStore: Store, store: QueueStore, dueCause: DueCause, routeDueMessage: TransferRequest['route']) {
    this.nodeStore = nodeStore;
    this.store = store;
    this.routeDueMessage = routeDueMessage;
    this.dueCause = dueCause;
    this.guardedProcess = guardCallback(store, () => this.processExpiredBuckets());
    this.timer = new WallClockTimer(this.guardedProcess);
    this.cascades = new MessageTransfer(nodeStore, store, this.scheduleProcessing);
    this.releases = new MessageTransfer(nodeStore, store, this.scheduleProcessing);
    for (const name of store.logs.keys()) {
      const position = TimingWheel.parseLogName(name);
      if (position) this.getOrCreateBucket(position.level, position.index);
    }
  }

  /** Returns undefined if `logName` is not the name of a bucket. */
  static parseLogName(logName: string): { level: number; index: number; expiresAt: number } | undefined {
    const [, level, index] = LOG_NAME_PATTERN.exec(logName)?.map(Number) ?? [];
    return level < SPANS_MS.length ? { level, index, expiresAt: computeExpiryTime(level, index) } : undefined;
  }

  sum(metric: 'ready' | 'readyBytes' | 'unackedCount'): number {
    let sum = 0;
    for (const level of this.levels) for (const bucket of level.values()) sum += bucket[metric];
    return sum;
  }

  add(message: Message, durable: boolean, tracker: ConfirmTracker): void {
    const dueTime = getRecordTime(message);
    const now = Date.now();
    let level = SPANS_MS.length - 1;
    for (; level > 0 && computeExpiryTime(level, computeBucketIndex(level, dueTime)) <= now; level--) {
      // It must not overtake the messages of a bucket that is still cascading.
      if (!this.findBucket(level, dueTime)?.ready) continue;
      this.addedToExpiredBuckets++;
      break;
    }
    this.append(level, message, durable, tracker);
  }

  /** The waiting messages, roughly in the order in which they are due. */
  browse(request: OperationInput<'browse'>): Promise<BrowsedMessage[]> {
    return browseMessages(this.buckets, { ...request, after: request.after?.split('_')[0] }, getStableId);
  }

  /** Resolves to whether the message was still waiting. */
  async cancel(id: string): Promise<boolean> {
    const [, logName, ...numbers] = STABLE_ID.exec(id) ?? [];
    const position = logName === undefined ? undefined : TimingWheel.parseLogName(logName);
    if (!position) throw createInvalidIdError(id);
    const [sequence, dueTime, checksum] = numbers.map(Number);
    let found = false;
    await this.recovery;
    for (let { level } = position; level >= 0 && !found; level--) {
      const bucket = this.findBucket(level, dueTime);
      const hasMoved = level < position.level;
      if (hasMoved && position.expiresAt > Date.now()) break;
      await bucket?.scanReady(hasMoved ? 0 : sequence, (entry) => {
        const isMatch = getRecordTime(entry) === dueTime && writeChecksum(entry) >>> 0 === checksum;
        found = isMatch && this.phase !== 'stopped' && (hasMoved || entry.sequence === sequence);
        if (found) this.remove(bucket, entry);
        return hasMoved && !found;
      });
    }
    return found;
  }

  /** Returns how many it removed. */
  purge(): number {
    let purged = 0;
    for (const bucket of this.buckets) {
      purged += bucket.purge();
      this.dropIfEmpty(bucket);
    }
    return purged;
  }

  start(): void {
    if (this.phase !== 'new') return;
    for (const bucket of this.buckets) this.dropIfEmpty(bucket);
    const markedBuckets = this.buckets.filter(({ log }) => findMarkedSequences(log).length > 0);
    this.phase = markedBuckets.length > 0 ? 'recovering' : 'idle';
    if (markedBuckets.length === 0) this.scheduleProcessing();
    else this.recovery = this.recover(markedBuckets).catch((error: unknown) => reportFault(this.store, error));
  }

  stop(): void {
    this.phase = 'stopped';
    this.timer.setDueTime(Infinity);
    this.cascades.stop();
    this.releases.stop();
  }

  /** Earliest first. */
  private get buckets(): Bucket[] {
    return this.levels.flatMap((level) => [...level.values()]).sort(compareByStart);
  }

  /** Continues the transfers that an earlier engine began. */
  private async recover(buckets: Bucket[]): Promise<void> {
    const isStopped = (): boolean => this.phase === 'stopped';
    for (const bucket of buckets) {
      await scanMarked(bucket.log, isStopped, (entry) => {
        bucket.reserve(entry);
        this.getTransfer(bucket).addInherited(this.createTransferRequest(bucket, entry));
      });
    }
    if (!isStopped()) this.phase = 'idle';
    this.scheduleProcessing();
  }

  private getTransfer({ level }: Bucket): MessageTransfer {
    return level === 0 ? this.releases : this.cascades;
  }

  private findBucket(level: number, time: number): Bucket | undefined {
    return this.levels[level].get(computeBucketIndex(level, time));
  }

  private remove(bucket: Bucket, entry: Entry): void {
    bucket.log.settle(entry);
    this.dropIfEmpty(bucket);
  }

  private append(level: number, message: Message, durable: boolean, tracker: ConfirmTracker): void {
    const bucket = this.getOrCreateBucket(level, computeBucketIndex(level, getRecordTime(message)));
    bucket.log.append(message, durable);
    if (durable) tracker.waitFor(this.store.durability);
    if (this.phase === 'idle') this.timer.advanceTo(bucket.expiresAt);
    if (level === 0 || ++this.residentCount < MAX_RESIDENT_COUNT) return;
    this.residentCount = 0;
    if (this.lastCheckpoint) tracker.applyBackpressure(this.lastCheckpoint);
    this.lastCheckpoint = this.nodeStore.checkpoint();
  }

  private getOrCreateBucket(level: number, index: number): Bucket {
    let bucket = this.levels[level].get(index);
    if (!bucket) this.levels[level].set(index, (bucket = new Bucket(this.store, level, index)));
    return bucket;
  }

  private dropIfEmpty(bucket: Bucket): void {
    if (bucket.log.count > 0 || bucket.log.isDropped) return;
    this.levels[bucket.level].delete(bucket.index);
    this.store.dropLog(bucket.log.name);
  }

  private readonly scheduleProcessing = (): void => {
    if (this.isProcessingScheduled) return;
    this.isProcessingScheduled = true;
    setImmediate(() => {
      this.isProcessingScheduled = false;
      this.guardedProcess();
    });
  };

  /** The earliest expired bucket is processed first, so a distant bucket's cascade never delays due messages. */
  private processExpiredBuckets(): void {
    if (this.phase !== 'idle') return;
    this.phase = 'working';
    let remainingMoves = MAX_MOVES_PER_ITERATION + this.addedToExpiredBuckets;
    this.addedToExpiredBuckets = 0;
    for (let bucket; (bucket = this.findEarliestExpiredBucket());) {
      while (remainingMoves > 0 && bucket.ready > 0 && this.moveFirst(bucket)) remainingMoves--;
      if (bucket.ready > 0) break;
    }
    if (this.phase === 'working') this.phase = 'idle';
    if (remainingMoves === 0) this.scheduleProcessing();
  }

  /** Also sets the timer for the next bucket to expire. */
  private findEarliestExpiredBucket(): Bucket | undefined {
    const now = Date.now();
    let earliest: Bucket | undefined;
    let nextExpiryTime = Infinity;
    for (const level of this.levels) {
      for (const bucket of level.values()) {
        if (bucket.ready === 0) continue;
        if (bucket.expiresAt > now) nextExpiryTime = Math.min(nextExpiryTime, bucket.expiresAt);
        else if (!earliest || compareByStart(bucket, earliest) < 0) earliest = bucket;
      }
    }
    this.timer.advanceTo(nextExpiryTime);
    return earliest;
  }

  /** Returns false if it must wait; processing is then already rescheduled. */
  private moveFirst(bucket: Bucket): boolean {
    const transfer = this.getTransfer(bucket);
    if (this.phase === 'stopped') return false;
    if (!spendWork(1)) {
      deferWork(this.guardedProcess);
      return false;
    }
    if (this.nodeStore.isCongested) this.nodeStore.onUncongested(this.scheduleProcessing);
    const entry = this.nodeStore.isCongested || transfer.isFull ? undefined : bucket.peek(this.scheduleProcessing);
    if (!entry) return false;
    bucket.acquire(entry);
    transfer.add(this.createTransferRequest(bucket, entry));
    return true;
  }

  private createTransferRequest(bucket: Bucket, entry: Entry): TransferRequest {
    return {
      log: bucket.log,
      entry,
      cause: bucket.level === 0 ? this.dueCause : 'local',
      route: bucket.level === 0 ? this.routeDueMessage : (stored) => this.routeToLowerLevel(bucket.level - 1, stored),
      removeSource: () => {
        bucket.remove(entry);
        this.dropIfEmpty(bucket);
      },
    };
  }

  private routeToLowerLevel(level: number, stored: Entry): ReturnType<TransferRequest['route']> {
    const lowerLevelTarget: PublishTarget = {
      publish: (message, tracker) => this.append(level, message, stored.durable, tracker),
    };
    return { message: this.nodeStore.arena.copy(stored), targets: [lowerLevelTarget] };
  }
}
