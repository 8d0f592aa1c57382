import { Broker } from '../broker/broker.ts';
import { createPartitionedEngine } from '../engines/engine-factory.ts';
import type { DefinitionStore } from '../broker/definitions/store.ts';
import type { QueueDefinition } from '../broker/definitions/types.ts';
import { resolveQueueConfiguration } from '../broker/policies/queue-configuration.ts';
import type { ClusterView } from './admin/cluster-view.ts';
import { AmqpError } from '../message/amqp-error.ts';
import type { ResourceAlarm } from '../runtime/resource-monitor.ts';
import { StartupError } from '../support/startup-error.ts';
import { shareAlarms } from './alarms.ts';
import { startEtcdMaintenance } from './etcd/maintenance.ts';
import { connectToEtcd } from './etcd/connect.ts';
import { waitForEtcdOnStartup } from './etcd/wait-on-startup.ts';
import { joinCluster, type NodeDependencies } from './join.ts';
import { ClusterAdmin } from './admin/cluster-admin.ts';
import { createManagementView } from './admin/management-view.ts';
import { OrphanQueueCleaner } from './admin/orphan-queue-cleaner.ts';
import { StatsCollector } from './admin/stats-collector.ts';
import { createClusterCoordinator } from './cluster-coordinator.ts';
import { quarantineReplicasAtRisk } from './quarantine/accepted-rollback.ts';
import { QuarantineAdmin } from './quarantine/quarantine-admin.ts';
import { ClusterQueueManager } from './queues/cluster-queue-manager.ts';
import { markCorruptReplicas } from './queues/corrupt-replicas.ts';
import { createRemoteReplies } from './replies.ts';
import { ScopedDefinitions } from './metadata/scoped-definitions.ts';
import type { Placer } from './metadata/definition-writes.ts';
import { maintainDefinitionSnapshot } from './metadata/definition-snapshot.ts';
import type { Membership } from './membership/membership.ts';
import { replaceMissingAssignments } from './metadata/missing-assignments.ts';
import { EtcdDefinitionStore } from './metadata/etcd-definition-store.ts';
import { EtcdWatcher } from './metadata/etcd-watcher.ts';

export type ClusterNode = {
  broker: Broker;
  view: ClusterView;
  setAlarms: (localAlarms: readonly ResourceAlarm[]) => void;
  /** Transfers leadership of the queues that this node leads. Call it while the clients are still connected. */
  leave: () => Promise<void>;
};

function createPlacer(broker: Broker, host: ClusterQueueManager, quarantine: QuarantineAdmin): Placer {
  const assignQueue = host.placement.createInitialAssigner();
  return (definition: QueueDefinition) => {
    if (host.queues.has(definition.id)) return undefined;
    const { settings } = resolveQueueConfiguration(broker.vhosts.get(definition.vhost), definition);
    return quarantine.assignments.get(definition.id) ?? assignQueue({ definition, settings });
  };
}

/** Loads the quarantine, and adds to it what an accepted rollback would overwrite. Call it before any queue starts. */
async function openQuarantine(host: ClusterQueueManager, membership: Membership): Promise<void> {
  const { context, quarantine } = host;
  await quarantine.loadRecords();
  if (membership.acceptedRollback === undefined) return;
  context.log.warn("following a restored etcd, as 'cluster accept-rollback' asked; review the users and permissions");
  await quarantineReplicasAtRisk(host, membership.acceptedRollback);
  membership.acceptedRollback = undefined;
  await context.guard.saveRecords();
}

async function startNode(dependencies: NodeDependencies): Promise<ClusterNode> {
  const { config, store, log } = dependencies;
  const keyspace = connectToEtcd(config);
  dependencies.defer(() => keyspace.client.close());
  using _waiting = waitForEtcdOnStartup(keyspace.client, log, dependencies.signal);
  const { context, registration, membership } = await joinCluster(dependencies, keyspace);
  const { self, guard, peers, members, assignments, tombstones } = context;
  const host = new ClusterQueueManager(context);
  const shared = new EtcdDefinitionStore(context, {
    getVhosts: () => broker.vhosts,
    createPlacer: () => createPlacer(broker, host, quarantine),
  });
  // The scoped store needs the broker, which calls its store only once it has started.
  const definitions: DefinitionStore = {
    load: (apply) => scoped.load(apply),
    runTransaction: (plan) => scoped.runTransaction(plan),
  };
  const defaultClusterName = `leveret-${membership.cluster.slice(0, 8)}`;
  const broker: Broker = new Broker({
    node: self.node,
    defaultClusterName,
    store,
    definitions,
    queueHost: host,
    createPartitionedEngine,
    log,
  });
  const scoped = new ScopedDefinitions(host, shared, broker);
  const quarantine = new QuarantineAdmin(context, broker, host.quarantine);
  broker.coordinator = createClusterCoordinator(host);
  broker.replies.remote = createRemoteReplies(peers, broker.replies);
  const setAlarms = shareAlarms(peers, broker);
  const statsCollector = new StatsCollector(host);
  const admin = new ClusterAdmin(host, statsCollector, registration);
  const view = { ...createManagementView(host, statsCollector, admin), quarantine };

  const watcher = new EtcdWatcher(
    keyspace,
    [members, tombstones, assignments, context.definitions, host.leaderChanges],
    guard,
    log,
  );
  dependencies.defer(() => {
    watcher.stop();
    broker.stop();
    host.stop();
  });
  await watcher.start();
  await replaceMissingAssignments(context);
  await openQuarantine(host, membership);
  await markCorruptReplicas(context);
  peers.start();
  await broker.start(dependencies.firstUser);
  await host.quarantine.sweepStorage(host.queues);
  registration.getAppliedRevision = () => context.definitions.head;
  dependencies.defer(await maintainDefinitionSnapshot(broker));
  await shared.syncWithPeers();
  await scoped.waitForSnapshots();
  await shared.migrateKeys();
  await new OrphanQueueCleaner(broker, host).sweepQueues();
  startEtcdMaintenance(context);

  async function leave(): Promise<void> {
    if (keyspace.client.unavailableReason) return;
    await admin
      .setLeavingState('stopping')
      .catch((error: unknown) => log.warn({ err: error }, 'stopping without a leadership transfer'));
  }
  return { broker, view, setAlarms, leave };
}

/** Joins the cluster that etcd defines. Resolves once this node has the same definitions as its peers. */
export function openClusterNode(dependencies: NodeDependencies): Promise<ClusterNode> {
  return startNode(dependencies).catch((cause: unknown) => {
    if (!(cause instanceof AmqpError)) throw cause;
    throw new StartupError(`cannot join the cluster: ${cause.detail.split(';')[0]}; check --etcd`, { cause });
  });
}
