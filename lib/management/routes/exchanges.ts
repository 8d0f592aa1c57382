import { declareExchange, deleteExchange } from '../../broker/definitions/exchange-changes.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import { isBuiltInExchange } from '../../broker/routing/exchange-types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { filterYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import type { ExchangeBody } from '../api-types.ts';
import { parseExchangeRequest } from '../definitions/from-json.ts';
import {
  type Api,
  getPathExchangeName,
  getPathExchange,
  parseQueryFlag,
  respondWithList,
  createNoContentResponse,
  createPathSession,
  createPutResponse,
  getPathVhosts,
} from '../http/api.ts';
import { createBodyValidator, EXCHANGE } from '../http/request-schemas.ts';
import { createColumnPicker, createDefinitionListing, serializeFields } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import type { Management } from '../management.ts';
import { callOtherNodes } from '../nodes/rpc.ts';
import { createExchangeFields } from '../views/exchanges.ts';

const checkExchange = createBodyValidator<ExchangeBody>(EXCHANGE);

/** With the traffic that all nodes have counted in these vhosts. */
export async function loadExchangeFields(management: Management, vhosts: Vhost[]) {
  const names = vhosts.map(({ name }) => name);
  const [traffic] = await Promise.all([
    callOtherNodes(management, 'exchangeTraffic', names),
    management.cluster.refreshQueueStats(),
  ]);
  return createExchangeFields(management, traffic);
}

export function addExchangeRoutes(api: Api, management: Management): void {
  api.get('/exchanges/:vhost?', async (context) => {
    const vhosts = getPathVhosts(context);
    const fields = await loadExchangeFields(management, vhosts);
    const allExchanges = flatMapItems(vhosts, ({ exchanges }) => exchanges.values());
    const isInUse = (exchange: Exchange): boolean =>
      !isBuiltInExchange(exchange.name) || exchange.outgoing.size > 0 || fields.message_stats(exchange).publish_in > 0;
    return respondWithList(
      context,
      parseQueryFlag(context, 'hide_built_in') ? await filterYielding(allExchanges, isInUse) : allExchanges,
      createDefinitionListing(fields),
    );
  });

  api.get('/exchanges/:vhost/:exchange', async (context) => {
    const exchange = getPathExchange(context);
    const info = serializeFields(await loadExchangeFields(management, getPathVhosts(context)), exchange);
    return Response.json(createColumnPicker(context.req.query())(info));
  });

  api.put(
    '/exchanges/:vhost/:exchange',
    withJsonBody(checkExchange, async (context, readBody) => {
      const session = createPathSession(context);
      const request = parseExchangeRequest(getPathExchangeName(context), await readBody());
      return createPutResponse(await declareExchange(session, request));
    }),
  );

  api.delete('/exchanges/:vhost/:exchange', async (context) => {
    await deleteExchange(
      createPathSession(context),
      getPathExchange(context).name,
      parseQueryFlag(context, 'if-unused'),
    );
    return createNoContentResponse();
  });
}
