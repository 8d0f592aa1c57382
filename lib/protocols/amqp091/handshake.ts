import type { Broker } from '../../broker/broker.ts';
import type { ClientConnection } from '../../broker/clients.ts';
import type { Vhost } from '../../broker/vhost.ts';
import type { Config } from '../../config/index.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { tableFromJson } from '../../message/field-values.ts';
import { FRAME_MIN_BYTES, PROTOCOL_HEADER } from './frames.ts';
import type { Method, MethodName } from './methods.ts';
import { LEVERET_VERSION, RABBITMQ_VERSION } from '../../support/version.ts';
import { logIn, getMechanisms } from './login.ts';
import type { ConnectionWriter } from './connection-writer.ts';
import type { PeerInfo } from './peer.ts';
import { checkConnectionLimit } from './user-limits.ts';

export type ConnectionLogin = ClientConnection['login'];

/** RabbitMQ also accepts the header that some early 0-9 clients send. */
const KNOWN_HEADERS = [PROTOCOL_HEADER, Buffer.from('AMQP\x01\x01\x00\x09', 'latin1')];

const CAPABILITIES = [
  'publisher_confirms',
  'exchange_exchange_bindings',
  'basic.nack',
  'consumer_cancel_notify',
  'connection.blocked',
  'consumer_priorities',
  'authentication_failure_close',
  'per_consumer_qos',
  'direct_reply_to',
] as const;

export function hasCapability({ clientProperties }: ConnectionLogin, name: (typeof CAPABILITIES)[number]): boolean {
  const { capabilities } = clientProperties;
  return capabilities?.type === 'F' && capabilities.value[name]?.value === true;
}

function createServerProperties(broker: Broker): FieldTable {
  return tableFromJson({
    capabilities: Object.fromEntries(CAPABILITIES.map((name) => [name, true])),
    cluster_name: broker.clusterName,
    copyright: 'Copyright (c) the Leveret authors',
    information: 'An AMQP 0-9-1 broker that behaves like the RabbitMQ release in `version`',
    leveret_version: LEVERET_VERSION,
    platform: `Node.js ${process.versions.node}`,
    product: 'Leveret',
    version: RABBITMQ_VERSION,
  });
}

/** A `requested` value of 0 means that the client has no limit, and yields `max`. */
function negotiateLimit(name: string, requested: number, min: number, max: number): number {
  if (requested === 0 || (requested >= min && requested <= max)) return requested || max;
  throw new AmqpError('NOT_ALLOWED', `negotiated ${name} = ${requested} must be from ${min} to ${max}`);
}

type HandshakeDependencies = { broker: Broker; config: Config; output: ConnectionWriter; peer: PeerInfo };

/** The steps from the protocol header to connection.open. */
export class Handshake {
  readonly login: ConnectionLogin;
  private readonly dependencies: HandshakeDependencies;
  private header = Buffer.alloc(0);
  private expectedMethod: MethodName = 'connection.start-ok';

  constructor(dependencies: HandshakeDependencies) {
    const { channelMax, frameMax } = dependencies.config;
    this.dependencies = dependencies;
    this.login = { user: '', vhost: '', mechanism: '', clientProperties: {}, channelMax, frameMax, heartbeat: 0 };
  }

  get missingHeaderBytes(): number {
    return PROTOCOL_HEADER.length - this.header.length;
  }

  /** Returns false, after sending the supported protocol header, if the client's header is unsupported. */
  readHeader(bytes: Uint8Array): boolean {
    const { broker, output, peer } = this.dependencies;
    this.header = Buffer.concat([this.header, bytes]);
    if (this.missingHeaderBytes > 0) return true;
    if (!KNOWN_HEADERS.some((knownHeader) => knownHeader.equals(this.header))) {
      output.send(PROTOCOL_HEADER);
      return false;
    }
    output.sendMethod(0, {
      name: 'connection.start',
      versionMajor: 0,
      versionMinor: 9,
      serverProperties: createServerProperties(broker),
      mechanisms: Buffer.from(getMechanisms(peer).join(' ')),
      locales: Buffer.from('en_US'),
    });
    return true;
  }

  /** Handles the client's next handshake method. connection.open calls `onOpen`. */
  async handleMethod(method: Method, onOpen: (vhost: Vhost) => void): Promise<void> {
    if (method.name !== this.expectedMethod) {
      throw new AmqpError('COMMAND_INVALID', `expected '${this.expectedMethod}', got '${method.name}'`);
    }
    if (method.name === 'connection.start-ok') await this.authenticate(method);
    else if (method.name === 'connection.tune-ok') this.applyTuning(method);
    else if (method.name === 'connection.open') onOpen(this.authorizeVhost(method.virtualHost));
  }

  private async authenticate(method: Method<'connection.start-ok'>): Promise<void> {
    const { broker, config, output, peer } = this.dependencies;
    const { login } = this;
    login.clientProperties = method.clientProperties;
    login.mechanism = method.mechanism;
    login.user = await logIn(broker.userStore, method, peer, config.handshakeTimeout / 2, (user, reason) =>
      broker.log.warn({ user: user.slice(0, 255), peer: peer.peer }, `refused a login: ${reason}`),
    );
    this.expectedMethod = 'connection.tune-ok';
    const { channelMax, frameMax, heartbeat } = config;
    output.sendMethod(0, { name: 'connection.tune', channelMax, frameMax, heartbeat });
  }

  private applyTuning({ channelMax, frameMax, heartbeat }: Method<'connection.tune-ok'>): void {
    const { login } = this;
    login.channelMax = negotiateLimit('channel_max', channelMax, 1, login.channelMax);
    login.frameMax = negotiateLimit('frame_max', frameMax, FRAME_MIN_BYTES, login.frameMax);
    login.heartbeat = heartbeat;
    this.expectedMethod = 'connection.open';
  }

  private authorizeVhost(name: string): Vhost {
    const { broker } = this.dependencies;
    const { user } = this.login;
    const vhost = broker.vhosts.get(name);
    if (!vhost) throw new AmqpError('NOT_ALLOWED', `vhost ${name} not found`);
    const errorText = `access to vhost '${name}' refused for user '${user}'`;
    if (!broker.userStore.getPermission(user, name)) throw new AmqpError('NOT_ALLOWED', errorText);
    const { maxConnections = -1 } = vhost.definition;
    if (maxConnections >= 0 && vhost.connections.size >= maxConnections) {
      throw new AmqpError('NOT_ALLOWED', `${errorText}: connection limit (${maxConnections}) is reached`);
    }
    checkConnectionLimit(broker, user);
    this.login.vhost = name;
    return vhost;
  }
}
