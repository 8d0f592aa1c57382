import { isIPv6 } from 'node:net';
import { hostname } from 'node:os';
import type { Config } from '../config/index.ts';
import { BACKUP_ORIGIN_KEY } from '../storage/backup/stream.ts';
import type { Store } from '../storage/store.ts';
import { listen } from '../net/listen.ts';
import type { Logger } from '../support/logger.ts';
import { StartupError } from '../support/startup-error.ts';
import { Clock } from '../runtime/clock.ts';
import type { ClusterContext } from './context.ts';
import type { Keyspace } from './etcd/keyspace.ts';
import { EtcdMonitor } from './etcd/monitor.ts';
import { CAPABILITIES } from './transport/capabilities.ts';
import { Peers } from './transport/peers.ts';
import { createEncryptedTransport, plainTransport } from './transport/transport.ts';
import { validateJoin } from './membership/join-validation.ts';
import { Assignments } from './metadata/assignments.ts';
import { DefinitionTable } from './metadata/definition-table.ts';
import { Members } from './membership/members.ts';
import type { Membership } from './membership/membership.ts';
import { Registration } from './membership/registration.ts';
import { RollbackGuard } from './membership/rollback-guard.ts';
import { Tombstones } from './metadata/tombstones.ts';

export type NodeDependencies = {
  config: Config;
  store: Store;
  log: Logger;
  /** Registers a shutdown step. The steps run in reverse order. */
  defer: AsyncDisposableStack['defer'];
  /** Called with an error that must stop the node. */
  onFatalError: (error: Error) => void;
  /** Aborts a start that is waiting for etcd. */
  signal?: AbortSignal;
  /** The administrator of a new broker. Absent when the definitions file has the users. */
  firstUser?: { name: string; password: string };
};

function getAdvertisedAddress({ advertise, host }: Config, port: number): string {
  if (advertise !== undefined) return advertise;
  if (host === '0.0.0.0' || host === '::') return `${hostname()}:${port}`;
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Throws unless `address` is a host and port that other nodes can dial. */
function checkAddress(address: string): void {
  if (URL.canParse(`tcp://${address}`) && new URL(`tcp://${address}`).port !== '') return;
  throw new StartupError(
    `other nodes could not dial '${address}'; check --advertise, and put an IPv6 address in brackets`,
  );
}

/** Registers this node in etcd and opens its cluster port. No peer is served before `peers.start`. */
export async function joinCluster(
  dependencies: NodeDependencies,
  keyspace: Keyspace,
): Promise<{ context: ClusterContext; registration: Registration; membership: Membership }> {
  const { config, store, log } = dependencies;
  checkAddress(getAdvertisedAddress(config, config.clusterPort));
  const etcdMonitor = new EtcdMonitor(keyspace, log);
  void etcdMonitor.run();
  const joinResult = await validateJoin({ node: config.node!, secret: config.clusterSecret!, store, keyspace });
  const { self, key, membership, isStaleDirectory } = joinResult;
  const guard = new RollbackGuard({ keyspace, store, log }, membership);
  dependencies.defer(() => guard.stop());
  if (isStaleDirectory) log.warn('the data directory is new or rolled back, so its replicas are out of sync');

  const clock = new Clock();
  const transport = config.clusterTls ? createEncryptedTransport(key) : plainTransport;
  const peers = new Peers({ self, key, transport, clock, log });
  let registration: Registration | undefined = undefined;
  dependencies.defer(async () => {
    clock.stop();
    await peers.close();
    await registration
      ?.stop()
      .catch((error: unknown) => log.debug({ err: error }, 'the lease could not be revoked, and will expire'));
  });
  const port = await listen(peers.server, config.host, config.clusterPort, '--cluster-port');
  peers.server.on('error', (error) => log.error(`cannot accept a link from another node: ${error.message}`));
  const member = { address: getAdvertisedAddress(config, port), zone: config.zone, capabilities: CAPABILITIES };
  registration = new Registration(
    { keyspace, store, guard, log, onEvicted: dependencies.onFatalError },
    joinResult,
    member,
  );
  await registration.start();
  await store.writeMetadata([[BACKUP_ORIGIN_KEY, undefined]]);

  const members = new Members(peers, clock);
  const assignments = new Assignments(keyspace, log);
  const definitions = new DefinitionTable((head) => {
    guard.recordHead(head);
    registration.scheduleGeneration();
  });
  assignments.on('change', (id, { assignment, revision }) => {
    if (assignment.transient) return;
    guard.recordAssignment(id, revision);
    registration.scheduleGeneration();
  });
  const tombstones = new Tombstones();
  return {
    context: {
      self,
      store,
      log,
      clock,
      keyspace,
      etcdMonitor,
      guard,
      peers,
      members,
      assignments,
      definitions,
      tombstones,
    },
    registration,
    membership,
  };
}
