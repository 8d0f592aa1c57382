import { type Assignment, findReplicaId, getReplicaNode, excludeFailingReplicas } from './assignment.ts';
import type { LeaderState } from './leader-state.ts';

/** A follower that confirms have required since `version`. `proposedAtRevision` is set while etcd may yet add it. */
type PendingIsrMember = { version: number; proposedAtRevision: number | undefined };

const haveSameItems = (a: string[], b: string[]): boolean =>
  a.length === b.length && a.every((item) => b.includes(item));

/**
 * Expands and shrinks the in-sync replica set (ISR). Confirms wait for every replica that etcd lists or may come to
 * list: a follower is required before it is added, and until it has been removed.
 */
export class IsrManager {
  private readonly pendingMembers = new Map<string, PendingIsrMember>();
  private readonly leader: LeaderState;

  constructor(leader: LeaderState) {
    this.leader = leader;
  }

  getRequiredReplicas(): string[] {
    const { inSync } = this.leader.assignment;
    return this.pendingMembers.size === 0 ? inSync : [...inSync, ...this.pendingMembers.keys()];
  }

  /** Returns the nodes of the followers that could become leader now. */
  getSuccessors(): string[] {
    const { assignment, replicaId: localReplicaId } = this.leader;
    return assignment.inSync
      .filter((replicaId) => replicaId !== localReplicaId && !this.isFailing(replicaId))
      .map(getReplicaNode);
  }

  /** Call before `next` is sent to etcd. */
  recordProposal(next: Assignment): void {
    for (const [replicaId, pendingMember] of this.pendingMembers) {
      if (next.inSync.includes(replicaId)) pendingMember.proposedAtRevision = this.leader.current.revision;
    }
  }

  reconcile(): Assignment | undefined {
    const { assignment, ports, replicaId: localReplicaId } = this.leader;
    this.reconcilePendingMembers();
    const desired = ports.getDesiredPlacement(assignment);
    const intact = [
      ...assignment.inSync.filter((replicaId) => !this.hasLostData(replicaId)),
      ...this.getReadyMembers(),
    ];
    const reached = Math.max(assignment.minInSync, intact.length);
    const minInSync = desired.isStrict ? desired.minInSync : Math.min(desired.minInSync, reached);
    let inSync = excludeFailingReplicas(intact, minInSync, (replicaId) => this.isFailing(replicaId));
    // A replica outside the desired placement stays until its replacements are in sync.
    if (desired.copies.every((node) => findReplicaId(node, inSync))) {
      inSync = inSync.filter(
        (replicaId) => replicaId === localReplicaId || desired.copies.includes(getReplicaNode(replicaId)),
      );
    }
    const replicaNodes = [...new Set([...desired.copies, ...inSync.map(getReplicaNode)])];
    // Any write determines whether an earlier one, whose response was lost, can still take effect.
    const isInDoubt = this.pendingMembers.values().some(({ proposedAtRevision }) => proposedAtRevision !== undefined);
    const isSame =
      minInSync === assignment.minInSync &&
      haveSameItems(inSync, assignment.inSync) &&
      haveSameItems(replicaNodes, assignment.copies);
    return isSame && !isInDoubt
      ? this.excludeIncompleteReplica()
      : { ...assignment, inSync, copies: replicaNodes, minInSync };
  }

  /**
   * A replica with missing records must resynchronize. It lacks only validly removed records, so that waits until all
   * other replicas are healthy.
   */
  private excludeIncompleteReplica(): Assignment | undefined {
    const { assignment, sessions } = this.leader;
    const { inSync, copies: replicaNodes } = assignment;
    const incomplete = sessions.find((session) => session.isMissingRecords);
    if (!incomplete || this.getSuccessors().length < replicaNodes.length - 1) return undefined;
    if (sessions.some((session) => session.flushedVersion === 0)) return undefined;
    return { ...assignment, inSync: inSync.filter((replicaId) => replicaId !== incomplete.replicaId) };
  }

  private reconcilePendingMembers(): void {
    const { current, assignment, sessions } = this.leader;
    for (const [replicaId, pendingMember] of this.pendingMembers) {
      if (pendingMember.proposedAtRevision === current.revision) continue;
      pendingMember.proposedAtRevision = undefined;
      const isRemoved = !assignment.copies.includes(getReplicaNode(replicaId)) || this.isFailing(replicaId);
      if (isRemoved || assignment.inSync.includes(replicaId)) this.pendingMembers.delete(replicaId);
    }
    for (const { replicaId, isCaughtUp } of sessions) {
      if (!isCaughtUp || this.getRequiredReplicas().includes(replicaId!) || this.isFailing(replicaId!)) continue;
      this.pendingMembers.set(replicaId!, { version: this.leader.requestFlush(), proposedAtRevision: undefined });
    }
  }

  private getReadyMembers(): string[] {
    const { leader } = this;
    const ready = [...this.pendingMembers].filter(
      ([replicaId, { version }]) =>
        !this.isFailing(replicaId) && leader.getSession(getReplicaNode(replicaId))!.flushedVersion >= version,
    );
    // The leader's own term must be flushed, or after its restart the follower's records would count as divergent.
    return leader.flushedVersion > 0 ? ready.map(([replicaId]) => replicaId) : [];
  }

  private hasLostData(replicaId: string): boolean {
    return (
      this.leader.replica.isReplicaLost(replicaId) ||
      (this.leader.getSession(getReplicaNode(replicaId))?.isCorrupt ?? false)
    );
  }

  private isFailing(replicaId: string): boolean {
    if (replicaId === this.leader.replicaId) return false;
    const session = this.leader.getSession(getReplicaNode(replicaId));
    if (!session)
      return this.pendingMembers.has(replicaId) || this.leader.environment.isUnreachable(getReplicaNode(replicaId));
    return session.hasTimedOut || this.hasLostData(replicaId);
  }
}
