import type { Assignment, Incarnation, VersionedAssignment } from './assignment.ts';
import type { Records, LeaderMessage } from './messages.ts';
import type { CatchUpThrottle } from './catch-up-throttle.ts';

/** Replication does no I/O and reads no clock except through this interface, which a simulation can implement. */

export interface ReplicationEnvironment {
  readonly self: Incarnation;
  /** The approximate number of bytes that a follower should apply in one iteration. */
  readonly roundBytes: number;
  /** Milliseconds, excluding the stalls of this process. */
  now(): number;
  createRandomId(): number;
  /** Returns the incarnation of `node`, if its link is up. */
  getPeer(node: string): Incarnation | undefined;
  /** The nodes that `node` reports links with, if it has a link with this node in both directions. */
  getReportedPeers(node: string): readonly Incarnation[] | undefined;
  /** Whether the link to `node` has failed. False while it is first being established. */
  isUnreachable(node: string): boolean;
  /** Whether etcd counts the node as running. */
  isOnline(node: string): boolean;
  /** After returning false, calls `wake` once the link has capacity. */
  hasCapacity(node: string, wake: () => void): boolean;
  /** Returns the throttle for `node`, which all queues share. */
  getThrottle(node: string): CatchUpThrottle;
  /** Whether this node has too little free disk space to store records for a leader. */
  isDiskExhausted(): boolean;
  /** Calls `callback` once all local writes so far are flushed. */
  onFlushed(callback: () => void): void;
  /** Runs `task` at the end of this event-loop iteration. */
  scheduleEndOfIteration(task: () => void): void;
  /** Runs `task` at the next clock tick, once however often it is scheduled. */
  scheduleNextTick(task: () => void): void;
}

export type DesiredPlacement = {
  copies: string[];
  minInSync: number;
  /** Whether `minInSync` applies even while the first followers are being created. */
  isStrict: boolean;
};

/** The environment of one queue's replica. */
export interface QueuePorts {
  /** Messages to one node arrive in order, until the link fails. */
  send(node: string, message: LeaderMessage, records?: Records): void;
  /** Compare-and-swap. A success comes back through `Replica.update`; after a failure it may still take effect. */
  propose(next: Assignment, expected: VersionedAssignment, callback: () => void): void;
  getDesiredPlacement(current: Assignment): DesiredPlacement;
  /** In-sync nodes in the order in which they should try to take over. */
  rankCandidates(nodes: string[]): string[];
  /** Called when the assignment, or this node's role in it, has changed. */
  onChange(): void;
}
