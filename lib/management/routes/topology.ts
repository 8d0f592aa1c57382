import { Exchange } from '../../broker/routing/exchange.ts';
import type { Topology, TopologyNode } from '../api-types.ts';
import { requireFound } from '../http/api-error.ts';
import { type Api, getPathVhost } from '../http/api.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { createQueueFields } from '../views/queues.ts';
import { getVertexId, RoutingGraph, type Vertex } from '../views/routing-graph.ts';
import { loadExchangeFields } from './exchanges.ts';

export const checkTopologyQuery = is.createValidator<{ focus?: string; depth?: number; limit?: number }>(
  is.object({ focus: is.stringValue, depth: is.integer(0, 100), limit: is.integer(1, 500) }),
);

export function addTopologyRoutes(api: Api, management: Management): void {
  const queueReaders = createQueueFields(management);

  api.get('/topology/:vhost', async (context) => {
    const vhost = getPathVhost(context);
    const { focus, depth = 3, limit = 100 } = checkTopologyQuery(context.req.query());
    const [exchangeReaders] = await Promise.all([
      loadExchangeFields(management, [vhost]),
      management.cluster.refreshQueueStats(),
    ]);

    function serialize(vertex: Vertex): TopologyNode {
      const id = getVertexId(vertex);
      if (typeof vertex === 'string')
        return { id, kind: 'exchange', name: vertex, type: '', missing: true, rate_in: 0, rate_out: 0 };
      const { kind, name, type } = vertex.definition;
      if (vertex instanceof Exchange) {
        const stats = exchangeReaders.message_stats(vertex);
        return {
          id,
          kind,
          name,
          type,
          rate_in: stats.publish_in_details.rate,
          rate_out: stats.publish_out_details.rate,
        };
      }
      const stats = queueReaders.message_stats(vertex);
      const rates = { rate_in: stats.publish_details.rate, rate_out: stats.deliver_get_details.rate };
      return {
        id,
        kind,
        name,
        type,
        ...rates,
        messages: queueReaders.messages(vertex),
        consumers: queueReaders.consumers(vertex),
      };
    }

    const graph = await RoutingGraph.create(vhost);
    const { vertices, edges, truncated } = focus
      ? graph.getNeighbourhood(requireFound(graph.findVertex(focus)), depth, limit)
      : graph.getComponents(limit);
    return Response.json({ nodes: vertices.map(serialize), edges, truncated } satisfies Topology);
  });
}
