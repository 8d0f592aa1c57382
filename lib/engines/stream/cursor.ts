import { CounterHeader } from '../../message/properties.ts';
import type { Entry } from '../../storage/log/entry.ts';
import type { Log } from '../../storage/log/log.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import { HighWatermark } from '../common/high-watermark.ts';
import type { StreamFilter } from './stream-filter.ts';

const MAX_READS_PER_ITERATION = 8192;

export const OFFSET_HEADER = 'x-stream-offset';
export const offsetHeader = new CounterHeader(OFFSET_HEADER);

/** The state that a stream shares with its consumers and groups. */
export class StreamState {
  readonly log: Log;
  readonly highWatermark: HighWatermark;
  /** False while the stream is paused, and once it has stopped. */
  isOpen = true;
  delivered = 0;
  redelivered = 0;
  acknowledged = 0;

  /** `onDurable` is called when `highWatermarkOffset` has advanced. */
  constructor(log: Log, onDurable: () => void) {
    this.log = log;
    this.highWatermark = new HighWatermark(log, onDurable);
  }

  /** Messages from this offset on are not durable yet, so they are not visible. */
  get highWatermarkOffset(): number {
    return this.highWatermark.value;
  }
}

/** Iterates over the durable messages of a stream that match a filter. */
export class Cursor {
  /** Every message before this offset has been read or skipped. */
  offset: number;
  filter: StreamFilter | undefined = undefined;
  private remainingReads = MAX_READS_PER_ITERATION;
  private readonly stream: StreamState;
  private readonly resume: () => void;

  /** `resume` is called when a `readNext` that waited for the disk, or yielded, can continue. It must not throw. */
  constructor(stream: StreamState, offset: number, resume: () => void) {
    this.stream = stream;
    this.offset = offset;
    this.resume = resume;
  }

  readNext(): Entry | undefined {
    const { log, highWatermarkOffset } = this.stream;
    while (this.offset < highWatermarkOffset && this.remainingReads > 0) {
      if (!spendWork(1)) {
        deferWork(this.resume);
        break;
      }
      if (--this.remainingReads === 0) deferWork(this.resetReadBudget);
      const entry = log.read(this.offset, this.resume);
      if (!entry || entry.sequence >= highWatermarkOffset) return undefined;
      this.offset = entry.sequence + 1;
      if (!this.filter || this.filter.matches(entry)) return entry;
    }
    return undefined;
  }

  private readonly resetReadBudget = (): void => {
    this.remainingReads = MAX_READS_PER_ITERATION;
    this.resume();
  };
}
