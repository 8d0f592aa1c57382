import { createPutChange, createRemoveChange } from '../../broker/definitions/types.ts';
import type { Json } from '../api-types.ts';
import { parseParameter } from '../definitions/from-json.ts';
import { createBadRequestError, requireFound } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  respondWithList,
  requireRole,
  createNoContentResponse,
  createPutResponse,
  getPathVhost,
  getPathVhosts,
} from '../http/api.ts';
import { checkName } from '../http/request-schemas.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { listParameters, serializeGlobalParameter } from '../views/settings.ts';

const PATHS_BY_COMPONENT = new Map([
  ['vhost-limits', 'vhost-limits'],
  ['operator_policy', 'operator-policies'],
]);

const checkValue = is.createValidator<{ value: Json }>(is.object({ value: {} }, ['value']));
const checkClusterName = is.createValidator<{ name: string }>(is.object({ name: is.name }, ['name']));

export function addParameterRoutes(api: Api, { broker }: Management): void {
  const getPathParameter = (context: RequestContext) => requireFound(broker.parameters.get(context.req.param('name')!));

  api.get('/cluster-name', () => Response.json({ name: broker.clusterName }));

  api.put(
    '/cluster-name',
    requireRole('administrator'),
    withJsonBody(checkClusterName, async (_context, readBody) => {
      const { name } = await readBody();
      await broker.define(() => [createPutChange(parseParameter('cluster_name', name))]);
      return createNoContentResponse();
    }),
  );

  api.use('/global-parameters/*', requireRole('administrator'));
  api.get('/global-parameters', (context) =>
    respondWithList(
      context,
      Array.from(broker.parameters.values(), serializeGlobalParameter),
      createPlainListing('name'),
    ),
  );
  api.get('/global-parameters/:name', (context) => Response.json(serializeGlobalParameter(getPathParameter(context))));

  api.put(
    '/global-parameters/:name',
    withJsonBody(checkValue, async (context, readBody) => {
      const name = checkName(context.req.param('name')!);
      const parameter = parseParameter(name, (await readBody()).value);
      const isNew = !broker.parameters.has(name);
      await broker.define(() => [createPutChange(parameter)]);
      return createPutResponse(isNew);
    }),
  );

  api.delete('/global-parameters/:name', async (context) => {
    await broker.define(() => [createRemoveChange(getPathParameter(context))]);
    return createNoContentResponse();
  });

  for (const path of ['/parameters', '/parameters/:component', '/parameters/:component/:vhost']) {
    api.get(path, requireRole('policymaker'), (context) => {
      const requested = context.req.param('component');
      const parameters = getPathVhosts(context).flatMap(listParameters);
      return respondWithList(
        context,
        parameters.filter(({ component }) => (requested ?? component) === component),
        createPlainListing('vhost', 'name'),
      );
    });
  }

  api.get('/parameters/:component/:vhost/:name', requireRole('policymaker'), (context) => {
    const { component, name } = context.req.param();
    return Response.json(
      requireFound(
        listParameters(getPathVhost(context)).find(
          (parameter) => parameter.component === component && parameter.name === name,
        ),
      ),
    );
  });

  api.put('/parameters/:component/:vhost/:name', requireRole('policymaker'), (context) => {
    const { component } = context.req.param();
    const path = PATHS_BY_COMPONENT.get(component);
    throw createBadRequestError(
      path ? `set this under /api/${path}` : `Leveret does not support the component '${component}'`,
    );
  });
}
