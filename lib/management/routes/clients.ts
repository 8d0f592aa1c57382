import type { ChannelDetail, ConnectionInfo, ConsumerInfo } from '../api-types.ts';
import { requireFound, createNotFoundError } from '../http/api-error.ts';
import { type Api, type RequestContext, respondWithList, createNoContentResponse, getPathVhosts } from '../http/api.ts';
import { type Listing, createPlainListing } from '../http/listing.ts';
import { compareValues } from '../http/ordering.ts';
import type { Management } from '../management.ts';
import { callAllNodes } from '../nodes/rpc.ts';
import type { Role } from '../security/principal.ts';
import type { ClientFilter } from '../views/clients.ts';

const CONNECTIONS: Listing<ConnectionInfo> = {
  ...createPlainListing('name'),
  getSearchStrings: ({ name, user, user_provided_name = '' }) => [name, user, user_provided_name],
};

const CONSUMERS: Listing<ConsumerInfo> = {
  serialize: (consumer) => consumer,
  getSearchStrings: ({ consumer_tag, queue }) => [consumer_tag, queue.name],
  compare: (a, b) =>
    compareValues(a.queue.name, b.queue.name) ||
    compareValues(a.consumer_tag, b.consumer_tag) ||
    compareValues(a.channel_details.name, b.channel_details.name),
};

/** The clients that the path names. Without `role`, a caller reaches only their own. */
function createClientFilter(context: RequestContext, role: Role = 'monitoring'): ClientFilter {
  const { caller } = context.var;
  const { connection, user }: Partial<Record<string, string>> = context.req.param();
  const isOwn = (user ?? caller.name) === caller.name;
  if (!isOwn) caller.requireRole(role);
  return {
    vhosts: getPathVhosts(context).map(({ name }) => name),
    connection,
    user: caller.hasRole(role) ? user : caller.name,
  };
}

export function addClientRoutes(api: Api, management: Management): void {
  const listConnections = async (filter: ClientFilter) =>
    (await callAllNodes(management, 'connections', filter)).flat();
  const listChannels = async (filter: ClientFilter) => (await callAllNodes(management, 'channels', filter)).flat();
  const listConsumers = async (filter: ClientFilter) => (await callAllNodes(management, 'consumers', filter)).flat();
  const getPathConnection = async (context: RequestContext) =>
    requireFound((await listConnections(createClientFilter(context))).at(0));

  async function closeConnections(context: RequestContext): Promise<boolean> {
    // Node gives a header's bytes as Latin-1.
    const reason = Buffer.from(context.req.header('x-reason') ?? 'Closed via management plugin', 'latin1').toString();
    const counts = await callAllNodes(management, 'closeConnections', {
      ...createClientFilter(context, 'administrator'),
      reason,
    });
    return counts.some((count) => count > 0);
  }

  for (const path of ['/connections', '/vhosts/:vhost/connections', '/connections/username/:user']) {
    api.get(path, async (context) =>
      respondWithList(context, await listConnections(createClientFilter(context)), CONNECTIONS),
    );
  }
  api.get('/connections/:connection', async (context) => Response.json(await getPathConnection(context)));

  api.delete('/connections/:connection', async (context) => {
    if (await closeConnections(context)) return createNoContentResponse();
    if ((await listConnections({ connection: context.req.param('connection') })).length > 0)
      context.var.caller.requireRole('administrator');
    throw createNotFoundError();
  });
  api.delete('/connections/username/:user', (context) => closeConnections(context).then(createNoContentResponse));

  for (const path of ['/channels', '/vhosts/:vhost/channels', '/connections/:connection/channels']) {
    api.get(path, async (context) => {
      if (context.req.param('connection') !== undefined) await getPathConnection(context);
      return respondWithList(context, await listChannels(createClientFilter(context)), createPlainListing('name'));
    });
  }

  api.get('/channels/:name', async (context) => {
    const [, connection, number] = requireFound(/^(.*) \((\d+)\)$/.exec(context.req.param('name')) ?? undefined);
    const filter = { ...createClientFilter(context), connection, channel: Number(number) };
    const detail: ChannelDetail = {
      ...requireFound((await listChannels(filter)).at(0)),
      consumer_details: await listConsumers(filter),
    };
    return Response.json(detail);
  });

  api.get('/consumers/:vhost?', async (context) =>
    respondWithList(context, await listConsumers({ ...createClientFilter(context), user: undefined }), CONSUMERS),
  );
}
