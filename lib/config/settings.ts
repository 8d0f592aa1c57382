import { LOG_LEVELS } from '../support/logger.ts';
import * as is from './setting.ts';
import { GIB, KIB, MIB, type Setting } from './setting.ts';

const hostName = is.matching('address', 'a host name or an IP address', /^[\w.:%-]+$/);
const nodeName = is.matching('name', 'up to 100 letters, digits and _ . @ -', /^[\w.@-]{1,100}$/);
const hostAndPort = is.matching('host:port', 'HOST:PORT', /^\S+:\d{1,5}$/);
const clientCertificates = is.enumeration(['none', 'optional', 'required']);
const DEFAULT_MEMORY_LIMIT = Math.floor(is.USABLE_MEMORY_BYTES * 0.6);
/** 256 MiB of working space for the store, plus what publishers can write between two checks. */
const DEFAULT_DISK_FREE_LIMIT = 320 * MIB;

/** Each line makes a flag, a `LEVERET_*` variable, a key of the TOML file and of `Config`. */
const SETTINGS = {
  dataDir: is.path('where queues and definitions are stored', './leveret-data'),
  temporary: is.booleanValue('use a new data directory and remove it on exit', false),
  host: hostName('the address to listen on; 0.0.0.0 is every interface', '127.0.0.1'),
  amqpPort: is.portOrOff('the AMQP port', 5672),
  httpPort: is.portOrOff('the port of the console, the API and the metrics', 15_672),
  amqpsPort: is.port('also serve AMQP over TLS on this port'),
  httpsPort: is.port('also serve HTTPS on this port'),
  tlsCert: is.path("the server's certificate chain (PEM)"),
  tlsKey: is.path("the server's private key (PEM)"),
  tlsCa: is.path('the CA certificates that verify clients (PEM)'),
  tlsClientCerts: clientCertificates('whether clients must present a certificate', 'none'),
  allowedOrigins: is.httpUrls('other web origins whose pages may use the HTTP port'),
  trustedProxies: is.addressRanges('proxies whose X-Forwarded-For and PROXY headers name the client'),
  definitions: is.path('a RabbitMQ definitions file (JSON) to load at start'),
  defaultUser: is.stringValue('the first administrator of a new data directory', 'guest'),
  defaultPassword: is.secret("the first administrator's password", 'guest'),
  maxMessageBytes: is.bytes(1, GIB / 2)('the maximum message body size', 128 * MIB),
  heartbeat: is.integer(0, 65_535)('the heartbeat offered to clients, in seconds', 60),
  maxConnections: is.integer(
    2,
    2 ** 31 - 1,
  )('the maximum client connections; by default derived from the open-file limit'),
  channelMax: is.integer(1, 65_535)('the maximum channels per connection', 2047),
  frameMax: is.bytes(4 * KIB, 16 * MIB)('the maximum frame size offered to clients', 128 * KIB),
  handshakeTimeout: is.milliseconds(1)('the timeout of the connection handshake', 10_000),
  consumerTimeout: is.milliseconds(0)('the delivery acknowledgement timeout; 0 disables it', 0),
  memoryLimit: is.memory('block publishers above this memory use', DEFAULT_MEMORY_LIMIT),
  diskFreeLimit: is.bytes()('block publishers below this free space', DEFAULT_DISK_FREE_LIMIT),
  pollMicroseconds: is.integer(0, 10_000)('how long to busy-poll before sleeping', 200),
  logLevel: is.enumeration(LOG_LEVELS)('the minimum log level', 'info'),
  node: nodeName("this node's name"),
  zone: nodeName("this node's failure zone"),
  etcd: is.httpUrls('the etcd endpoints of the cluster to join'),
  etcdPrefix: nodeName("the prefix of this cluster's keys in etcd", 'leveret'),
  etcdCa: is.path('the CA certificates that verify etcd (PEM)'),
  etcdCert: is.path('the client certificate for etcd (PEM)'),
  etcdKey: is.path('the private key of the etcd client certificate (PEM)'),
  clusterPort: is.port('the port for other nodes', 25_672),
  advertise: hostAndPort('the address advertised to other nodes'),
  clusterSecret: is.secret('the secret that all nodes share'),
  clusterTls: is.booleanValue('encrypt the links between nodes', true),
};

export type Key = keyof typeof SETTINGS;

/** For each setting, the other settings that it requires. */
export const SETTING_DEPENDENCIES: Partial<Record<Key, Key[]>> = {
  amqpsPort: ['tlsCert', 'tlsKey'],
  httpsPort: ['tlsCert', 'tlsKey'],
  tlsCert: ['tlsKey'],
  tlsKey: ['tlsCert'],
  etcd: ['node', 'clusterSecret'],
  zone: ['etcd'],
  etcdCert: ['etcdKey'],
  etcdKey: ['etcdCert'],
};

type SettingValue<K extends Key> = (typeof SETTINGS)[K]['default'];
type OptionalKey = { [K in Key]: undefined extends SettingValue<K> ? K : never }[Key];

type Settings = { [K in Exclude<Key, OptionalKey>]: SettingValue<K> } & {
  [K in OptionalKey]?: SettingValue<K>;
};
export type BrokerOptions = Partial<Settings>;
/** `isDefaultUserExplicit` is false when `defaultUser` has its default value because no source set it. */
export type Config = Settings & { isDefaultUserExplicit: boolean };

export const KEYS = Object.keys(SETTINGS) as Key[];

export function getSetting(key: Key): Setting<unknown> {
  return SETTINGS[key];
}

/** `dataDir` is `data-dir` in the file and, after two dashes, on the command line. */
export function toKebabCase(key: string): string {
  return key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
}

export function getVariableName(key: string): string {
  return `LEVERET_${toKebabCase(key).replaceAll('-', '_').toUpperCase()}`;
}
