import { SESSION_PREFIX } from '../../auth/session-prefix.ts';
import type { Broker } from '../../broker/broker.ts';
import type { ClusterView } from '../../cluster/admin/cluster-view.ts';

export function createSingleNodeView({ node }: Broker): ClusterView {
  return {
    listOtherNodes: () => [],
    callNode: (otherNode) => Promise.reject(new Error(`no node '${otherNode}': this broker is not clustered`)),
    setRequestHandler: () => {},
    getLeader: () => node,
    isDown: () => false,
    refreshQueueStats: () => Promise.resolve(),
    createBackup: ({ store }) => store.createBackupStream([SESSION_PREFIX]),
  };
}
