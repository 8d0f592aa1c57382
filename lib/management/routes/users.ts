import { requireRemainingAdministrator } from '../../broker/definitions/administrators.ts';
import { getUserDeletionChanges } from '../../broker/definitions/cascade-delete.ts';
import { createPutChange, createRemoveChange } from '../../broker/definitions/types.ts';
import type { UserBody } from '../api-types.ts';
import { createUserDefinition, parseCredential } from '../definitions/from-json.ts';
import { requireFound } from '../http/api-error.ts';
import { type Api, respondWithList, requireRole, createNoContentResponse, createPutResponse } from '../http/api.ts';
import { createBodyValidator, checkName, USER } from '../http/request-schemas.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import { serializeUser } from '../views/settings.ts';
import { addUserLimitRoutes } from './user-limits.ts';

const checkUser = createBodyValidator<UserBody>(USER);
const checkNames = is.createValidator<{ users: string[] }>(
  is.object({ users: { type: 'array', items: is.stringValue } }, ['users']),
);

export function addUserRoutes(api: Api, management: Management): void {
  const { broker } = management;
  const { userStore } = broker;
  api.use('/users/*', requireRole('administrator'));

  api.get('/users', (context) =>
    respondWithList(context, Array.from(userStore.users.values(), serializeUser), createPlainListing('name')),
  );

  api.get('/users/without-permissions', (context) => {
    const granted = new Set(
      [...userStore.listPermissions()].filter(({ kind }) => kind === 'permission').map(({ user }) => user),
    );
    const users = [...userStore.users.values()].filter(({ name }) => !granted.has(name));
    return respondWithList(context, users.map(serializeUser), createPlainListing('name'));
  });

  api.get('/users/:user', (context) =>
    Response.json(serializeUser(requireFound(userStore.users.get(context.req.param('user'))))),
  );

  api.put(
    '/users/:user',
    withJsonBody(checkUser, async (context, readBody) => {
      const name = checkName(context.req.param('user')!);
      const body = await readBody();
      const credential = await parseCredential(body);
      let isNew = false;
      await broker.define(() => {
        const current = userStore.users.get(name);
        isNew = !current;
        return [createPutChange(createUserDefinition(name, body, credential, current))];
      });
      return createPutResponse(isNew);
    }),
  );

  api.delete('/users/:user', async (context) => {
    await broker.define(() =>
      getUserDeletionChanges(requireFound(userStore.users.get(context.req.param('user'))).name, userStore),
    );
    return createNoContentResponse();
  });

  addUserLimitRoutes(api, management);

  api.post(
    '/users/bulk-delete',
    withJsonBody(checkNames, async (_context, readBody) => {
      const { users } = await readBody();
      const removals = users.flatMap((name) => userStore.users.get(name) ?? []).map((user) => createRemoveChange(user));
      requireRemainingAdministrator(userStore, removals);
      for (const name of users)
        if (userStore.users.has(name)) await broker.define(() => getUserDeletionChanges(name, userStore));
      return createNoContentResponse();
    }),
  );
}
