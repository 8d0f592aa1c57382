import type { ClusterContext } from '../context.ts';

const TOMBSTONE_SWEEP_MS = 2000;

/** The online node with the lowest name compacts etcd and deletes tombstones. Both tolerate concurrent runs. */
export function startEtcdMaintenance({
  self,
  log,
  clock,
  keyspace,
  etcdMonitor,
  members,
  tombstones,
}: ClusterContext): void {
  const isCoordinator = (): boolean => members.online.keys().every((node) => node >= self.node);
  let isSweeping = false;
  etcdMonitor.isCoordinator = isCoordinator;
  clock.scheduleInterval(TOMBSTONE_SWEEP_MS, () => {
    if (isSweeping || !isCoordinator() || keyspace.client.unavailableReason) return;
    isSweeping = true;
    void tombstones
      .deleteObsoleteKeys(keyspace, members.names)
      .catch((error: unknown) => log.debug({ err: error }, 'tombstones could not be deleted'))
      .finally(() => (isSweeping = false));
  });
}
