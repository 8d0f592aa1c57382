import type { Log } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { findFirstRecordInGaps, type Gaps } from './gaps.ts';
import { computeCommonPrefixEnd, type TermHistory, type Term } from './term-history.ts';
import type { FollowerLog } from './messages.ts';

/** Below `commonPrefixEnd`, both replicas have the same records at the same sequences. `gaps` are the follower's. */
type ComparedLog = { log: Log; terms: Term[]; commonPrefixEnd: number; gaps: Gaps };

/** How a follower's logs differ from its leader's at the start of a replication session. */
export class LogDivergence {
  readonly logs: ComparedLog[];
  /** Whether the follower has appended records that the leader never had. */
  readonly isAhead: boolean;

  constructor(store: QueueStore, termHistory: TermHistory, followerLogs: FollowerLog[]) {
    const followerLogsByName = new Map(followerLogs.map((logState) => [logState.lane, logState]));
    this.logs = Array.from(store.logs, ([logName, log]) => {
      const terms = termHistory.getTerms(logName);
      const followerLog = followerLogsByName.get(logName) ?? { terms: [], next: 0, gaps: [] };
      return {
        log,
        terms,
        commonPrefixEnd: computeCommonPrefixEnd({ terms, next: log.nextSequence }, followerLog),
        gaps: followerLog.gaps,
      };
    });
    const prefixEndsByName = new Map(this.logs.map(({ log, commonPrefixEnd }) => [log.name, commonPrefixEnd]));
    this.isAhead = followerLogs.some(({ lane: logName, next }) => next > (prefixEndsByName.get(logName) ?? 0));
  }

  /** Whether the follower has removed records, under an earlier leader or as one, that this leader still stores. */
  get isMissingRecords(): boolean {
    return this.logs.some((comparedLog) => getCompletePrefixEnd(comparedLog) < comparedLog.commonPrefixEnd);
  }
}

/** Logs are append-only, so a follower can regain missing records only by truncating to this sequence. */
export const getCompletePrefixEnd = ({ gaps, log, commonPrefixEnd }: ComparedLog): number =>
  findFirstRecordInGaps(gaps, log, commonPrefixEnd);
