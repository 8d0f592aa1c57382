import { Graph, layout } from '@dagrejs/dagre';
import type { TopologyNode } from '../client/types.ts';
import type { Link } from './graph.ts';

export const NODE_WIDTH = 188;
export const NODE_HEIGHT = 58;
const GAP = 18;
const LABEL_HEIGHT = 22;
const MIN_UNLINKED_COLUMNS = 4;
const nameCollator = new Intl.Collator(undefined, { numeric: true });

export type Point = { x: number; y: number };

export type Layout = {
  width: number;
  height: number;
  /** Centres, by the id of a node or of a link's label. */
  centres: Map<string, Point>;
  paths: Map<string, string>;
};

export function computeLabelWidth({ label, bindings }: Link): number {
  return Math.min(label.length, 18) * 7 + (bindings.length > 1 ? 46 : 18);
}

/** Returns an SVG path of cubic Bézier curves with a horizontal tangent at each point. */
export function createCurvePath([start, ...rest]: Point[]): string {
  const curves = rest.map((end, index) => {
    const from = rest[index - 1] ?? start;
    const middle = (from.x + end.x) / 2;
    return `C${middle} ${from.y} ${middle} ${end.y} ${end.x} ${end.y}`;
  });
  return `M${start.x} ${start.y}${curves.join('')}`;
}

function computeLinkPath(link: Link, from: Point, to: Point, label: Point, bends: Point[]): string {
  if (link.from === link.to)
    return `M${from.x - 30} ${from.y + NODE_HEIGHT / 2}V${label.y}h60V${from.y + NODE_HEIGHT / 2}`;
  const direction = Math.sign(to.x - from.x);
  // A right-to-left link attaches lower on its nodes, so that it does not overlap left-to-right links.
  const verticalOffset = direction < 0 ? NODE_HEIGHT / 4 : 0;
  const createHorizontalSegment = (bend: Point, width: number) =>
    [-direction, direction].map((end) => ({ x: bend.x + (end * width) / 2, y: bend.y }));
  return createCurvePath([
    { x: from.x + (direction * NODE_WIDTH) / 2, y: from.y + verticalOffset },
    ...bends.flatMap((bend) => createHorizontalSegment(bend, bend.x === label.x ? computeLabelWidth(link) * 0.8 : 60)),
    { x: to.x - direction * (NODE_WIDTH / 2 + 8), y: to.y + verticalOffset },
    { x: to.x - (direction * NODE_WIDTH) / 2, y: to.y + verticalOffset },
  ]);
}

/** Lays out linked nodes from left to right, and unlinked nodes in rows below them. */
export function computeLayout(nodes: readonly TopologyNode[], links: readonly Link[]): Layout {
  const linked = new Set(links.flatMap(({ from, to }) => [from, to]));
  const graph = new Graph({ multigraph: true }).setGraph({ rankdir: 'LR', nodesep: GAP, edgesep: 10, ranksep: 64 });
  for (const id of linked) graph.setNode(id, { width: NODE_WIDTH, height: NODE_HEIGHT });
  // Dagre stacks what comes later on top.
  for (const link of links.toSorted((a, b) => nameCollator.compare(b.to, a.to))) {
    const weight = link.kind === 'binding' ? 2 : 1;
    graph.setEdge(
      link.from,
      link.to,
      { width: computeLabelWidth(link), height: LABEL_HEIGHT, labelpos: 'c', weight },
      link.id,
    );
  }
  if (links.length > 0) layout(graph);

  const centres = new Map<string, Point>([...linked].map((id) => [id, graph.node(id)]));
  const paths = new Map<string, string>();
  for (const link of links) {
    const edge: Point & { points: Point[] } = graph.edge(link.from, link.to, link.id);
    centres.set(link.id, edge);
    paths.set(
      link.id,
      computeLinkPath(link, centres.get(link.from)!, centres.get(link.to)!, edge, edge.points.slice(1, -1)),
    );
  }

  let { width = 0, height = 0 }: { width?: number; height?: number } = graph.graph();
  const columns = Math.max(MIN_UNLINKED_COLUMNS, Math.floor(width / (NODE_WIDTH + GAP)));
  for (const kind of ['exchange', 'queue']) {
    const top = height && height + 2 * GAP;
    for (const [index, { id }] of nodes.filter((node) => node.kind === kind && !linked.has(node.id)).entries()) {
      const x = (index % columns) * (NODE_WIDTH + GAP);
      const y = top + Math.floor(index / columns) * (NODE_HEIGHT + GAP);
      centres.set(id, { x: x + NODE_WIDTH / 2, y: y + NODE_HEIGHT / 2 });
      width = Math.max(width, x + NODE_WIDTH);
      height = y + NODE_HEIGHT;
    }
  }
  return { width, height, centres, paths };
}
