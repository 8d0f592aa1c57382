import { defineRpc, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueue } from '../queues/cluster-queue.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import { createUnknownOutcomeError, requireWritableEtcd } from '../etcd/write-probe.ts';

const TRANSFER_TIMEOUT_MS = 5000;

type Move = [id: string, to: string];

/** Requests leadership transfers from the leaders on any node, and waits for them. */
export class LeadershipTransfers {
  private readonly host: ClusterQueueManager;
  private readonly requestTransfers: Rpc<Move[], number>;

  constructor(host: ClusterQueueManager) {
    this.host = host;
    this.requestTransfers = defineRpc(host.context.peers, 'hand over', (moves: Move[]) =>
      this.transferLocalLeaders(moves),
    );
  }

  /** Resolves to the number of queues in `moves` whose leadership reached the target node. */
  async moveLeaders(moves: Map<ClusterQueue, string>): Promise<number> {
    const byLeader = new Map<string, Move[]>();
    for (const [{ id, assignment }, to] of moves) {
      if (!byLeader.has(assignment.leader)) byLeader.set(assignment.leader, []);
      byLeader.get(assignment.leader)!.push([id, to]);
    }
    const epochs = Array.from(moves.keys(), (queue) => [queue, queue.assignment.epoch] as const);
    const counts = await Promise.all(
      Array.from(byLeader, ([leader, leaderMoves]) => this.requestTransfers(leader, leaderMoves)),
    );
    const transferredCount = counts.reduce((sum, count) => sum + count, 0);
    const countObservedTransfers = (): number =>
      epochs.filter(([queue, epoch]) => queue.assignment.epoch > epoch).length;
    await this.host.reassigned.waitUntil(() => countObservedTransfers() >= transferredCount, TRANSFER_TIMEOUT_MS);
    return transferredCount;
  }

  /** Waits for this node's transfers of `queues`. Returns early if none completes within `TRANSFER_TIMEOUT_MS`. */
  async waitForTransfers(queues: ClusterQueue[]): Promise<void> {
    const isInProgress = ({ replicaController, queue }: ClusterQueue): boolean =>
      replicaController?.leader?.hasEnded === true && !queue.isDeleted;
    let moving = queues.filter(isInProgress);
    for (let count = Infinity; moving.length > 0 && moving.length < count;) {
      count = moving.length;
      await this.host.reassigned.waitUntil(
        () => (moving = moving.filter(isInProgress)).length < count,
        TRANSFER_TIMEOUT_MS,
      );
    }
  }

  private async transferLocalLeaders(moves: Move[]): Promise<number> {
    const { queues, context } = this.host;
    // A leader that steps down while etcd is unavailable leaves its queue leaderless until etcd recovers.
    await requireWritableEtcd(context);
    const started = moves.flatMap(([id, to]) => {
      const queue = queues.get(id);
      return queue?.replicaController?.transferLeadership(to) ? [{ queue, to, epoch: queue.assignment.epoch }] : [];
    });
    await this.waitForTransfers(started.map(({ queue }) => queue));
    // The caller will report these as failed, so this node keeps the queue instead of retrying the transfer.
    const timedOut = started.filter(({ queue, epoch }) => queue.assignment.epoch === epoch && !queue.queue.isDeleted);
    for (const { queue } of timedOut) queue.replicaController?.replica.transferLeadership(context.self.node);
    if (timedOut.length > 0) throw createUnknownOutcomeError('the change of leader');
    return started.filter(({ queue, to }) => queue.assignment.leader === to).length;
  }
}
