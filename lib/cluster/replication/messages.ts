import type { RecordRef } from '../../storage/record.ts';
import type { VersionedAssignment } from './assignment.ts';
import type { Gaps } from './gaps.ts';
import type { Term } from './term-history.ts';

/** The changes to one log. The lists are flat pairs, and the records follow the message in its frame. */
export type LogChanges = {
  lane: string;
  terms?: Term[];
  /** First sequence number and count. */
  runs: number[];
  /** Start and exclusive end. */
  settled: number[];
  settledBytes: number;
  /** Key and value. A value of null removes the key. */
  notes: (number | null)[];
  /** Every record below this sequence has been sent or is settled. */
  next: number;
  /** The leader's `bodyBytes`, present when the follower's should be equal. */
  bodyBytes?: number;
};

/** The version of a flush barrier within a round, which only ends a catch-up window. */
export const WINDOW_BARRIER_VERSION = 0;

export type LeaderMessage = { session: number; epoch: number } & (
  | ({ type: 'attach' } & VersionedAssignment)
  | { type: 'align'; lanes: { lane: string; keep: number; terms: Term[] }[] }
  | ({ type: 'changes' } & LogChanges)
  | { type: 'drop'; lane: string }
  /** The messages between `begin` and `commit` are applied atomically. */
  | { type: 'begin' | 'commit' }
  | { type: 'mark'; version: number }
);

export type FollowerLog = { lane: string; next: number; terms: Term[]; gaps: Gaps };
export type FollowerLogState = { holder: string; isDamaged: boolean; lanes: FollowerLog[] };

export type FollowerMessage = { session: number; epoch: number } & (
  | ({ type: 'holding' } & FollowerLogState)
  | { type: 'flushed'; version: number }
  | { type: 'detached' }
);

export type ReplyCallback = (message: FollowerMessage) => void;
export type Records = readonly RecordRef[];
