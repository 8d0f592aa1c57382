import { PREPARED_EXCHANGE } from '../broker/routing/deferred-names.ts';
import type { DeletionConditions, ClusterCoordinator } from '../broker/cluster-coordinator.ts';
import { AmqpError } from '../message/amqp-error.ts';
import { ClusterTransaction } from './transactions/cluster-transaction.ts';
import { defineRpc, ignoreUnreachable } from './transport/rpc.ts';
import type { ClusterQueueManager } from './queues/cluster-queue-manager.ts';

type CloseRequest = { ids: string[]; only: DeletionConditions };

/** Implements the broker's cluster hooks for queue deletion and transactions. */
export function createClusterCoordinator({ context, queues }: ClusterQueueManager): ClusterCoordinator {
  const { self, store, keyspace, peers, members } = context;
  const callHasConsumers = defineRpc(
    peers,
    'consumers',
    (id: string) => queues.get(id)?.leaderResolver.consumers.isEmpty === false,
  );
  const callClose = defineRpc(peers, 'close', ({ ids, only: conditions }: CloseRequest) =>
    ids.flatMap((id) => {
      const queue = queues.get(id);
      return queue?.close(conditions) ? [[id, queue.assignment.epoch] as const] : [];
    }),
  );

  /** For a `node` that does not respond. A node that is starting or stopping counts as having no clients. */
  function mayHaveClients(node: string): boolean {
    const lease = members.online.get(node);
    return (
      !!lease &&
      lease.run === peers.getLastIncarnationId(node) &&
      lease.leaving !== 'stopping' &&
      !peers.isConnectionRefused(node)
    );
  }

  return {
    async mayHaveConsumers({ definition, partitions }) {
      // Every consumer of a partitioned queue subscribes to its first partition.
      const { id } = partitions.at(0)?.definition ?? definition;
      const nodes = definition.owner === undefined ? members.names : [self.node];
      const responses = nodes.map((node) => callHasConsumers(node, id).catch(() => mayHaveClients(node)));
      return (await Promise.all(responses)).includes(true);
    },

    async closeQueue({ partitions, resourceDescription, definition }, conditions) {
      if (definition.owner === undefined) keyspace.client.requireReachable();
      const unreachableNode = members.names.find((node) => !peers.getPeer(node) && mayHaveClients(node));
      if (unreachableNode !== undefined) {
        throw new AmqpError(
          'PRECONDITION_FAILED',
          `${resourceDescription} may be in use on node '${unreachableNode}', which cannot be reached`,
        );
      }
      const ids = partitions.map(({ definition }) => definition.id);
      const responses = [self.node, ...peers.nodes].map((node) =>
        callClose(node, { ids, only: conditions }).catch(ignoreUnreachable),
      );
      const epochs = new Map((await Promise.all(responses)).flatMap((response) => response ?? []));
      return () => ids.every((id) => epochs.get(id) === queues.get(id)?.assignment.epoch);
    },

    beginCommit({ internalQueues }, syncedQueues) {
      const coordinator = internalQueues.get(PREPARED_EXCHANGE);
      return new ClusterTransaction(store.arena, coordinator && queues.get(coordinator.definition.id), syncedQueues);
    },
  };
}
