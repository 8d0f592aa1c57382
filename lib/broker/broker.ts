import { EventEmitter } from 'node:events';
import { UserStore } from '../auth/user-store.ts';
import { hashPassword } from '../auth/passwords.ts';
import { AmqpError } from '../message/amqp-error.ts';
import type { Store } from '../storage/store.ts';
import type { Logger } from '../support/logger.ts';
import type { ResourceAlarm } from '../runtime/resource-monitor.ts';
import type { ClientConnection } from './clients.ts';
import { BodySizeHistogram, ChurnCounters, MessageCounters } from './counters.ts';
import { requireRemainingAdministrator } from './definitions/administrators.ts';
import { addInternalQueueChanges } from './definitions/internal-queues.ts';
import { CascadeDelete } from './definitions/cascade-delete.ts';
import type { DefinitionStore, DefinitionTransaction } from './definitions/store.ts';
import {
  type Change,
  type Definition,
  type BootstrapMarker,
  type ParameterDefinition,
  createPutChange,
} from './definitions/types.ts';
import { DirectReplies } from './direct-replies.ts';
import { RouteCache } from './routing/route-cache.ts';
import { isBuiltInExchange } from './routing/exchange-types.ts';
import type { ClusterCoordinator } from './cluster-coordinator.ts';
import type { QueueEngine } from './queue-engine.ts';
import type { Queue, QueueHost } from './queue.ts';
import { Vhost } from './vhost.ts';
import { MemoryBudget } from '../runtime/memory-budget.ts';
import { DefinitionQuota } from './definitions/definition-quota.ts';

export type BrokerDependencies = {
  node: string;
  store: Store;
  definitions: DefinitionStore;
  queueHost: QueueHost;
  /** Creates the engine of a partitioned queue, which has no storage and runs on every node. */
  createPartitionedEngine: (queue: Queue, partitionCount: number) => QueueEngine;
  log: Logger;
  /** Reported until the parameter `cluster_name` is set. By default the node's name. */
  defaultClusterName?: string;
};

/** The state of one node: the applied definitions, and the clients connected to it. */
export class Broker extends EventEmitter<{ change: [Change] }> {
  readonly node: string;
  readonly store: Store;
  readonly queueHost: QueueHost;
  readonly createPartitionedEngine: BrokerDependencies['createPartitionedEngine'];
  readonly log: Logger;
  readonly vhosts = new Map<string, Vhost>();
  readonly parameters = new Map<string, ParameterDefinition>();
  readonly userStore = new UserStore();
  readonly connections = new Map<string, ClientConnection>();
  readonly routes = new RouteCache();
  readonly replies: DirectReplies;
  readonly messageCounters = new MessageCounters();
  readonly churn = new ChurnCounters();
  readonly bodySizes = new BodySizeHistogram();
  readonly memory = new MemoryBudget();
  alarms: readonly ResourceAlarm[] = [];
  coordinator: ClusterCoordinator | undefined = undefined;
  /** Engines do not start until all definitions are loaded, or a dead letter could miss a binding. */
  isLoaded = false;
  hasStopped = false;
  private readonly definitions: DefinitionStore;
  private readonly definitionQuota = new DefinitionQuota(this.memory);
  private readonly defaultClusterName: string;
  private bootstrapMarker: BootstrapMarker | undefined = undefined;
  private isAccessCheckScheduled = false;

  constructor(dependencies: BrokerDependencies) {
    super();
    this.node = dependencies.node;
    this.store = dependencies.store;
    this.definitions = dependencies.definitions;
    this.queueHost = dependencies.queueHost;
    this.createPartitionedEngine = dependencies.createPartitionedEngine;
    this.log = dependencies.log;
    this.defaultClusterName = dependencies.defaultClusterName ?? dependencies.node;
    this.replies = new DirectReplies(dependencies.node);
  }

  get clusterName(): string {
    const name = this.parameters.get('cluster_name')?.value;
    return typeof name === 'string' ? name : this.defaultClusterName;
  }

  /** Loads the definitions and starts the queues. A new broker gets the vhost `/` and, if given, `firstUser`. */
  async start(firstUser?: { name: string; password: string }): Promise<void> {
    await this.definitions.load((change) => this.applyChange(change));
    this.isLoaded = true;
    for (const queue of this.getStorageQueues()) queue.engine.reconfigure();
    if (this.bootstrapMarker) return;
    const initialDefinitions: Definition[] = [
      { kind: 'origin', createdAt: Date.now() },
      { kind: 'vhost', name: '/', description: 'Default virtual host', tags: [] },
    ];
    if (firstUser) {
      const { name, password } = firstUser;
      initialDefinitions.push(
        { kind: 'user', name, credential: await hashPassword(password), tags: ['administrator'] },
        { kind: 'permission', vhost: '/', user: name, configure: '.*', write: '.*', read: '.*' },
      );
    }
    await this.define(() =>
      this.bootstrapMarker ? [] : initialDefinitions.map((definition) => createPutChange(definition)),
    );
  }

  /** Stops the queues first, so that closing the connections deletes and requeues nothing. */
  stop(): void {
    this.hasStopped = true;
    for (const queue of this.getStorageQueues()) queue.engine.stop('stopped');
    const reason = new AmqpError('CONNECTION_FORCED', "broker forced connection closure with reason 'shutdown'");
    for (const connection of this.connections.values()) connection.close(reason);
  }

  /** The only way to change definitions. Calls in the same event-loop iteration share a flush. */
  async define(transaction: DefinitionTransaction): Promise<void> {
    let changesPolicies = false;
    await this.definitions.runTransaction(() => {
      const changes = addInternalQueueChanges(transaction(), this.vhosts);
      requireRemainingAdministrator(this.userStore, changes);
      this.definitionQuota.requireCapacity(changes);
      changesPolicies = changes.some(({ definition }) => definition.kind === 'policy');
      return changes;
    });
    if (changesPolicies) for (const vhost of this.vhosts.values()) await vhost.refreshing;
  }

  /** `selectQueues` runs inside the definition transaction. */
  removeQueues(selectQueues: () => Iterable<Queue>): Promise<void> {
    return this.define(() => {
      const cascadeDelete = new CascadeDelete();
      for (const queue of selectQueues()) if (!queue.isDeleted) cascadeDelete.addEndpoint(queue);
      return cascadeDelete.getChanges();
    });
  }

  setAlarms(alarms: readonly ResourceAlarm[]): void {
    this.alarms = alarms;
    for (const connection of this.connections.values()) connection.onAlarmsChanged();
  }

  /** Excludes internal queues. */
  *getQueues(): Iterable<Queue> {
    for (const vhost of this.vhosts.values()) yield* vhost.queues.values();
  }

  /** The queues whose engines `queueHost` has created, including internal queues. */
  *getStorageQueues(): Iterable<Queue> {
    for (const vhost of this.vhosts.values())
      for (const queue of vhost.getAllQueues()) if (queue.hasStorage) yield queue;
  }

  /** The changes that recreate the current definitions in an empty broker. */
  *createSnapshot(): Iterable<Change> {
    const vhosts = [...this.vhosts.values()];
    if (this.bootstrapMarker) yield createPutChange(this.bootstrapMarker);
    for (const parameter of this.parameters.values()) yield createPutChange(parameter);
    for (const vhost of vhosts) yield createPutChange(vhost.definition);
    for (const account of [...this.userStore.users.values(), ...this.userStore.listPermissions()])
      yield createPutChange(account);
    for (const vhost of vhosts) {
      const { policies, exchanges } = vhost;
      for (const policy of policies.getDefinitions()) yield createPutChange(policy);
      for (const exchange of exchanges.values()) {
        if (!isBuiltInExchange(exchange.name)) yield createPutChange(exchange.definition, exchange.isDurable);
      }
      for (const queue of vhost.getAllQueues()) yield createPutChange(queue.definition, queue.isDurable);
      for (const { outgoing } of exchanges.values()) {
        for (const binding of outgoing.values()) yield createPutChange(binding.definition, binding.isDurable);
      }
    }
  }

  private applyChange(change: Change): void {
    const { action, definition } = change;
    switch (definition.kind) {
      case 'origin':
        this.bootstrapMarker = definition;
        break;
      case 'parameter':
        if (action === 'put') this.parameters.set(definition.name, definition);
        else this.parameters.delete(definition.name);
        break;
      case 'vhost': {
        const vhost = this.vhosts.get(definition.name) ?? new Vhost(this, definition);
        vhost.definition = definition;
        if (action === 'put') this.vhosts.set(definition.name, vhost);
        else this.vhosts.delete(definition.name);
        break;
      }
      case 'user':
      case 'permission':
      case 'topic-permission':
        this.userStore[action](definition);
        break;
      default:
        this.vhosts.get(definition.vhost)?.[action](definition);
    }
    if (
      definition.kind === 'permission' ||
      (action === 'remove' && (definition.kind === 'user' || definition.kind === 'vhost'))
    ) {
      this.scheduleAccessCheck();
    }
    if (action === 'remove') this.routes.scheduleSweep(this.vhosts);
    this.definitionQuota.recordChange(change);
    this.emit('change', change);
  }

  /**
   * Runs after the whole transaction, so that a client's close reason is its deleted user and not the permission that
   * was removed first.
   */
  private scheduleAccessCheck(): void {
    if (this.isAccessCheckScheduled) return;
    this.isAccessCheckScheduled = true;
    queueMicrotask(() => {
      this.isAccessCheckScheduled = false;
      for (const connection of this.connections.values()) connection.recheckAccess();
    });
  }
}
