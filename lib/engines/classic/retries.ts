import { createIntegerField, getIntegerValue } from '../../message/field-values.ts';
import { editProperties } from '../../message/properties.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getRecordTime } from '../../storage/record.ts';
import { MAX_TTL_MS } from '../../broker/arguments.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { TimingWheel } from '../deferred/timing-wheel.ts';
import {
  DELIVERY_COUNT,
  editMessage,
  getHeader,
  type Message,
  type MessageEdits,
  getPriority,
  getRecentDeathCount,
} from '../../message/message.ts';
import type { PublishTarget } from '../../broker/confirm-tracker.ts';
import type { BrowsedMessage, OperationInput } from '../../broker/queue-engine.ts';
import { guardCallback } from '../common/fault-boundary.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import { isRetrySubQueue, type PrioritySubQueues } from '../common/priority-sub-queues.ts';
import type { Queue } from '../../broker/queue.ts';
import type { QueueSettings } from '../../broker/policies/queue-settings.ts';

const DEFAULT_MIN_MS = 1000;
/** While a message waits, its record has the time when it is due, and this header the time that its TTL counts from. */
const QUEUED_AT = 'x-retry-queued-at';
/** An attribute of a partition's log: the time until which the partition delivers nothing. */
const BLOCKED_UNTIL = -2;

const getRetryType = (settings: QueueSettings): NonNullable<QueueSettings['delayed-retry-type']> =>
  settings['delayed-retry-type'] ?? (settings['delayed-retry-min'] === undefined ? 'disabled' : 'all');

/** `attempt` is 1 for a message's first requeue. */
function computeRetryDelayMs(settings: QueueSettings, attempt: number): number {
  const { 'delayed-retry-min': min = DEFAULT_MIN_MS, 'delayed-retry-multiplier': multiplier } = settings;
  const growth = multiplier === undefined ? attempt : multiplier ** (attempt - 1);
  // The growth can reach Infinity, and 0 times that is NaN.
  return min === 0 ? 0 : Math.ceil(Math.min(min * growth, settings['delayed-retry-max'] ?? MAX_TTL_MS));
}

/** The delivery count of a message when its last retry was scheduled. Call it while `entry` is readable. */
export function getDeliveryCountBeforeRetry(subQueue: SubQueue, entry: Entry): number | undefined {
  return isRetrySubQueue(subQueue) ? getIntegerValue(getHeader(entry, DELIVERY_COUNT)) : undefined;
}

/** Delays the redelivery of requeued messages. */
export class Retries {
  private readonly queue: Queue;
  private readonly subQueues: PrioritySubQueues;
  private readonly wheel: TimingWheel;
  private readonly wheelTransfer: MessageTransfer;
  private readonly unblockTimer: WallClockTimer;
  private readonly onChange: () => void;

  /** `onChange` is called when a message is back among the ready ones, or `isBlocking` may have changed. */
  constructor(queue: Queue, store: QueueStore, subQueues: PrioritySubQueues, onChange: () => void) {
    const node = queue.vhost.broker.store;
    this.queue = queue;
    this.subQueues = subQueues;
    this.onChange = onChange;
    this.wheel = new TimingWheel(node, store, 'local', (due) => this.routeDueRetry(due));
    this.wheelTransfer = new MessageTransfer(node, store, () => {});
    this.unblockTimer = new WallClockTimer(guardCallback(store, onChange));
    this.wheel.start();
    if (this.isBlocking) this.unblockTimer.setDueTime(this.blockedUntil);
  }

  /** Also true after the setting is removed, while messages still wait for a retry. */
  static isRequired(queue: Queue, store: QueueStore): boolean {
    return (
      getRetryType(queue.settings) !== 'disabled' ||
      [...store.logs.keys()].some((logName) => TimingWheel.parseLogName(logName))
    );
  }

  get waitingCount(): number {
    return this.wheel.sum('ready');
  }

  get isBlocking(): boolean {
    return this.blockedUntil > Date.now();
  }

  private get blockedUntil(): number {
    return Math.max(0, ...this.subQueues.all.map(({ log }) => log.attributes?.get(BLOCKED_UNTIL) ?? 0));
  }

  /** Returns whether the message has moved from `subQueue` to the timing wheel. If false, the caller requeues it. */
  scheduleRetry(subQueue: SubQueue, entry: Entry, attempt: number, hasFailed: boolean): boolean {
    const { settings, definition } = this.queue;
    const type = getRetryType(settings);
    if (type !== 'all' && type !== (hasFailed ? 'failed' : 'returned')) return false;
    const dueTime = Date.now() + computeRetryDelayMs(settings, attempt);
    if (definition.hidden) {
      // A partition must preserve order, so the message keeps its position and the whole partition is blocked.
      if (dueTime >= this.blockedUntil) this.blockUntil(subQueue, dueTime + 1, entry.durable);
      return false;
    }
    const wheel: PublishTarget = { publish: (message, tracker) => this.wheel.add(message, entry.durable, tracker) };
    this.wheelTransfer.add({
      log: subQueue.log,
      entry,
      cause: 'local',
      route: (stored) => {
        const headers = {
          [DELIVERY_COUNT]: createIntegerField(attempt),
          [QUEUED_AT]: createIntegerField(getRecordTime(stored)),
        };
        return { message: this.createEditedCopy(stored, { time: dueTime, properties: { headers } }), targets: [wheel] };
      },
      removeSource: () => subQueue.remove(entry),
    });
    return true;
  }

  /** Each message's `time` is when it is due. */
  async browse(request: OperationInput<'browse'>): Promise<BrowsedMessage[]> {
    return (await this.wheel.browse(request)).map((message) => {
      const properties = editProperties(Buffer.from(message.properties, 'base64'), { headers: { [QUEUED_AT]: null } });
      return { ...message, redelivered: true, properties: properties.toString('base64') };
    });
  }

  /** Returns how many waiting messages it removed. */
  purge(): number {
    for (const subQueue of this.subQueues.all)
      if (subQueue.log.attributes?.get(BLOCKED_UNTIL)) this.blockUntil(subQueue, 0, true);
    return this.wheel.purge();
  }

  stop(): void {
    this.wheel.stop();
    this.wheelTransfer.stop();
    this.unblockTimer.setDueTime(Infinity);
  }

  private blockUntil(subQueue: SubQueue, time: number, durable: boolean): void {
    subQueue.log.setAttribute(BLOCKED_UNTIL, time, durable);
    this.unblockTimer.setDueTime(time);
    this.onChange();
  }

  private createEditedCopy(stored: Entry, edits: MessageEdits): Message {
    return editMessage(this.queue.vhost.broker.store.arena, stored, {
      ...edits,
      recentDeaths: getRecentDeathCount(stored),
    });
  }

  private routeDueRetry(dueEntry: Entry): ReturnType<TransferRequest['route']> {
    const { log } = this.subQueues.getRetrySubQueue(
      Math.min(getPriority(dueEntry), this.queue.settings['max-priority'] ?? 0),
    );
    const retryTarget: PublishTarget = {
      publish: (message, tracker) => {
        log.append(message, dueEntry.durable);
        log.deliveredWatermark = log.nextSequence;
        if (dueEntry.durable) tracker.waitFor(log.queue.durability);
        this.onChange();
      },
    };
    const time = getIntegerValue(getHeader(dueEntry, QUEUED_AT));
    return {
      message: this.createEditedCopy(dueEntry, { time, properties: { headers: { [QUEUED_AT]: null } } }),
      targets: [retryTarget],
    };
  }
}
