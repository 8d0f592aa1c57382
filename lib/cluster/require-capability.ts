import type { ClusterContext } from './context.ts';
import type { Capability } from './transport/capabilities.ts';
import { UnsupportedFeatureError } from './transport/rpc.ts';

/**
 * Throws, naming the node and the capability, unless each of `nodes` has it. A node without a link counts with the
 * capabilities that it last registered in etcd, since it may return as that version.
 */
export function requireCapability(
  context: ClusterContext,
  capability: Capability,
  nodes = context.members.names,
): void {
  const { self, peers, members } = context;
  for (const node of nodes) {
    const capabilities = (peers.getPeer(node) ?? members.all.get(node))?.capabilities;
    if (node !== self.node && !capabilities?.includes(capability)) throw new UnsupportedFeatureError(node, capability);
  }
}
