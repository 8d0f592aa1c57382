import type { Log } from '../../storage/log/log.ts';
import { getRecordTime } from '../../storage/record.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { parseIntervalMs } from '../../broker/arguments.ts';
import { WallClockTimer } from '../../runtime/wall-clock-timer.ts';
import { guardCallback } from '../common/fault-boundary.ts';
import type { QueueSettings } from '../../broker/policies/queue-settings.ts';
import type { StreamState } from './cursor.ts';

const MAX_REMOVALS_PER_ITERATION = 32_768;
/** Messages that expire in succession are removed in batches, and not by a timer each. */
const AGE_BATCH_MS = 250;

/** Removes the oldest messages of a stream by `max-age` and `max-length-bytes`. */
export class Retention {
  private maxAgeMs = Infinity;
  private maxBytes = Infinity;
  /** Whether the timer covers the oldest message, which then need not be read for its age. */
  private coversOldest = false;
  private readonly stream: StreamState;
  private readonly recheck: () => void;
  private readonly timer: WallClockTimer;

  constructor(stream: StreamState) {
    this.stream = stream;
    this.recheck = guardCallback(stream.log.queue, () => {
      this.coversOldest = false;
      this.enforce();
    });
    this.timer = new WallClockTimer(this.recheck);
  }

  configure(settings: QueueSettings): void {
    const { 'max-age': maxAge, 'max-length-bytes': maxBytes = Infinity } = settings;
    this.maxAgeMs = maxAge === undefined ? Infinity : parseIntervalMs(maxAge);
    this.maxBytes = maxBytes;
    this.timer.setDueTime(Infinity);
    this.recheck();
  }

  stop(): void {
    this.configure({});
  }

  /** Call when more messages have become durable. */
  enforce(): void {
    const { log } = this.stream;
    if (log.bodyBytes > this.maxBytes || (this.maxAgeMs < Infinity && !this.coversOldest)) this.trim(log);
  }

  private trim(log: Log): void {
    const { highWatermarkOffset } = this.stream;
    const now = Date.now();
    const from = log.findFirstSequence(0);
    let to = from;
    let bytes = 0;
    for (
      let entry;
      to < highWatermarkOffset && (entry = log.read(to, this.recheck)) && entry.sequence < highWatermarkOffset;
    ) {
      const expiresAt = getRecordTime(entry) + this.maxAgeMs;
      // The newest durable message stays whatever its size, or a large one would go before anyone could read it.
      const isExcess = log.bodyBytes - bytes > this.maxBytes && entry.sequence < highWatermarkOffset - 1;
      const isRetained = expiresAt > now && !isExcess;
      if (isRetained || to - from >= MAX_REMOVALS_PER_ITERATION || !spendWork(1)) {
        this.coversOldest = true;
        if (isRetained) this.timer.advanceTo(Math.max(expiresAt, now + AGE_BATCH_MS));
        else deferWork(this.recheck);
        break;
      }
      to = entry.sequence + 1;
      bytes += entry.bodyBytes;
    }
    if (to > from) log.settleRange(from, to, bytes);
  }
}
