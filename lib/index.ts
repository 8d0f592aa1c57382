import { rm } from 'node:fs/promises';
import { isIPv6 } from 'node:net';
import { hostname } from 'node:os';
import { getPeerInfo } from './protocols/amqp091/peer.ts';
import { AmqpServer } from './protocols/amqp091/server.ts';
import { Broker } from './broker/broker.ts';
import { applyAdministratorResets } from './broker/definitions/administrator-reset.ts';
import { LocalDefinitionStore, MEMBERSHIP_KEY, QUARANTINE_PREFIX } from './broker/definitions/store.ts';
import { createPartitionedEngine, createLocalQueueHost } from './engines/engine-factory.ts';
import type { ClusterNode } from './cluster/index.ts';
import type { NodeDependencies } from './cluster/join.ts';
import { type BrokerOptions, type Config, resolveConfig } from './config/index.ts';
import { createSingleNodeView } from './management/nodes/single-node-view.ts';
import { ManagementServer } from './management/server.ts';
import { BACKUP_ORIGIN_KEY } from './storage/backup/stream.ts';
import { describeCorruption } from './storage/corruption.ts';
import { openDataDirectory } from './storage/data-directory.ts';
import { STORAGE_DESCRIPTOR_COUNT } from './storage/limits.ts';
import type { Store } from './storage/store.ts';
import { ConnectionBudget } from './net/connection-budget.ts';
import { getErrorMessage } from './support/errors.ts';
import { createLogger, type Logger } from './support/logger.ts';
import { ResourceMonitor } from './runtime/resource-monitor.ts';
import { StartupError } from './support/startup-error.ts';
import { Certificates } from './net/tls.ts';

export type { BrokerOptions };

/** `await using` closes it. */
export type RunningBroker = AsyncDisposable & {
  /** This and `httpPort` are 0 when the port is off; `url` and `httpUrl` then name the TLS port. */
  readonly amqpPort: number;
  readonly httpPort: number;
  readonly amqpsPort?: number;
  readonly httpsPort?: number;
  /** For an AMQP client on this machine, as the default user. */
  readonly url: string;
  readonly httpUrl: string;
  readonly dataDir: string;
  /** Resolves if storage fails or another node takes this one's name, after which nothing more is confirmed. */
  readonly failed: Promise<Error>;
  /** Reads the TLS files again. Throws, and keeps the old ones, if they are invalid. */
  reloadCertificates(): void;
  /** Closes the clients, flushes everything and leaves no handle open. */
  close(): Promise<void>;
};

/** Registers a cleanup step. The steps run in reverse order. */
type Defer = AsyncDisposableStack['defer'];

function openStore(config: Config, log: Logger, onFailure: (error: Error) => void): Promise<Store> {
  return openDataDirectory(config.dataDir, {
    diskFreeLimit: config.diskFreeLimit,
    onFailure,
    onCallbackError: (error) => log.error({ err: error }, 'a storage callback threw an exception'),
    onCorruption: (corruption) => log.error(`stored data is damaged: ${describeCorruption(corruption)}`),
    onTornWrite: (file, position) => log.warn({ file, position }, 'cleaned up a write that a crash left unfinished'),
    onResourceExhaustion: (error) => log.error(`waiting to write again: ${getErrorMessage(error)}`),
  });
}

async function openSingleNode({ config, store, log, defer, firstUser }: NodeDependencies): Promise<ClusterNode> {
  await store.readMetadata(MEMBERSHIP_KEY, () => {
    throw new StartupError(
      "the data directory belongs to a cluster's node; give --etcd and --node, or another --data-dir",
    );
  });
  const node = config.node ?? `leveret@${hostname()}`;
  const definitions = new LocalDefinitionStore(store);
  const broker = new Broker({
    node,
    store,
    definitions,
    queueHost: createLocalQueueHost(store),
    createPartitionedEngine,
    log,
  });
  defer(() => broker.stop());
  await broker.start(firstUser);
  // Any other stored queue is transient, or a crash interrupted its deletion.
  const knownQueueIds = new Set(Array.from(broker.getStorageQueues(), (queue) => queue.definition.id));
  await store.readMetadata(QUARANTINE_PREFIX, (key) => knownQueueIds.add(key.slice(QUARANTINE_PREFIX.length)));
  for (const id of store.queues.keys()) if (!knownQueueIds.has(id)) store.dropQueue(id);
  let isFromCluster = false;
  await store.readMetadata(BACKUP_ORIGIN_KEY, () => (isFromCluster = true));
  if (isFromCluster) await (await import('./cluster/backup/restore.ts')).completeRestore(broker);
  return {
    broker,
    view: createSingleNodeView(broker),
    setAlarms: (alarms) => broker.setAlarms(alarms),
    leave: async () => {},
  };
}

function getReachableHost({ host }: Config): string {
  if (host === '0.0.0.0' || host === '::') return '127.0.0.1';
  return isIPv6(host) ? `[${host}]` : host;
}

async function startComponents(
  config: Config,
  defer: Defer,
  signal: AbortSignal | undefined,
): Promise<Omit<RunningBroker, 'close' | typeof Symbol.asyncDispose>> {
  const log = createLogger(config.logLevel);
  const connectionBudget = new ConnectionBudget(config, STORAGE_DESCRIPTOR_COUNT, log);
  const definitions =
    config.definitions === undefined
      ? undefined
      : await (await import('./management/definitions/load-on-startup.ts')).readStartupDefinitions(config.definitions);
  const createsFirstUser = config.isDefaultUserExplicit || !definitions?.hasUsers;
  const firstUser = createsFirstUser ? { name: config.defaultUser, password: config.defaultPassword } : undefined;
  const certificates = new Certificates(config);
  defer(() => certificates.destroyRemainingSockets());
  if (config.temporary) defer(() => rm(config.dataDir, { recursive: true, force: true }));

  const { promise: failed, resolve: fail } = Promise.withResolvers<Error>();
  const store = await openStore(config, log, fail);
  defer(() => store.close());

  const open = config.etcd ? (await import('./cluster/index.ts')).openClusterNode : openSingleNode;
  const { broker, view, setAlarms, leave } = await open({
    config,
    store,
    log,
    defer,
    onFatalError: fail,
    signal,
    firstUser,
  });
  store.claimHeadroom = (bytes) => broker.memory.claimReadHeadroom(bytes);
  await definitions?.importInto(broker);
  await applyAdministratorResets(broker);
  const resources = new ResourceMonitor(
    config,
    (alarms) => {
      log.warn({ alarms }, alarms.length > 0 ? `low on ${alarms.join(' and ')}: blocking publishers` : 'alarms lifted');
      setAlarms(alarms);
    },
    broker.memory,
    store.diskBudget,
  );
  resources.start();
  defer(() => resources.stop());

  const amqp = new AmqpServer(broker, config, connectionBudget);
  defer(() => {
    broker.stop();
    return amqp.close();
  });
  const management = new ManagementServer({
    broker,
    config,
    resources,
    certificates,
    connectionBudget,
    cluster: view,
    acceptAmqp: (stream, socket, client) =>
      amqp.accept(stream, { ...getPeerInfo(socket), protocol: 'Web AMQP 0-9-1', ...client }),
  });
  defer(() => management.close());
  const httpPort = config.httpPort === 'off' ? 0 : await management.listen(config.httpPort);
  const httpsPort = config.httpsPort === undefined ? undefined : await management.listenTls(config.httpsPort);

  // Last, so that an open AMQP port means that everything is ready.
  const amqpsPort =
    config.amqpsPort === undefined ? undefined : await amqp.listenSecurely(config.amqpsPort, certificates);
  const amqpPort = config.amqpPort === 'off' ? 0 : await amqp.listen(config.amqpPort);
  if (amqpPort !== 0) management.registerListener('amqp', amqpPort);
  if (amqpsPort !== undefined) management.registerListener('amqp/ssl', amqpsPort);
  defer(leave);
  const host = getReachableHost(config);
  const { dataDir } = config;
  log.info({ amqpPort, httpPort, amqpsPort, httpsPort, dataDir }, 'ready');
  const credentials = [config.defaultUser, config.defaultPassword].map(encodeURIComponent).join(':');
  return {
    amqpPort,
    httpPort,
    amqpsPort,
    httpsPort,
    url: `${amqpPort ? 'amqp' : 'amqps'}://${credentials}@${host}:${amqpPort || amqpsPort}`,
    httpUrl: `${httpPort ? 'http' : 'https'}://${host}:${httpPort || httpsPort}`,
    dataDir,
    failed,
    reloadCertificates: () => certificates.reload(),
  };
}

/** Starts a broker in this process. Resolves once it accepts clients. `signal` aborts a node's wait for etcd. */
export async function startBroker(options: BrokerOptions = {}, signal?: AbortSignal): Promise<RunningBroker> {
  await using starting = new AsyncDisposableStack();
  const components = await startComponents(resolveConfig(options), (step) => starting.defer(step), signal);
  const running = starting.move();
  let closed: Promise<void> | undefined;
  const close = (): Promise<void> => (closed ??= running.disposeAsync());
  return { ...components, close, [Symbol.asyncDispose]: close };
}
