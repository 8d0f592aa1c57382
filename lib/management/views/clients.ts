import type { Broker } from '../../broker/broker.ts';
import type { ClientChannel, ClientConnection } from '../../broker/clients.ts';
import { getAckTimeoutMs } from '../../broker/policies/ack-timeout.ts';
import { tableToJson, getStringValue } from '../../message/field-values.ts';
import { forEachYielding, flatMapItems, mapYielding } from '../../runtime/time-slicing.ts';
import type { ChannelInfo, ConnectionInfo, ConsumerInfo } from '../api-types.ts';
import type { Management } from '../management.ts';

/** Each field that is given narrows the selection. */
export type ClientFilter = { vhosts?: string[]; user?: string; connection?: string; channel?: number; queue?: string };

export function selectConnections(broker: Broker, { vhosts, user, connection }: ClientFilter): ClientConnection[] {
  const all = vhosts
    ? flatMapItems(vhosts, (name) => broker.vhosts.get(name)?.connections ?? [])
    : [...broker.connections.values()];
  return all.filter(({ name, login }) => (user ?? login.user) === login.user && (connection ?? name) === name);
}

function* selectChannels(broker: Broker, filter: ClientFilter): Iterable<[ClientConnection, ClientChannel]> {
  for (const connection of selectConnections(broker, filter)) {
    for (const channel of connection.channels.values()) {
      if ((filter.channel ?? channel.number) === channel.number) yield [connection, channel];
    }
  }
}

const formatChannelName = (connection: ClientConnection, { number }: ClientChannel): string =>
  `${connection.name} (${number})`;

export function getLocalConnections(
  { broker, statistics }: Management,
  filter: ClientFilter,
): Promise<ConnectionInfo[]> {
  return mapYielding(selectConnections(broker, filter), (connection) => {
    const { login, peer, local } = connection;
    return {
      name: connection.name,
      vhost: login.vhost,
      user: login.user,
      node: broker.node,
      type: 'network',
      state: connection.state,
      protocol: connection.protocol,
      auth_mechanism: login.mechanism,
      ssl: connection.secure,
      host: local.host,
      port: local.port,
      peer_host: peer.host,
      peer_port: peer.port,
      channels: connection.channels.size,
      channel_max: login.channelMax,
      frame_max: login.frameMax,
      timeout: login.heartbeat,
      connected_at: connection.connectedAt,
      client_properties: tableToJson(login.clientProperties),
      user_provided_name: getStringValue(login.clientProperties.connection_name),
      ...statistics.connections.getCounters(connection, connection),
    };
  });
}

export function getLocalChannels({ broker, statistics }: Management, filter: ClientFilter): Promise<ChannelInfo[]> {
  return mapYielding(selectChannels(broker, filter), ([connection, channel]) => ({
    name: formatChannelName(connection, channel),
    number: channel.number,
    vhost: connection.login.vhost,
    user: connection.login.user,
    node: broker.node,
    state: connection.state === 'flow' ? 'flow' : 'running',
    confirm: channel.mode === 'confirm',
    transactional: channel.mode === 'transactional',
    prefetch_count: channel.prefetch,
    global_prefetch_count: channel.globalPrefetch,
    consumer_count: channel.consumers.size,
    messages_unacknowledged: channel.unacknowledged,
    messages_unconfirmed: channel.unconfirmed,
    messages_uncommitted: channel.uncommitted,
    connection_details: { name: connection.name, peer_host: connection.peer.host, peer_port: connection.peer.port },
    message_stats: statistics.traffic.getCounters(channel, channel.messageCounters),
  }));
}

export async function getLocalConsumers({ broker, config }: Management, filter: ClientFilter): Promise<ConsumerInfo[]> {
  const consumers: ConsumerInfo[] = [];
  const pendingRequests: Promise<void>[] = [];
  await forEachYielding(selectChannels(broker, filter), ([connection, channel]) => {
    const { vhost, user } = connection.login;
    for (const consumer of channel.consumers.values()) {
      const name = consumer.queueName;
      if ((filter.queue ?? name) !== name) continue;
      const queue = broker.vhosts.get(vhost)?.queues.get(name);
      const info: ConsumerInfo = {
        consumer_tag: consumer.tag,
        queue: { name, vhost },
        ack_required: !consumer.noAck,
        exclusive: consumer.exclusive,
        active: true,
        activity_status: queue?.settings['single-active-consumer'] ? 'single_active' : 'up',
        prefetch_count: consumer.prefetch,
        consumer_timeout: queue ? getAckTimeoutMs(consumer.arguments, queue, config.consumerTimeout) : 0,
        arguments: tableToJson(consumer.arguments),
        channel_details: {
          name: formatChannelName(connection, channel),
          number: channel.number,
          connection_name: connection.name,
          node: broker.node,
          user,
          peer_host: connection.peer.host,
          peer_port: connection.peer.port,
        },
      };
      const setActivityStatus = (isWaiting: boolean | undefined): void => {
        if (isWaiting) Object.assign(info, { active: false, activity_status: 'waiting' });
      };
      const isInactive = queue?.engine.isInactive?.(consumer);
      if (isInactive instanceof Promise) pendingRequests.push(isInactive.then(setActivityStatus));
      else setActivityStatus(isInactive);
      consumers.push(info);
    }
  });
  await Promise.all(pendingRequests);
  return consumers;
}
