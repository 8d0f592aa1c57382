import type { Exchange } from '../../broker/routing/exchange.ts';
import { isBuiltInExchange } from '../../broker/routing/exchange-types.ts';
import type { Queue } from '../../broker/queue.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { forEachYielding } from '../../runtime/time-slicing.ts';
import type { TopologyEdge } from '../api-types.ts';
import { createImplicitBinding, serializeBinding } from './bindings.ts';

/** A string names an exchange that a dead-letter or alternate route leads to, and that is not declared. */
export type Vertex = Queue | Exchange | string;
type Subgraph = { vertices: Vertex[]; edges: TopologyEdge[]; truncated: boolean };

const MAX_EDGES = 2000;

export const getVertexId = (vertex: Vertex): string =>
  typeof vertex === 'string' ? `exchange:${vertex}` : `${vertex.definition.kind}:${vertex.name}`;

/** Breadth first, since a Map iterates in insertion order. Returns false if `limit` was exceeded. */
function searchBreadthFirst(
  distances: Map<Vertex, number>,
  getNeighbours: (vertex: Vertex) => Iterable<Vertex>,
  depth: number,
  limit: number,
): boolean {
  for (const [vertex, distance] of distances) {
    if (distance === depth) break;
    for (const neighbour of getNeighbours(vertex)) {
      if (distances.has(neighbour)) continue;
      if (distances.size === limit) return false;
      distances.set(neighbour, distance + 1);
    }
  }
  return true;
}

/** A vhost's exchanges and queues, joined by bindings and by dead-letter and alternate routes. */
export class RoutingGraph {
  private readonly vhost: Vhost;
  /** For each exchange, those that send it their dead letters or their unroutable messages. */
  private readonly fallbackSources = new Map<Vertex, (Queue | Exchange)[]>();
  /** Those that get dead letters by name. Of the default exchange's bindings, only theirs are drawn. */
  private readonly deadLetterQueues = new Set<Vertex>();
  private readonly defaultExchange: Exchange;

  private constructor(vhost: Vhost) {
    this.defaultExchange = vhost.requireExchange('');
    this.vhost = vhost;
  }

  static async create(vhost: Vhost): Promise<RoutingGraph> {
    const graph = new RoutingGraph(vhost);
    await forEachYielding(vhost.exchanges.values(), (exchange) => graph.recordFallbackSource(exchange));
    await forEachYielding(vhost.queues.values(), (queue) => graph.recordFallbackSource(queue));
    return graph;
  }

  findVertex(id: string): Vertex | undefined {
    const [, kind, name] = /^(queue|exchange):(.*)$/s.exec(id) ?? [];
    if (kind === 'queue') return this.vhost.queues.get(name);
    return this.vhost.exchanges.get(name) ?? (this.fallbackSources.has(name) ? name : undefined);
  }

  /** Returns the nearest `limit` vertices upstream and downstream of `focus`, within `depth` edges. */
  getNeighbourhood(focus: Vertex, depth: number, limit: number): Subgraph {
    const upstream = new Map([[focus, 0]]);
    const downstream = new Map([[focus, 0]]);
    const isComplete = [
      searchBreadthFirst(upstream, (vertex) => this.iterateSources(vertex), depth, limit),
      searchBreadthFirst(downstream, (vertex) => this.iterateDestinations(vertex), depth, limit),
    ].every(Boolean);
    const nearestFirst = new Set([...upstream, ...downstream].sort(([, a], [, b]) => a - b).map(([vertex]) => vertex));
    return this.createSubgraph([...nearestFirst].slice(0, limit), !isComplete || nearestFirst.size > limit);
  }

  /** Returns connected components up to `limit` vertices, without unused built-in exchanges. */
  getComponents(limit: number): Subgraph {
    const selected = new Set<Vertex>();
    for (const start of this.iterateRoots()) {
      if (selected.has(start)) continue;
      if (selected.size === limit) return this.createSubgraph([...selected], true);
      const component = new Map<Vertex, number>([[start, 0]]);
      const isComplete = searchBreadthFirst(
        component,
        (vertex) => this.iterateNeighbours(vertex),
        Infinity,
        limit - selected.size,
      );
      for (const vertex of component.keys()) selected.add(vertex);
      if (!isComplete) return this.createSubgraph([...selected], true);
    }
    return this.createSubgraph([...selected], false);
  }

  private *iterateRoots(): Iterable<Vertex> {
    for (const exchange of this.vhost.exchanges.values()) {
      if (!isBuiltInExchange(exchange.name) || exchange.outgoing.size > 0) yield exchange;
    }
    yield* this.vhost.queues.values();
  }

  private *iterateNeighbours(vertex: Vertex): Iterable<Vertex> {
    yield* this.iterateDestinations(vertex);
    yield* this.iterateSources(vertex);
  }

  private *iterateSources(vertex: Vertex): Iterable<Vertex> {
    if (typeof vertex !== 'string') for (const { source } of vertex.incoming.values()) yield source;
    if (this.deadLetterQueues.has(vertex)) yield this.defaultExchange;
    yield* this.fallbackSources.get(vertex) ?? [];
  }

  private *iterateDestinations(vertex: Vertex): Iterable<Vertex> {
    if (typeof vertex === 'string') return;
    const fallback = this.getFallbackExchange(vertex);
    if (fallback !== undefined) yield fallback;
    if ('outgoing' in vertex) for (const { destination } of vertex.outgoing.values()) yield destination;
    if (vertex === this.defaultExchange) yield* this.deadLetterQueues;
  }

  private createSubgraph(vertices: Vertex[], truncated: boolean): Subgraph {
    const shown = new Set(vertices);
    const edges: TopologyEdge[] = [];
    for (const vertex of vertices) {
      for (const edge of typeof vertex === 'string' ? [] : this.iterateEdges(vertex, shown)) {
        if (edges.push(edge) === MAX_EDGES) return { vertices, edges, truncated: true };
      }
    }
    return { vertices, edges, truncated };
  }

  private *iterateEdges(vertex: Queue | Exchange, shown: Set<Vertex>): Iterable<TopologyEdge> {
    const id = getVertexId(vertex);
    for (const { source, definition } of vertex.incoming.values()) {
      if (shown.has(source))
        yield { kind: 'binding', from: getVertexId(source), to: id, binding: serializeBinding(definition) };
    }
    if ('engine' in vertex && this.deadLetterQueues.has(vertex) && shown.has(this.defaultExchange)) {
      yield { kind: 'binding', from: 'exchange:', to: id, binding: serializeBinding(createImplicitBinding(vertex)) };
    }
    const fallback = this.getFallbackExchange(vertex);
    if (fallback === undefined || !shown.has(fallback)) return;
    const endpoints = { from: id, to: getVertexId(fallback) };
    if ('engine' in vertex)
      yield { kind: 'dead-letter', ...endpoints, routing_key: vertex.settings['dead-letter-routing-key'] };
    else yield { kind: 'alternate', ...endpoints };
  }

  private getFallbackExchange(vertex: Queue | Exchange): Exchange | string | undefined {
    const name = 'engine' in vertex ? vertex.settings['dead-letter-exchange'] : vertex.alternate;
    return name === undefined ? undefined : (this.vhost.exchanges.get(name) ?? name);
  }

  private recordFallbackSource(vertex: Queue | Exchange): void {
    const fallback = this.getFallbackExchange(vertex);
    if (fallback === undefined) return;
    this.fallbackSources.getOrInsert(fallback, []).push(vertex);
    const key = fallback === this.defaultExchange && 'engine' in vertex && vertex.settings['dead-letter-routing-key'];
    const deadLetterQueue = key && this.vhost.queues.get(key);
    if (deadLetterQueue) this.deadLetterQueues.add(deadLetterQueue);
  }
}
