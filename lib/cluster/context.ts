import type { Store } from '../storage/store.ts';
import type { Logger } from '../support/logger.ts';
import type { Clock } from '../runtime/clock.ts';
import type { Keyspace } from './etcd/keyspace.ts';
import type { EtcdMonitor } from './etcd/monitor.ts';
import type { Peers } from './transport/peers.ts';
import type { Incarnation } from './replication/assignment.ts';
import type { Assignments } from './metadata/assignments.ts';
import type { DefinitionTable } from './metadata/definition-table.ts';
import type { Members } from './membership/members.ts';
import type { RollbackGuard } from './membership/rollback-guard.ts';
import type { Tombstones } from './metadata/tombstones.ts';

/** The dependencies shared by all components of a cluster node. */
export type ClusterContext = {
  self: Incarnation;
  store: Store;
  log: Logger;
  clock: Clock;
  keyspace: Keyspace;
  etcdMonitor: EtcdMonitor;
  guard: RollbackGuard;
  peers: Peers;
  members: Members;
  assignments: Assignments;
  definitions: DefinitionTable;
  tombstones: Tombstones;
};

/** Returns the current incarnation of `node`, if it is this node or is connected. */
export const getConnectedNode = ({ self, peers }: ClusterContext, node: string): Incarnation | undefined =>
  node === self.node ? self : peers.getPeer(node);

/** Whether the process `run` of `node` is this one, is linked, or holds its lease and is not known to have ended. */
export function mayBeRunning(context: ClusterContext, node: string, run: string): boolean {
  if (context.peers.isConnectionRefused(node)) return false;
  return getConnectedNode(context, node)?.run === run || context.members.online.get(node)?.run === run;
}
