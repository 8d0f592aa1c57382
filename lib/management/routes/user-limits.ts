import { createPutChange } from '../../broker/definitions/types.ts';
import type { UserLimitName, UserLimits } from '../api-types.ts';
import { mergeUserLimits } from '../definitions/from-json.ts';
import { createBadRequestError, requireFound } from '../http/api-error.ts';
import { type Api, type RequestContext, requireRole, createNoContentResponse } from '../http/api.ts';
import { checkLimitBody, USER_LIMIT_NAMES } from '../http/request-schemas.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';

const checkLimitName = is.createValidator<UserLimitName>(is.enumeration(...USER_LIMIT_NAMES));

export function addUserLimitRoutes(api: Api, { broker }: Management): void {
  const { users } = broker.userStore;

  async function setLimit(context: RequestContext, value: number): Promise<Response> {
    const limitName = checkLimitName(context.req.param('name'), 'the limit');
    const userName = context.req.param('user')!;
    await broker.define(() => {
      const user = users.get(userName);
      if (!user) throw createBadRequestError(`there is no user '${userName}'`);
      return [createPutChange({ ...user, limits: mergeUserLimits(user.limits, { [limitName]: value }) })];
    });
    return createNoContentResponse();
  }

  api.use('/user-limits/*', requireRole('administrator'));
  api.get('/user-limits/:user?', (context) => {
    const userName = context.req.param('user');
    const selected = userName === undefined ? [...users.values()] : [requireFound(users.get(userName))];
    return Response.json(
      selected.flatMap(({ name, limits }): UserLimits[] => (limits ? [{ user: name, value: limits }] : [])),
    );
  });
  api.put(
    '/user-limits/:user/:name',
    withJsonBody(checkLimitBody, async (context, readBody) => setLimit(context, (await readBody()).value)),
  );
  api.delete('/user-limits/:user/:name', (context) => setLimit(context, -1));
}
