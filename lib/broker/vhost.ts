import { AmqpError } from '../message/amqp-error.ts';
import { EMPTY_TABLE } from '../message/field-table.ts';
import { forEachYielding } from '../runtime/time-slicing.ts';
import type { Broker } from './broker.ts';
import type { ClientConnection } from './clients.ts';
import { describeResource } from './definitions/names.ts';
import {
  type BindingDefinition,
  type ExchangeDefinition,
  getDefinitionKey,
  type PolicyDefinition,
  type QueueDefinition,
  type VhostDefinition,
} from './definitions/types.ts';
import { Binding, Exchange } from './routing/exchange.ts';
import { getBuiltInExchanges, createRouter } from './routing/exchange-types.ts';
import { Policies } from './policies/policies.ts';
import { Queue } from './queue.ts';

export type VhostContent = PolicyDefinition | ExchangeDefinition | QueueDefinition | BindingDefinition;

let lastRoutingVersion = 0;

/** A definition that was read from JSON comes with an empty table of its own. */
function shareEmptyArguments(definition: QueueDefinition | BindingDefinition): void {
  if (Object.keys(definition.arguments).length === 0) definition.arguments = EMPTY_TABLE;
}

/** One vhost's exchanges, queues, bindings and policies, as the definitions applied so far have made them. */
export class Vhost {
  readonly broker: Broker;
  readonly exchanges = new Map<string, Exchange>();
  readonly queues = new Map<string, Queue>();
  /** The partitions of partitioned queues, and the queues of delayed and prepared messages. */
  readonly internalQueues = new Map<string, Queue>();
  readonly policies = new Policies();
  /** The connections to this node. */
  readonly connections = new Set<ClientConnection>();
  definition: VhostDefinition;
  /** Changes whenever a message might be routed differently. */
  routingVersion = 0;
  /** Pending while a change of policies is still reaching the queues. */
  refreshing: Promise<void> | undefined = undefined;
  private needsRefresh = false;

  constructor(broker: Broker, definition: VhostDefinition) {
    this.broker = broker;
    this.definition = definition;
    for (const exchange of getBuiltInExchanges(definition.name)) this.put(exchange);
  }

  get name(): string {
    return this.definition.name;
  }

  describeResource(kind: 'queue' | 'exchange', name: string): string {
    return describeResource(kind, name, this.name);
  }

  requireExchange(name: string): Exchange {
    return this.exchanges.get(name) ?? this.throwNotFound('exchange', name);
  }

  requireQueue(name: string): Queue {
    return this.queues.get(name) ?? this.throwNotFound('queue', name);
  }

  getQueueMap({ hidden }: QueueDefinition): Map<string, Queue> {
    return hidden ? this.internalQueues : this.queues;
  }

  *getAllQueues(): Iterable<Queue> {
    yield* this.queues.values();
    yield* this.internalQueues.values();
  }

  findBinding(definition: BindingDefinition): Binding | undefined {
    return this.exchanges.get(definition.source)?.outgoing.get(getDefinitionKey(definition));
  }

  put(definition: VhostContent): void {
    this.routingVersion = ++lastRoutingVersion;
    switch (definition.kind) {
      case 'policy':
        this.policies.put(definition);
        return this.refreshPolicies();
      case 'exchange':
        return this.putExchange(definition);
      case 'queue':
        return this.putQueue(definition);
      case 'binding':
        return this.putBinding(definition);
    }
  }

  /** Whatever depended on the definition has been removed before it. */
  remove(definition: VhostContent): void {
    this.routingVersion = ++lastRoutingVersion;
    switch (definition.kind) {
      case 'policy':
        this.policies.remove(definition);
        return this.refreshPolicies();
      case 'exchange':
        this.exchanges.delete(definition.name);
        return;
      case 'queue':
        return this.removeQueue(definition);
      case 'binding':
        return this.removeBinding(definition);
    }
  }

  private throwNotFound(kind: 'queue' | 'exchange', name: string): never {
    throw new AmqpError('NOT_FOUND', `no ${this.describeResource(kind, name)}`);
  }

  private putExchange(definition: ExchangeDefinition): void {
    if (this.exchanges.has(definition.name)) return;
    const exchange = new Exchange(definition, createRouter(definition.type, definition.arguments));
    exchange.policy = this.policies.findExchangePolicy(definition.name);
    this.exchanges.set(definition.name, exchange);
  }

  private putQueue(definition: QueueDefinition): void {
    shareEmptyArguments(definition);
    const queueMap = this.getQueueMap(definition);
    const queue = queueMap.get(definition.name) ?? new Queue(this, definition, this.broker.queueHost);
    if (!definition.hidden && !queueMap.has(definition.name)) this.broker.churn.queuesCreated++;
    queue.definition = definition;
    queueMap.set(definition.name, queue);
    if (this.broker.isLoaded) queue.engine.reconfigure();
  }

  private removeQueue(definition: QueueDefinition): void {
    const queueMap = this.getQueueMap(definition);
    const queue = queueMap.get(definition.name);
    if (!queue) return;
    queueMap.delete(definition.name);
    if (!definition.hidden) this.broker.churn.queuesDeleted++;
    queue.engine.stop('deleted');
    if (queue.hasStorage) this.broker.queueHost.dropStorage(queue);
  }

  private putBinding(definition: BindingDefinition): void {
    const source = this.exchanges.get(definition.source);
    const destination = (definition.destinationType === 'queue' ? this.queues : this.exchanges).get(
      definition.destination,
    );
    const key = getDefinitionKey(definition);
    if (!source || !destination || source.outgoing.has(key)) return;
    shareEmptyArguments(definition);
    const binding = new Binding(definition, source, destination);
    source.outgoing.set(key, binding);
    source.router.add(binding);
    destination.incoming.set(key, binding);
  }

  private removeBinding(definition: BindingDefinition): void {
    const binding = this.findBinding(definition);
    if (!binding) return;
    const key = getDefinitionKey(definition);
    binding.source.outgoing.delete(key);
    binding.source.router.remove(binding);
    binding.destination.incoming.delete(key);
  }

  private refreshPolicies(): void {
    this.needsRefresh = true;
    this.refreshing ??= this.runPolicyRefresh();
  }

  private async runPolicyRefresh(): Promise<void> {
    await Promise.resolve();
    while (this.needsRefresh) {
      this.needsRefresh = false;
      for (const exchange of this.exchanges.values()) exchange.policy = this.policies.findExchangePolicy(exchange.name);
      this.routingVersion = ++lastRoutingVersion;
      await forEachYielding(this.getAllQueues(), (queue) => queue.refreshSettings());
      await forEachYielding(this.connections, (connection) => connection.onPoliciesChanged());
    }
    this.refreshing = undefined;
  }
}
