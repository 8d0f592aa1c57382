import type { MessageCounters } from '../../broker/counters.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { ContentWriter } from './content-writer.ts';

type PublishGroup = { tracker: ConfirmTracker; isDone: boolean; lastTag: number; next: PublishGroup | undefined };

/** Numbers a channel's publishes and confirms them in order, a whole group with one frame. */
export class ConfirmSequencer {
  lastTag = 0;
  /** Called after each ack or nack is written. */
  listener: { onConfirm(tag: number): void } | undefined = undefined;
  private confirmedTag = 0;
  private firstGroup: PublishGroup | undefined = undefined;
  private lastGroup: PublishGroup | undefined = undefined;
  private isStopped = false;
  private readonly writer: ContentWriter;
  private readonly counters: readonly MessageCounters[];

  constructor(writer: ContentWriter, counters: readonly MessageCounters[]) {
    this.writer = writer;
    this.counters = counters;
  }

  get unconfirmedCount(): number {
    return this.lastTag - this.confirmedTag;
  }

  /** `tracker` covers every publish since the last call. */
  addGroup(tracker: ConfirmTracker): void {
    const { lastTag } = this;
    const group: PublishGroup = { tracker, isDone: false, lastTag, next: undefined };
    const publishCount = lastTag - (this.lastGroup?.lastTag ?? this.confirmedTag);
    for (const counters of this.counters) counters.publishedForConfirm += publishCount;
    if (publishCount === 0) return;
    if (this.lastGroup) this.lastGroup.next = group;
    else this.firstGroup = group;
    this.lastGroup = group;
    tracker.close(() => {
      group.isDone = true;
      if (!this.isStopped) this.confirmCompletedGroups();
    });
  }

  stop(): void {
    this.isStopped = true;
  }

  private confirmCompletedGroups(): void {
    for (let group = this.firstGroup; group?.isDone; group = this.firstGroup = group.next) {
      const { tracker, lastTag, next } = group;
      if (!next) this.lastGroup = undefined;
      if (tracker.failed) this.confirmUpTo(lastTag, false);
      else if (tracker.nackedTags) this.confirmMixedRange(lastTag, tracker.nackedTags);
      else if (!next?.isDone || next.tracker.failed || next.tracker.nackedTags) this.confirmUpTo(lastTag, true);
    }
  }

  private confirmMixedRange(lastTag: number, nackedTags: Set<number>): void {
    for (let tag = this.confirmedTag + 1; tag <= lastTag; tag++) {
      if (tag === lastTag || nackedTags.has(tag) !== nackedTags.has(tag + 1))
        this.confirmUpTo(tag, !nackedTags.has(tag));
    }
  }

  private confirmUpTo(tag: number, isAck: boolean): void {
    const count = tag - this.confirmedTag;
    this.confirmedTag = tag;
    this.writer.writeConfirm(isAck, tag, count > 1);
    if (isAck) for (const counters of this.counters) counters.confirmed += count;
    this.listener?.onConfirm(tag);
  }
}
