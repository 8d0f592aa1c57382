import { pinHiddenClass } from '../memory/hidden-class-pins.ts';
import type { Durability } from '../storage/log/queue-store.ts';
import type { Message } from '../message/message.ts';

/** Whatever a message can be routed to. */
export interface PublishTarget {
  /** Set on a target that is created for each route: the long-lived target that it forwards messages to. */
  readonly underlyingTarget?: PublishTarget;
  /** A queue that is deleted acks the publishes that were on their way to it. */
  readonly isDeleted?: boolean;
  publish(message: Message, tracker: ConfirmTracker): void;
}

/**
 * Tracks a group of publishes until each is durable or nacked. The publisher sets `tag` before each publish and calls
 * `close` after the last. The targets register what the confirm must wait for.
 */
export class ConfirmTracker {
  /** Whether anyone waits for the result. If not, targets may skip the bookkeeping. */
  readonly requiresConfirm: boolean;
  tag = 0;
  /** Tags that a target nacked. */
  nackedTags: Set<number> | undefined = undefined;
  /** Set when a wait for durability failed, so that none of the publishes can be confirmed. */
  failed = false;
  /** What the publisher should wait for before it sends more. */
  backpressure: Promise<void>[] | undefined = undefined;
  private hasLostLeader = false;
  private lastDurability: Durability | undefined = undefined;
  private durabilities: Set<Durability> | undefined = undefined;
  private pendingCount = 1;
  private onDone: (() => void) | undefined = undefined;

  constructor(requiresConfirm: boolean) {
    this.requiresConfirm = requiresConfirm;
    pinHiddenClass(this);
  }

  waitFor(durability: Durability): void {
    if (durability === this.lastDurability || !this.requiresConfirm) return;
    if (this.lastDurability) (this.durabilities ??= new Set([this.lastDurability])).add(durability);
    this.lastDurability = durability;
  }

  nack(tag = this.tag): void {
    if (this.requiresConfirm) (this.nackedTags ??= new Set()).add(tag);
  }

  /** Nacks because the queue has no leader. The message may have been enqueued nevertheless. */
  markInDoubt(tag = this.tag): void {
    this.hasLostLeader = true;
    this.nack(tag);
  }

  /** Whether a failure, and not a queue's own decision, prevented a confirm. */
  get isInDoubt(): boolean {
    return this.failed || this.hasLostLeader;
  }

  /** Keeps the tracker pending until `completePending`, for a target that confirms asynchronously. */
  addPending(): void {
    this.pendingCount++;
  }

  completePending(): void {
    if (--this.pendingCount === 0) this.onDone?.();
  }

  applyBackpressure(until: Promise<void>): void {
    if (this.backpressure?.at(-1) !== until) (this.backpressure ??= []).push(until);
  }

  /** Whether a write to `durability` in this same iteration is atomic with all of the publishes. */
  isAtomicWith(durability: Durability): boolean {
    const { lastDurability } = this;
    return (
      this.pendingCount === 1 &&
      !this.durabilities &&
      (!lastDurability || (lastDurability === durability && !durability.isReplicated))
    );
  }

  /** `onDone` may be called synchronously. */
  close(onDone: () => void): void {
    this.onDone = onDone;
    for (const durability of this.durabilities ?? (this.lastDurability ? [this.lastDurability] : [])) {
      this.addPending();
      durability.onDurable((isDurable) => {
        if (!isDurable) this.failed = true;
        this.completePending();
      });
    }
    this.completePending();
  }

  /** Closes the tracker, and resolves to whether every publish is durable. */
  waitUntilDurable(): Promise<boolean> {
    return new Promise((resolve) => this.close(() => resolve(!this.failed && !this.nackedTags)));
  }
}
