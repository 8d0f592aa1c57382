import { createBinding, deleteBinding } from '../../broker/definitions/exchange-changes.ts';
import type { BindingDefinition } from '../../broker/definitions/types.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import type { Queue } from '../../broker/queue.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { mapYielding } from '../../runtime/time-slicing.ts';
import type { BindingBody, DestinationType } from '../api-types.ts';
import { parseBindingRequest } from '../definitions/from-json.ts';
import { requireFound } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  getPathExchangeName,
  getPathExchange,
  parseQueryFlag,
  respondWithList,
  createNoContentResponse,
  getPathQueue,
  createPathSession,
  getPathVhost,
  getPathVhosts,
} from '../http/api.ts';
import { BINDING, createBodyValidator } from '../http/request-schemas.ts';
import { withJsonBody } from '../http/request-body.ts';
import {
  BINDING_LISTING,
  getBindingDefinitions,
  createImplicitBinding,
  serializeBinding,
  computePropertiesKey,
} from '../views/bindings.ts';

const checkBinding = createBodyValidator<BindingBody>(BINDING);

function* iterateSourceBindings(vhost: Vhost, exchange: Exchange): Iterable<BindingDefinition> {
  if (exchange.name === '') for (const queue of vhost.queues.values()) yield createImplicitBinding(queue);
  for (const { definition } of exchange.outgoing.values()) yield definition;
}

function* iterateVhostBindings(vhosts: Vhost[], hidesImplicit: boolean): Iterable<BindingDefinition> {
  for (const vhost of vhosts) {
    for (const exchange of vhost.exchanges.values()) {
      if (exchange.name !== '' || !hidesImplicit) yield* iterateSourceBindings(vhost, exchange);
    }
  }
}

function getDestinationBindings(destination: Queue | Exchange): BindingDefinition[] {
  const explicit = getBindingDefinitions(destination.incoming.values());
  return 'engine' in destination ? [createImplicitBinding(destination), ...explicit] : explicit;
}

async function listBindings(context: RequestContext, bindings: Iterable<BindingDefinition>): Promise<Response> {
  return respondWithList(context, await mapYielding(bindings, (binding) => binding), BINDING_LISTING);
}

/** Clients encode the key in their own ways, so keys are compared after decoding. */
function normalizePropertiesKey(propertiesKey: string): string {
  const [key, hash = ''] = propertiesKey.split('~');
  // Compared as bytes: `URLSearchParams` would decode every invalid escape to U+FFFD, which is another key.
  const keyBytes = Buffer.from(key.replaceAll('+', ' '))
    .toString('latin1')
    .replace(/%([\da-f]{2})/gi, (_escape, hex: string) => String.fromCharCode(parseInt(hex, 16)));
  return JSON.stringify([keyBytes, hash]);
}

function addEndpointPairRoutes(api: Api, destinationType: DestinationType): void {
  const toQueue = destinationType === 'queue';
  const path = `/bindings/:vhost/e/:exchange/${toQueue ? 'q/:queue' : 'e/:destination'}`;

  function getPathBindings(context: RequestContext): BindingDefinition[] {
    const { name } = getPathExchange(context);
    return getDestinationBindings(toQueue ? getPathQueue(context) : getPathExchange(context, 'destination')).filter(
      ({ source }) => source === name,
    );
  }

  function getPathBinding(context: RequestContext): BindingDefinition {
    const requested = normalizePropertiesKey(context.req.param('key')!);
    return requireFound(
      getPathBindings(context).find((binding) => normalizePropertiesKey(computePropertiesKey(binding)) === requested),
    );
  }

  api.get(path, (context) => listBindings(context, getPathBindings(context)));
  api.get(`${path}/:key`, (context) => Response.json(serializeBinding(getPathBinding(context))));

  api.post(
    path,
    withJsonBody(checkBinding, async (context, readBody) => {
      const session = createPathSession(context);
      // By name, so that the error names the missing endpoint.
      const destination = toQueue ? context.req.param('queue')! : getPathExchangeName(context, 'destination');
      const endpoints = { source: getPathExchangeName(context), destinationType, destination };
      const request = parseBindingRequest(endpoints, await readBody());
      await createBinding(session, request);
      return context.body(null, 201, {
        location: [destination, computePropertiesKey(request)].map(encodeURIComponent).join('/'),
      });
    }),
  );

  api.delete(`${path}/:key`, async (context) => {
    await deleteBinding(createPathSession(context), getPathBinding(context));
    return createNoContentResponse();
  });
}

export function addBindingRoutes(api: Api): void {
  api.get('/bindings/:vhost?', (context) =>
    listBindings(context, iterateVhostBindings(getPathVhosts(context), parseQueryFlag(context, 'hide_built_in'))),
  );
  api.get('/queues/:vhost/:queue/bindings', (context) =>
    listBindings(context, getDestinationBindings(getPathQueue(context))),
  );
  api.get('/exchanges/:vhost/:exchange/bindings/destination', (context) =>
    listBindings(context, getDestinationBindings(getPathExchange(context))),
  );
  api.get('/exchanges/:vhost/:exchange/bindings/source', (context) =>
    listBindings(context, iterateSourceBindings(getPathVhost(context), getPathExchange(context))),
  );
  addEndpointPairRoutes(api, 'queue');
  addEndpointPairRoutes(api, 'exchange');
}
