import { propertyFlags } from '../../message/properties.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { getRecordTime } from '../../storage/record.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { getExpirationMs, type Message, getPropertyFlags } from '../../message/message.ts';

/** An attribute on a log that has held a message with its own expiration; only such logs are read at start. */
const HAS_EXPIRATIONS = -1;

export const hasOwnExpiration = (message: Message): boolean =>
  (getPropertyFlags(message) & propertyFlags.expiration) !== 0;
export const mayContainExpirations = (log: Log): boolean => log.attributes?.has(HAS_EXPIRATIONS) ?? false;

export function recordExpiration(log: Log, durable: boolean): void {
  if ((log.attributes?.get(HAS_EXPIRATIONS) ?? -1) < Number(durable))
    log.setAttribute(HAS_EXPIRATIONS, Number(durable), durable);
}

/** Message TTL, which acts at the head of a queue. */
export class Expiry {
  queueTtl = Infinity;
  /** Set while the timer covers the current head, whose expiry then need not be checked again. */
  coversHead = false;
  private readonly timer: WallClockTimer;

  constructor(onDue: () => void) {
    this.timer = new WallClockTimer(() => {
      this.coversHead = false;
      onDue();
    });
  }

  hasExpired(entry: Entry, now: number): boolean {
    return this.getExpiryTime(entry) <= now;
  }

  scheduleExpiry(head: Entry): void {
    this.coversHead = true;
    this.timer.advanceTo(this.getExpiryTime(head));
  }

  stop(): void {
    this.timer.setDueTime(Infinity);
  }

  private getExpiryTime(entry: Entry): number {
    return getRecordTime(entry) + Math.min(this.queueTtl, getExpirationMs(entry));
  }
}
