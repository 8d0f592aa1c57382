import type { ClusterControl } from './status-types.ts';
import type { ClusterView, ManagementRequest } from './cluster-view.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { ClusterBackup } from '../backup/cluster-backup.ts';
import { defineRpc } from '../transport/rpc.ts';
import type { ClusterQueueManager } from '../queues/cluster-queue-manager.ts';
import type { StatsCollector } from './stats-collector.ts';

/** Creates the `ClusterView` that the HTTP API uses. */
export function createManagementView(
  host: ClusterQueueManager,
  statsCollector: StatsCollector,
  control: ClusterControl,
): ClusterView {
  const { self, peers, members } = host.context;
  const backup = new ClusterBackup(host);
  let handleRequest = (_request: ManagementRequest): Promise<unknown> =>
    Promise.reject(new AmqpError('RESOURCE_ERROR', `node '${self.node}' is starting`));
  return {
    control,
    listOtherNodes: () =>
      members.names.filter((name) => name !== self.node).map((name) => ({ name, running: !!peers.getPeer(name) })),
    callNode: defineRpc(peers, 'management', (request: ManagementRequest) => handleRequest(request)),
    setRequestHandler: (handler) => (handleRequest = handler),
    getLeader: (queue) => host.queues.get(queue.definition.id)?.assignment.leader ?? '',
    isDown: (queue) => host.queues.get(queue.definition.id)?.isDown ?? false,
    refreshQueueStats: () => statsCollector.refreshStats(),
    createBackup: (broker) => backup.generateFrames(() => broker.createSnapshot()),
  };
}
