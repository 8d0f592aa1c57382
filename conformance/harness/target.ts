import { connect } from 'amqplib';

/** A broker that is neither Leveret nor RabbitMQ 3 is expected to behave as RabbitMQ 4. */
export type BrokerKind = 'leveret' | 'rabbit3' | 'rabbit4';

export type TargetBroker = {
  /** One for each node. */
  urls: URL[];
  /** Without it, the cases that need the HTTP API are skipped. */
  managementUrl?: URL;
  /** Stops the broker gracefully and starts it on the same ports. Without it, the cases that need it are skipped. */
  restart?: () => Promise<unknown>;
};

export const getPort = (url: URL): number => Number(url.port || (url.protocol === 'amqps:' ? 5671 : 5672));
export const getVhost = (url: URL): string => decodeURIComponent(url.pathname.slice(1)) || '/';

export function getCredentials(url: URL): { username: string; password: string } {
  if (url.username === '') return { username: 'guest', password: 'guest' };
  return { username: decodeURIComponent(url.username), password: decodeURIComponent(url.password) };
}

export function getDefaultManagementUrl(url: URL): URL {
  return new URL(`${url.protocol === 'amqps:' ? 'https' : 'http'}://${url.hostname}:${getPort(url) + 10_000}`);
}

export async function identifyBroker(url: URL): Promise<{ brokerKind: BrokerKind; title: string }> {
  const model = await connect(url.href, { timeout: 10_000 });
  const { product, version, leveret_version: leveretVersion } = model.connection.serverProperties;
  await model.close();
  if (product === 'Leveret') return { brokerKind: 'leveret', title: `Leveret ${leveretVersion}` };
  const isRabbit3 = product === 'RabbitMQ' && version.startsWith('3.');
  return { brokerKind: isRabbit3 ? 'rabbit3' : 'rabbit4', title: `${product} ${version}` };
}
