import type { Broker } from '../../broker/broker.ts';
import type { ClientConnection } from '../../broker/clients.ts';
import { AmqpError } from '../../message/amqp-error.ts';

// Like a vhost's limits, these count the connections of this node. Only users with a limit are counted.

function getUserConnections({ connections }: Broker, user: string): IteratorObject<ClientConnection> {
  return connections.values().filter(({ login }) => login.user === user);
}

/** Throws NOT_ALLOWED if `user` may open no further connection. */
export function checkConnectionLimit(broker: Broker, user: string): void {
  const limit = broker.userStore.users.get(user)?.limits?.['max-connections'];
  if (limit === undefined || getUserConnections(broker, user).reduce((count) => count + 1, 0) < limit) return;
  throw new AmqpError(
    'NOT_ALLOWED',
    `connection refused for user '${user}': user connection limit (${limit}) is reached`,
  );
}

/** Throws NOT_ALLOWED if `user` may open no further channel. */
export function checkChannelLimit(broker: Broker, user: string): void {
  const limit = broker.userStore.users.get(user)?.limits?.['max-channels'];
  if (limit === undefined) return;
  if (getUserConnections(broker, user).reduce((count, { channels }) => count + channels.size, 0) < limit) return;
  throw new AmqpError(
    'NOT_ALLOWED',
    `number of channels opened for user '${user}' has reached the maximum allowed user limit of (${limit})`,
  );
}
