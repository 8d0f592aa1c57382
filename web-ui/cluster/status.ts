import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { ClusterStatus } from '../client/types.ts';

/** Returns undefined on a single node, or for a user without the monitoring role. */
export function useCluster(): ClusterStatus | undefined {
  return useLive<ClusterStatus>(hasRole('monitoring') ? buildApiPath(['cluster']) : undefined).data;
}
