import type { Delivery, DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { SlicedJob } from '../../runtime/sliced-job.ts';
import { createUnknownTagError, SETTLEMENT_BATCH_SIZE, type UnackedDeliveries } from './unacked-deliveries.ts';

type Acknowledgement = { tag: number; multiple: boolean; outcome: DeliveryOutcome };
export type AcknowledgedDelivery = { delivery: Delivery; outcome: DeliveryOutcome };

/**
 * The acks, nacks and rejects of one transaction. Their deliveries stay in `UnackedDeliveries` until the commit, so
 * that neither a multiple ack nor a rollback takes time for each delivery.
 */
export class UncommittedAcks {
  private readonly acknowledgements: Acknowledgement[] = [];
  private readonly singleTags = new Set<number>();
  private lastMultipleTag = 0;
  private readonly unacked: UnackedDeliveries;

  constructor(unacked: UnackedDeliveries) {
    this.unacked = unacked;
  }

  includes(tag: number): boolean {
    return tag <= this.lastMultipleTag || this.singleTags.has(tag);
  }

  add(tag: number, multiple: boolean, outcome: DeliveryOutcome): void {
    const isAll = multiple && tag === 0;
    const lastTag = isAll ? this.unacked.lastTag : tag;
    if (isAll && lastTag === this.lastMultipleTag) return;
    if (!isAll) this.unacked.requireTag(tag);
    if (!isAll && this.includes(tag)) throw createUnknownTagError(tag);
    if (multiple) this.lastMultipleTag = lastTag;
    else this.singleTags.add(tag);
    this.acknowledgements.push({ tag: lastTag, multiple, outcome });
  }

  /** Moves the acknowledged deliveries from `unacked` to `removed`, in the order of their acknowledgements. */
  *removeDeliveries(removed: AcknowledgedDelivery[]): SlicedJob {
    const { unacked } = this;
    for (const { tag: lastTag, multiple, outcome } of this.acknowledgements) {
      for (let tag = unacked.findTag(multiple ? 1 : lastTag); tag <= lastTag; tag = unacked.findTag(tag + 1)) {
        const removedCount = removed.push({ delivery: unacked.remove(tag)!, outcome });
        if (removedCount % SETTLEMENT_BATCH_SIZE === 0) yield SETTLEMENT_BATCH_SIZE;
        if (!multiple) break;
      }
    }
  }
}
