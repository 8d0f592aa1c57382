import type { BindingInfo, TopologyEdge, TopologyNode } from '../client/types.ts';
import { acceptsBindings } from '../special-exchanges.ts';

/** All the edges of one kind between two nodes, drawn as one line. */
export type Link = {
  id: string;
  kind: TopologyEdge['kind'];
  from: string;
  to: string;
  bindings: BindingInfo[];
  label: string;
};

function getEdgeLabel(edge: TopologyEdge): string {
  if (edge.kind !== 'binding') return edge.kind === 'alternate' ? 'alternate' : 'dead letters';
  const headers = Object.keys(edge.binding.arguments).filter((name) => name !== 'x-match');
  return edge.binding.routing_key || headers.join(', ') || 'no key';
}

export function groupEdgesIntoLinks(edges: readonly TopologyEdge[]): Link[] {
  const links = new Map<string, Link>();
  for (const edge of edges) {
    const { kind, from, to } = edge;
    const id = JSON.stringify([kind, from, to]);
    const link = links.get(id) ?? { id, kind, from, to, bindings: [], label: getEdgeLabel(edge) };
    if (edge.kind === 'binding') link.bindings.push(edge.binding);
    links.set(id, link);
  }
  return [...links.values()];
}

export const canBindFrom = (node: TopologyNode) =>
  node.kind === 'exchange' && acceptsBindings(node.name) && !node.missing;
export const isRemovable = (link: Link) => link.bindings.some(({ source }) => source !== '');
