import type { QueueStore } from '../../storage/log/queue-store.ts';

/** The records that one leader appended to a log: from `first` up to the next term. */
export type Term = { id: number; first: number };

type LogHistory = { terms: Term[]; next: number };

const TERMS_LOG_PREFIX = 'terms:';
const CORRUPTION_LOG_NAME = 'damaged';

const getTermEnd = ({ terms, next }: LogHistory, index: number): number =>
  Math.min(next, terms.at(index + 1)?.first ?? next);

/** Returns the sequence below which two replicas of a log have the same records at the same sequences. */
export function computeCommonPrefixEnd(local: LogHistory, remote: LogHistory): number {
  for (let index = remote.terms.length - 1; index >= 0; index--) {
    const localIndex = local.terms.findIndex(({ id }) => id === remote.terms[index].id);
    if (localIndex >= 0) return Math.min(getTermEnd(local, localIndex), getTermEnd(remote, index));
  }
  return 0;
}

/**
 * A replica's terms and corruption flag. They are stored as attributes in the same journal as the records, and so are
 * consistent with them.
 */
export class TermHistory {
  private readonly store: QueueStore;
  private readonly durable: boolean;

  constructor(store: QueueStore, durable: boolean) {
    this.store = store;
    this.durable = durable;
  }

  /** Whether this replica has lost unsettled records. */
  get isCorrupt(): boolean {
    return this.store.logs.has(CORRUPTION_LOG_NAME);
  }

  set isCorrupt(isCorrupt: boolean) {
    if (isCorrupt) this.store.getOrCreateLog(CORRUPTION_LOG_NAME).setAttribute(-1, 1, this.durable);
    else this.store.dropLog(CORRUPTION_LOG_NAME);
  }

  getTerms(logName: string): Term[] {
    const attributes = this.store.logs.get(TERMS_LOG_PREFIX + logName)?.attributes ?? [];
    return Array.from(attributes, ([key, id]) => ({ id, first: -key - 1 })).sort((a, b) => a.first - b.first);
  }

  setTerms(logName: string, terms: Term[]): void {
    if (JSON.stringify(terms) === JSON.stringify(this.getTerms(logName))) return;
    this.store.dropLog(TERMS_LOG_PREFIX + logName);
    for (const { id, first } of terms)
      this.store.getOrCreateLog(TERMS_LOG_PREFIX + logName).setAttribute(-first - 1, id, this.durable);
  }

  /** Starts a term at `next`, and removes the terms that ended before the sequence `oldest`. */
  beginTerm(logName: string, id: number, next: number, oldest: number): void {
    const past = this.getTerms(logName).filter(({ first }) => first < next);
    const needed = past.filter((_term, index) => (past.at(index + 1)?.first ?? Infinity) > Math.min(oldest, next));
    this.setTerms(logName, [...needed, { id, first: needed.length > 0 ? next : 0 }]);
  }
}
