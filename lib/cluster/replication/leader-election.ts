import {
  type Assignment,
  findReplicaId,
  createNextAssignment,
  getReplicaNode,
  excludeFailingReplicas,
} from './assignment.ts';
import type { Replica } from './replica.ts';

/** The election delay for each candidate that ranks higher. */
const CANDIDATE_DELAY_MS = 400;
/** When all nodes start together, the first waits this long for the others, or it would lead every queue. */
const STARTUP_DELAY_MS = 3000;
/** The delay after one contested takeover. It doubles with each further one. */
const MIN_BACKOFF_MS = 2000;
const MAX_BACKOFF_MS = 60_000;
/** The backoff is reset after this long without a contested takeover. */
const BACKOFF_RESET_MS = 3 * MAX_BACKOFF_MS;

/** Decides when a follower proposes itself as leader. */
export class LeaderElection {
  private readonly replica: Replica;
  private leaderlessSince: number | undefined = undefined;
  private hasSeenLeader = false;
  /** A takeover is contested if the old leader is online and stays in sync, because it can then take over in turn. */
  private hasContestedEpoch = false;
  private backoffMs = 0;
  private backoffResetAt = 0;

  constructor(replica: Replica) {
    this.replica = replica;
  }

  beginEpoch(): void {
    this.leaderlessSince = undefined;
    if (!this.hasContestedEpoch) return;
    this.hasContestedEpoch = false;
    this.backoffMs = Math.min(Math.max(MIN_BACKOFF_MS, 2 * this.backoffMs), MAX_BACKOFF_MS);
    this.backoffResetAt = this.replica.environment.now() + BACKOFF_RESET_MS;
  }

  /** Returns the assignment to propose, if this replica's election delay has elapsed. */
  computeProposal(): Assignment | undefined {
    const { replica } = this;
    const { environment, assignment } = replica;
    const { leader, run, inSync, minInSync } = assignment;
    const peer = environment.getPeer(leader);
    const hasRestarted = leader === environment.self.node || (peer !== undefined && peer.run !== run);
    this.hasSeenLeader ||= hasRestarted || peer !== undefined;
    if (!replica.isInSync() || !(hasRestarted || environment.isUnreachable(leader)))
      return (this.leaderlessSince = undefined);
    const mayBeRunning = !hasRestarted && environment.isOnline(leader);
    if (mayBeRunning && !this.canImproveService()) return (this.leaderlessSince = undefined);

    const remaining = excludeFailingReplicas(inSync, minInSync, (replicaId) =>
      environment.isUnreachable(getReplicaNode(replicaId)),
    );
    const isContested = mayBeRunning && findReplicaId(leader, remaining) !== undefined;
    if (environment.now() >= this.backoffResetAt) this.backoffMs = 0;
    const isConnected = (node: string): boolean =>
      node === environment.self.node || environment.getPeer(node) !== undefined;
    const candidates = replica.ports.rankCandidates(inSync.map(getReplicaNode).filter(isConnected));
    this.leaderlessSince ??= environment.now();
    const since = this.hasSeenLeader ? this.leaderlessSince : Math.max(this.leaderlessSince, STARTUP_DELAY_MS);
    if (
      environment.now() - since <
      CANDIDATE_DELAY_MS * candidates.indexOf(environment.self.node) + (isContested ? this.backoffMs : 0)
    ) {
      environment.scheduleNextTick(replica.reconcile);
      return undefined;
    }
    this.hasContestedEpoch ||= isContested;
    return {
      ...createNextAssignment(assignment, environment.self),
      inSync: [...new Set([replica.replicaId, ...remaining])],
    };
  }

  /**
   * Whether this node reaches `minInSync` replicas, and by their reports the leader does not. A leader that does will
   * confirm without this replica, and this node's clients reach it through a relay.
   */
  private canImproveService(): boolean {
    const { environment, assignment } = this.replica;
    const { leader, run, copies: replicaNodes, minInSync } = assignment;
    const reports = replicaNodes
      .map((node) => environment.getReportedPeers(node))
      .filter((peers) => peers !== undefined);
    const followerCount = reports.filter((peers) =>
      peers.some((peer) => peer.node === leader && peer.run === run),
    ).length;
    const canLeaderConfirm = followerCount > 0 && 1 + followerCount >= minInSync;
    return 1 + reports.length >= minInSync && !canLeaderConfirm;
  }
}
