import { AmqpError } from '../../message/amqp-error.ts';
import type { Management } from '../management.ts';
import {
  getLocalChannels,
  type ClientFilter,
  getLocalConnections,
  getLocalConsumers,
  selectConnections,
} from '../views/clients.ts';
import { getLocalExchangeTraffic } from '../views/exchanges.ts';
import { getLocalNodeInfo, getLocalSummary } from '../views/node.ts';
import type { ManagementRequest } from '../../cluster/admin/cluster-view.ts';

function closeConnections({ broker }: Management, { reason, ...filter }: ClientFilter & { reason: string }): number {
  const connections = selectConnections(broker, filter);
  for (const connection of connections) connection.close(new AmqpError('CONNECTION_FORCED', reason));
  return connections.length;
}

/** Handlers for node-local state. The keys are sent between nodes; inputs and results must be JSON-serializable. */
const RPC_HANDLERS = {
  node: getLocalNodeInfo,
  summary: getLocalSummary,
  history: ({ statistics }: Management, since: number) => statistics.history.getSamplesSince(since),
  exchangeTraffic: getLocalExchangeTraffic,
  connections: getLocalConnections,
  channels: getLocalChannels,
  consumers: getLocalConsumers,
  closeConnections,
  session: async ({ loadSessions }: Management, key: string) => (await loadSessions()).find(key, Date.now()),
  closeSession: async ({ loadSessions }: Management, key: string) => (await loadSessions()).close(key),
  jobs: ({ jobs }: Management, _input: null) => jobs.list(),
  cancelJob: ({ jobs }: Management, id: string) => jobs.cancel(id),
};

type RpcName = keyof typeof RPC_HANDLERS;
type RpcInput<Method extends RpcName> = Parameters<(typeof RPC_HANDLERS)[Method]>[1];
type RpcResult<Method extends RpcName> = Awaited<ReturnType<(typeof RPC_HANDLERS)[Method]>>;

export async function handleRpc(management: Management, { name, input }: ManagementRequest): Promise<unknown> {
  if (!Object.hasOwn(RPC_HANDLERS, name)) {
    throw new AmqpError('NOT_IMPLEMENTED', `node '${management.broker.node}' does not support the request '${name}'`);
  }
  return RPC_HANDLERS[name as RpcName](management, input as never);
}

/** Returns the results of the running nodes that responded successfully. */
export async function callOtherNodes<Method extends RpcName>(
  { cluster }: Management,
  name: Method,
  input: RpcInput<Method>,
): Promise<RpcResult<Method>[]> {
  const running = cluster.listOtherNodes().filter((node) => node.running);
  const results = await Promise.allSettled(running.map((node) => cluster.callNode(node.name, { name, input })));
  return results.flatMap((result) => (result.status === 'fulfilled' ? [result.value as RpcResult<Method>] : []));
}

/** This node's result comes first. */
export async function callAllNodes<Method extends RpcName>(
  management: Management,
  name: Method,
  input: RpcInput<Method>,
): Promise<RpcResult<Method>[]> {
  const others = callOtherNodes(management, name, input);
  return [(await handleRpc(management, { name, input })) as RpcResult<Method>, ...(await others)];
}
