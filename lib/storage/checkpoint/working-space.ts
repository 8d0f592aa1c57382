import type { DiskBudget } from '../io/disk-budget.ts';
import { MIN_CATALOG_FREE_BYTES } from '../retry.ts';
import type { ReserveFile } from '../io/reserve-file.ts';

/** Left for the catalog and for the journal's acknowledgements. */
const MARGIN_BYTES = 1.5 * MIN_CATALOG_FREE_BYTES;

/** The disk space that checkpoints and compaction may use. They free space, so they may pass the budget and use the reserve. */
export class WorkingSpace {
  private readonly budget: DiskBudget;
  private readonly reserve: ReserveFile | undefined;
  private readonly journalBytes: number;

  constructor(budget: DiskBudget, reserve: ReserveFile | undefined, journalBytes: number) {
    this.budget = budget;
    this.reserve = reserve;
    this.journalBytes = journalBytes;
  }

  get bytes(): number {
    return this.budget.freeBytes + (this.reserve?.releasableBytes ?? 0) - MARGIN_BYTES;
  }

  /** For work that frees no space, and so must not block publishers. */
  get spareBytes(): number {
    return Math.min(this.bytes, this.budget.headroomBytes);
  }

  /** Whether to reclaim space early: publishers are blocked, or another journal file would not fit. */
  get isLow(): boolean {
    return this.budget.isLow || this.bytes < this.journalBytes;
  }
}
