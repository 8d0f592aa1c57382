import type { Log } from '../../storage/log/log.ts';
import type { LeaderState } from './leader-state.ts';

/** One change costs a follower about as much time as this many bytes. */
const CHANGE_COST_BYTES = 200;
/** A follower that lags by more than this does not become required for confirms, so older boundaries are dropped. */
const MAX_RETAINED_BYTES = 256 << 20;

/** The leader's state between two iterations. A log that is absent from `ends` had no record yet. */
export type RoundBoundary = { version: number; bytes: number; ends: Map<Log, number> };

/**
 * The points at which a round may end before the end of the logs. A required follower applies each round in one
 * iteration, so without them it would stall on the backlog from a period in which it was unavailable or slow.
 */
export class RoundBoundaries {
  private boundaries: RoundBoundary[] = [];
  private nextBoundaryCost: number;
  private readonly leader: LeaderState;

  constructor(leader: LeaderState) {
    this.leader = leader;
    this.nextBoundaryCost = leader.environment.roundBytes;
  }

  /** Call after each append. */
  scheduleBoundaryIfDue(): void {
    if (this.totalCost < this.nextBoundaryCost) return;
    this.nextBoundaryCost = Infinity;
    this.leader.environment.scheduleEndOfIteration(() => this.add());
  }

  /** Returns the first boundary past `bytes` appended bytes. */
  findNextBoundary(bytes: number): RoundBoundary | undefined {
    return this.boundaries.find((boundary) => boundary.bytes > bytes);
  }

  private get totalCost(): number {
    return this.leader.appendedBytes + this.leader.version * CHANGE_COST_BYTES;
  }

  private add(): void {
    const { version, appendedBytes, durableBytes, sessions, store, environment } = this.leader;
    const expiredBytes = Math.max(
      Math.min(durableBytes, ...sessions.map((session) => session.flushedBytes)),
      durableBytes - MAX_RETAINED_BYTES,
    );
    const ends = new Map(Array.from(store.logs.values(), (log) => [log, log.nextSequence]));
    this.boundaries = [
      ...this.boundaries.filter(({ bytes }) => bytes > expiredBytes),
      { version, bytes: appendedBytes, ends },
    ];
    this.nextBoundaryCost = this.totalCost + environment.roundBytes;
  }
}
