import type { Permission } from '../../auth/user-store.ts';
import { getDefinitionKey, createPutChange, createRemoveChange } from '../../broker/definitions/types.ts';
import type { PermissionBody, TopicPermissionBody } from '../api-types.ts';
import { parsePermission, parseTopicPermission } from '../definitions/from-json.ts';
import { createBadRequestError, requireFound, createNotFoundError } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  respondWithList,
  requireRole,
  createNoContentResponse,
  createPutResponse,
} from '../http/api.ts';
import { createBodyValidator, PERMISSION, TOPIC_PERMISSION } from '../http/request-schemas.ts';
import { type Listing, createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import type { Management } from '../management.ts';
import { serializePermission } from '../views/settings.ts';

const checkPermission = createBodyValidator<PermissionBody>(PERMISSION);
const checkTopicPermission = createBodyValidator<TopicPermissionBody>(TOPIC_PERMISSION);

const LISTING: Listing<{ vhost: string; user: string }> = {
  ...createPlainListing('vhost', 'user'),
  getSearchStrings: ({ vhost, user }) => [vhost, user],
};

export function addPermissionRoutes(api: Api, { broker }: Management): void {
  const { userStore, vhosts } = broker;
  const requireAdministrator = requireRole('administrator');

  /** Returns the permissions of the vhost, the user and the exchange that the path names. */
  function selectPermissions(context: RequestContext, kind: Permission['kind']): Permission[] {
    const { vhost, user, exchange }: Partial<Record<string, string>> = context.req.param();
    if (vhost !== undefined) requireFound(vhosts.get(vhost));
    if (user !== undefined) requireFound(userStore.users.get(user));
    return [...userStore.listPermissions()].filter(
      (permission) =>
        permission.kind === kind &&
        (vhost ?? permission.vhost) === permission.vhost &&
        (user ?? permission.user) === permission.user &&
        (exchange === undefined || ('exchange' in permission && permission.exchange === exchange)),
    );
  }

  function requirePermissions(context: RequestContext, kind: Permission['kind']): Permission[] {
    const permissions = selectPermissions(context, kind);
    if (permissions.length === 0) throw createNotFoundError();
    return permissions;
  }

  async function storePermission(context: RequestContext, permission: Permission): Promise<Response> {
    let isNew = false;
    await broker.define(() => {
      if (!vhosts.has(permission.vhost)) throw createBadRequestError(`there is no vhost '${permission.vhost}'`);
      if (!userStore.users.has(permission.user)) throw createBadRequestError(`there is no user '${permission.user}'`);
      isNew = !selectPermissions(context, permission.kind).some(
        (item) => getDefinitionKey(item) === getDefinitionKey(permission),
      );
      return [createPutChange(permission)];
    });
    return createPutResponse(isNew);
  }

  for (const kind of ['permission', 'topic-permission'] as const) {
    for (const path of [`/${kind}s`, `/vhosts/:vhost/${kind}s`, `/users/:user/${kind}s`]) {
      api.get(path, requireAdministrator, (context) =>
        respondWithList(context, selectPermissions(context, kind).map(serializePermission), LISTING),
      );
    }
    api.delete(`/${kind}s/:vhost/:user/:exchange?`, requireAdministrator, async (context) => {
      await broker.define(() => requirePermissions(context, kind).map((permission) => createRemoveChange(permission)));
      return createNoContentResponse();
    });
  }

  api.get('/permissions/:vhost/:user', requireAdministrator, (context) =>
    Response.json(serializePermission(requirePermissions(context, 'permission')[0])),
  );
  api.get('/topic-permissions/:vhost/:user', requireAdministrator, (context) =>
    Response.json(requirePermissions(context, 'topic-permission').map(serializePermission)),
  );

  api.put(
    '/permissions/:vhost/:user',
    requireAdministrator,
    withJsonBody(checkPermission, async (context, readBody) => {
      const { vhost, user } = context.req.param();
      return storePermission(context, parsePermission(vhost, user, await readBody()));
    }),
  );

  api.put(
    '/topic-permissions/:vhost/:user',
    requireAdministrator,
    withJsonBody(checkTopicPermission, async (context, readBody) => {
      const { vhost, user } = context.req.param();
      return storePermission(context, parseTopicPermission(vhost, user, await readBody()));
    }),
  );
}
