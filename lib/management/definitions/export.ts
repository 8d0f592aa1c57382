import type { Broker } from '../../broker/broker.ts';
import type { Binding, Exchange } from '../../broker/routing/exchange.ts';
import { isBuiltInExchange } from '../../broker/routing/exchange-types.ts';
import type { Queue } from '../../broker/queue.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { filterYielding, flatMapItems } from '../../runtime/time-slicing.ts';
import { LEVERET_VERSION, RABBITMQ_VERSION } from '../../support/version.ts';
import { tableToExactJson } from '../http/exact-integers.ts';
import { generateJsonArrayChunks } from '../http/json-response.ts';
import {
  listParameters,
  listPolicies,
  serializeGlobalParameter,
  serializePermission,
  serializePolicy,
  serializeUser,
  serializeVhost,
} from '../views/settings.ts';

const VERSION_FIELDS = {
  rabbit_version: RABBITMQ_VERSION,
  rabbitmq_version: RABBITMQ_VERSION,
  product_name: 'Leveret',
  product_version: LEVERET_VERSION,
};

function serializeQueue({
  definition,
  vhost: {
    definition: { defaultQueueType = 'classic' },
  },
}: Queue): object {
  const { name, vhost, type, durable, autoDelete } = definition;
  const typeArgument = type === 'classic' && defaultQueueType === 'classic' ? {} : { 'x-queue-type': type };
  return {
    name,
    vhost,
    durable,
    auto_delete: autoDelete,
    arguments: { ...tableToExactJson(definition.arguments), ...typeArgument },
  };
}

function serializeExchange({ definition }: Exchange): object {
  const { name, vhost, type, durable, autoDelete, internal } = definition;
  return {
    name,
    vhost,
    type,
    durable,
    auto_delete: autoDelete,
    internal,
    arguments: tableToExactJson(definition.arguments),
  };
}

function serializeBindingEntry({ definition }: Binding): object {
  const { source, vhost, destination, destinationType, routingKey } = definition;
  return {
    source,
    vhost,
    destination,
    destination_type: destinationType,
    routing_key: routingKey,
    arguments: tableToExactJson(definition.arguments),
  };
}

/** Clients can declare concurrently, so a binding is exported only if both its endpoints are. */
async function collectTopology(
  vhosts: Vhost[],
): Promise<{ exchanges: Exchange[]; queues: Queue[]; bindings: Binding[] }> {
  const exchanges = flatMapItems(vhosts, (vhost) => vhost.exchanges.values());
  const queues = await filterYielding(
    flatMapItems(vhosts, (vhost) => vhost.queues.values()),
    (queue) => queue.definition.owner === undefined,
  );
  const sources = new Set(exchanges);
  function* iterateIncomingBindings(): Iterable<Binding> {
    for (const endpoints of [exchanges, queues]) for (const endpoint of endpoints) yield* endpoint.incoming.values();
  }
  const bindings = await filterYielding(iterateIncomingBindings(), ({ source }) => sources.has(source));
  return { exchanges: exchanges.filter(({ name }) => !isBuiltInExchange(name)), queues, bindings };
}

/** Yields a definitions file in chunks. With `selectedVhost` it names no vhost, so it imports into any. */
export async function* exportDefinitions(broker: Broker, selectedVhost?: Vhost): AsyncGenerator<string> {
  async function* serializeList<Item>(
    name: string,
    items: readonly Item[],
    serialize: (item: Item) => object,
  ): AsyncGenerator<string> {
    yield `,"${name}":`;
    yield* generateJsonArrayChunks(
      items,
      selectedVhost ? (item) => ({ ...serialize(item), vhost: undefined }) : serialize,
    );
  }

  const vhosts = selectedVhost ? [selectedVhost] : [...broker.vhosts.values()];
  const [users, permissions] = [[...broker.userStore.users.values()], [...broker.userStore.listPermissions()]];
  const { exchanges, queues, bindings } = await collectTopology(vhosts);
  yield JSON.stringify({
    ...VERSION_FIELDS,
    metadata: selectedVhost && serializeVhost(selectedVhost.definition).metadata,
  }).slice(0, -1);
  if (!selectedVhost) {
    yield* serializeList('users', users, serializeUser);
    yield* serializeList('vhosts', vhosts, ({ definition }) => serializeVhost(definition));
    yield* serializeList(
      'permissions',
      permissions.filter(({ kind }) => kind === 'permission'),
      serializePermission,
    );
    yield* serializeList(
      'topic_permissions',
      permissions.filter(({ kind }) => kind === 'topic-permission'),
      serializePermission,
    );
    yield* serializeList('global_parameters', [...broker.parameters.values()], serializeGlobalParameter);
  }
  yield* serializeList('parameters', vhosts.flatMap(listParameters), (parameter) => parameter);
  yield* serializeList(
    'policies',
    vhosts.flatMap((vhost) => listPolicies(vhost, false)),
    serializePolicy,
  );
  yield* serializeList('exchanges', exchanges, serializeExchange);
  yield* serializeList('queues', queues, serializeQueue);
  yield* serializeList('bindings', bindings, serializeBindingEntry);
  yield '}';
}
