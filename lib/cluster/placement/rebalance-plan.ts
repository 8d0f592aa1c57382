import { forEachYielding, yieldIfSliceExpired } from '../../runtime/time-slicing.ts';

/** A queue's placement. `replicas` includes the leader. A queue that `isPinned` keeps its replicas. */
export type QueueLayout = { id: string; leader: string; replicas: string[]; isPinned: boolean };

/** The zone of each node that is eligible for replicas. */
export type NodeZones = ReadonlyMap<string, string | undefined>;

/** The replica count, or the leader count, of each eligible node. */
class NodeLoad {
  private readonly counts: Map<string, number>;

  constructor(nodes: Iterable<string>) {
    this.counts = new Map(Array.from(nodes, (node) => [node, 0]));
  }

  add(node: string, count = 1): void {
    if (this.counts.has(node)) this.counts.set(node, this.counts.get(node)! + count);
  }

  /**
   * Moves one unit to the least loaded of `candidates` and returns that node, if it has at least two fewer than
   * `from`. Each such move evens the counts, so repeating them terminates.
   */
  moveUnit(from: string, candidates: string[]): string | undefined {
    const { counts } = this;
    const to = candidates.reduce((best, node) => (counts.get(node)! < counts.get(best)! ? node : best), from);
    if (counts.get(from)! - counts.get(to)! < 2) return undefined;
    this.add(from, -1);
    this.add(to);
    return to;
  }

  sortByDescendingLoad(nodes: string[]): string[] {
    return nodes.toSorted((a, b) => this.counts.get(b)! - this.counts.get(a)!);
  }
}

/** Repeats while any queue moves. */
async function repeatUntilStable(queues: QueueLayout[], tryMove: (queue: QueueLayout) => boolean): Promise<void> {
  for (let hasMoved = true; hasMoved;) {
    hasMoved = false;
    await forEachYielding(queues, (queue) => (hasMoved = tryMove(queue) || hasMoved));
  }
}

/** The nodes that can replace `from` among `replicas` without putting more replicas in one zone. */
function findReplacements(from: string, replicas: string[], zones: NodeZones): string[] {
  const countInSameZone = (node: string): number => {
    const zone = zones.get(node);
    return zone === undefined ? 0 : replicas.filter((other) => other !== from && zones.get(other) === zone).length;
  };
  const limit = countInSameZone(from);
  return [...zones.keys()].filter((node) => !replicas.includes(node) && countInSameZone(node) <= limit);
}

/** Returns the new replicas, by queue id, that balance the nodes' replica counts. */
export async function planReplicaMoves(queues: QueueLayout[], zones: NodeZones): Promise<Map<string, string[]>> {
  const load = new NodeLoad(zones.keys());
  await forEachYielding(queues, ({ replicas }) => replicas.forEach((node) => load.add(node)));
  const movable = queues.filter(({ isPinned, replicas }) => !isPinned && replicas.every((node) => zones.has(node)));
  const targets = new Map<string, string[]>();
  // Followers move first, since moving a leader's replica redelivers its unacknowledged messages.
  for (const includesLeaders of [false, true]) {
    await repeatUntilStable(movable, ({ id, leader, replicas: original }) => {
      const replicas = targets.get(id) ?? original;
      for (const from of load.sortByDescendingLoad(replicas.filter((node) => includesLeaders || node !== leader))) {
        const to = load.moveUnit(from, findReplacements(from, replicas, zones));
        if (to === undefined) continue;
        const target = replicas.with(replicas.indexOf(from), to);
        if (target.every((node) => original.includes(node))) targets.delete(id);
        else targets.set(id, target);
        return true;
      }
      return false;
    });
  }
  return targets;
}

/** Which node leads each queue, indexed by the pairs of nodes between which a queue's leadership can move. */
class LeaderGraph {
  readonly leaders = new Map<QueueLayout, string>();
  private readonly edges = new Map<string, Map<string, Set<QueueLayout>>>();

  setLeader(queue: QueueLayout, leader: string): void {
    const previous = this.leaders.get(queue);
    this.leaders.set(queue, leader);
    for (const node of queue.replicas) {
      if (previous !== undefined) this.getEdge(previous, node).delete(queue);
      this.getEdge(leader, node).add(queue);
    }
  }

  /** The queues that `from` leads and of which `to` has a replica. */
  getEdge(from: string, to: string): Set<QueueLayout> {
    return this.edges.getOrInsertComputed(from, () => new Map()).getOrInsertComputed(to, () => new Set());
  }

  /**
   * Moves one leadership from `source` to a less loaded node. If they share no queue, it goes along the
   * shortest path, on which each node gives up one queue and takes another.
   */
  shiftLoad(source: string, nodes: string[], load: NodeLoad): boolean {
    const predecessors = new Map([[source, source]]);
    for (const from of predecessors.keys()) {
      const neighbours = nodes.filter((to) => !predecessors.has(to) && this.getEdge(from, to).size > 0);
      for (const node of neighbours) predecessors.set(node, from);
      const target = load.moveUnit(source, neighbours);
      if (target === undefined) continue;
      for (let node = target; node !== source; node = predecessors.get(node)!) {
        const [queue] = this.getEdge(predecessors.get(node)!, node);
        this.setLeader(queue, node);
      }
      return true;
    }
    return false;
  }
}

/** Returns the new leaders, by queue id, that balance the nodes' leader counts. Each is one of its queue's replicas. */
export async function planLeaderMoves(queues: QueueLayout[], zones: NodeZones): Promise<Map<string, string>> {
  const nodes = [...zones.keys()];
  const load = new NodeLoad(nodes);
  const graph = new LeaderGraph();
  await forEachYielding(queues, (queue) => {
    const leader = queue.replicas.includes(queue.leader) ? queue.leader : queue.replicas[0];
    graph.setLeader(queue, leader);
    load.add(leader);
  });
  while (load.sortByDescendingLoad(nodes).some((source) => graph.shiftLoad(source, nodes, load)))
    await yieldIfSliceExpired();
  const changed = graph.leaders.entries().filter(([queue, leader]) => leader !== queue.leader);
  return new Map(changed.map(([{ id }, leader]) => [id, leader]));
}
