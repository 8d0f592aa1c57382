import type { BindingDefinition } from '../../broker/definitions/types.ts';
import type { Binding, Exchange } from '../../broker/routing/exchange.ts';
import { Route, type RouteTracer } from '../../broker/routing/route.ts';
import { createMessage } from '../../message/message.ts';
import { getCopyKeys } from '../../broker/publisher.ts';
import { Queue } from '../../broker/queue.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { encodeProperties } from '../../message/properties.ts';
import { mapYielding } from '../../runtime/time-slicing.ts';
import type { RouteStep, RouteTest, RouteTestBody } from '../api-types.ts';
import { type Api, getPathExchange, getPathVhost } from '../http/api.ts';
import { orNull, parseFieldTable } from '../http/request-schemas.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import { getBindingDefinitions, createImplicitBinding, serializeBinding } from '../views/bindings.ts';

const MAX_UNMATCHED = 100;

const checkBody = is.createValidator<RouteTestBody>(
  is.object({ routing_key: is.shortString, headers: orNull(is.table) }, ['routing_key']),
);

type TraceStep = { exchange: Exchange; matched: Set<Binding>; via: RouteStep['via'] };

/** Routes as a publish does, and records each exchange traversed. */
function traceRoute(
  vhost: Vhost,
  first: Exchange,
  body: RouteTestBody,
): { visits: TraceStep[]; queues: Queue[]; keys: string[] } {
  const visits: TraceStep[] = [];
  const reachedBy = new Map<unknown, RouteStep['via']>([[first, 'publish']]);
  const recordStep: RouteTracer = (exchange, matched, alternate) => {
    visits.push({ exchange, matched: new Set(matched), via: reachedBy.get(exchange) ?? 'binding' });
    if (alternate && !reachedBy.has(alternate)) reachedBy.set(alternate, 'alternate');
  };
  const properties = encodeProperties({ headers: parseFieldTable(body.headers) });
  const fields = { exchange: first.name, routingKey: body.routing_key, properties, body: new Uint8Array() };
  const message = createMessage(vhost.broker.store.arena, fields);
  try {
    const keys = [body.routing_key, ...getCopyKeys(message, 'CC'), ...getCopyKeys(message, 'BCC')];
    const { targets } = new Route(vhost, first, keys, message, recordStep);
    return { visits, keys, queues: targets.filter((target) => target instanceof Queue) };
  } finally {
    message.slab.release();
  }
}

async function serializeStep({ exchange, matched, via }: TraceStep, implicit: BindingDefinition[]): Promise<RouteStep> {
  const unmatched: BindingDefinition[] = [];
  for (const binding of exchange.outgoing.values()) {
    if (!matched.has(binding) && unmatched.push(binding.definition) === MAX_UNMATCHED) break;
  }
  return {
    exchange: exchange.name,
    type: exchange.definition.type,
    via,
    matched: await mapYielding(exchange.name === '' ? implicit : getBindingDefinitions(matched), serializeBinding),
    unmatched: unmatched.map(serializeBinding),
    unmatched_count: exchange.outgoing.size - matched.size,
  };
}

export function addRouteTestRoutes(api: Api): void {
  api.post(
    '/exchanges/:vhost/:exchange/route',
    withJsonBody(checkBody, async (context, readBody) => {
      const body = await readBody();
      const vhost = getPathVhost(context);
      const { visits, queues, keys } = traceRoute(vhost, getPathExchange(context), body);
      const implicit = [...new Set(keys)].flatMap((key) => vhost.queues.get(key) ?? []).map(createImplicitBinding);
      const steps: RouteStep[] = [];
      for (const traceStep of visits) steps.push(await serializeStep(traceStep, implicit));
      return Response.json({
        routed: queues.length > 0,
        queues: queues.map(({ name }) => name).sort(),
        steps,
      } satisfies RouteTest);
    }),
  );
}
