import { createPutChange, createRemoveChange } from '../../broker/definitions/types.ts';
import type { PolicyBody } from '../api-types.ts';
import { parsePolicy } from '../definitions/from-json.ts';
import { requireFound } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  respondWithList,
  requireRole,
  createNoContentResponse,
  createPathSession,
  createPutResponse,
  getPathVhost,
  getPathVhosts,
} from '../http/api.ts';
import { createBodyValidator, checkName, POLICY } from '../http/request-schemas.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import type { Management } from '../management.ts';
import { listPolicies, serializePolicy } from '../views/settings.ts';

const checkPolicyBody = createBodyValidator<PolicyBody>(POLICY);

/** An administrator sets policies anywhere, and a policymaker only where they have permissions. */
const getWritableVhost = (context: RequestContext) =>
  context.var.caller.hasRole('administrator') ? getPathVhost(context) : createPathSession(context).vhost;

export function addPolicyRoutes(api: Api, { broker }: Management): void {
  for (const operator of [false, true]) {
    const base = operator ? '/operator-policies' : '/policies';
    const requireWriteRole = requireRole(operator ? 'administrator' : 'policymaker');
    const findPathPolicy = (context: RequestContext) =>
      listPolicies(getPathVhost(context), operator).find(({ name }) => name === context.req.param('name'));

    api.get(`${base}/:vhost?`, (context) => {
      const policies = getPathVhosts(context).flatMap((vhost) => listPolicies(vhost, operator));
      return respondWithList(context, policies.map(serializePolicy), createPlainListing('vhost', 'name'));
    });

    api.get(`${base}/:vhost/:name`, (context) => Response.json(serializePolicy(requireFound(findPathPolicy(context)))));

    api.put(
      `${base}/:vhost/:name`,
      requireWriteRole,
      withJsonBody(checkPolicyBody, async (context, readBody) => {
        const vhost = getWritableVhost(context).name;
        const body = await readBody();
        const policy = parsePolicy(vhost, checkName(context.req.param('name')), body, operator);
        let isNew = false;
        await broker.define(() => {
          isNew = !findPathPolicy(context);
          return [createPutChange(policy)];
        });
        return createPutResponse(isNew);
      }),
    );

    api.delete(`${base}/:vhost/:name`, requireWriteRole, async (context) => {
      getWritableVhost(context);
      await broker.define(() => [createRemoveChange(requireFound(findPathPolicy(context)))]);
      return createNoContentResponse();
    });
  }
}
