import { AmqpError } from '../../message/amqp-error.ts';
import { defineRpc, type Rpc } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';

/**
 * Rejects if the node cannot synchronize a new replica, or only by blocking publishers. The input is the name of the
 * queue's leader.
 */
export type MoveTargetCheck = Rpc<string, void>;

export function defineMoveTargetCheck({ context, replicaManager }: ClusterQueueManager): MoveTargetCheck {
  const { self, peers, store } = context;
  return defineRpc(peers, 'check move target', (leader: string) => {
    if (store.diskBudget.isLow) {
      throw new AmqpError('RESOURCE_ERROR', `node '${self.node}' has a disk alarm, and no space for another replica`);
    }
    if (leader !== self.node && !replicaManager.connectivity.getReportedPeers(leader)) {
      throw new AmqpError('RESOURCE_ERROR', `node '${self.node}' has no link to the queue's leader '${leader}'`);
    }
  });
}
