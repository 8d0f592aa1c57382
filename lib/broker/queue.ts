import { SmallMap } from '../memory/small-map.ts';
import type { JsonObject } from '../message/field-values.ts';
import { getPartitionCount } from './definitions/internal-queues.ts';
import type { PolicyDefinition, QueueDefinition } from './definitions/types.ts';
import type { Binding } from './routing/exchange.ts';
import type { Message } from '../message/message.ts';
import type { ConfirmTracker, PublishTarget } from './confirm-tracker.ts';
import type { Vhost } from './vhost.ts';
import { resolveQueueConfiguration } from './policies/queue-configuration.ts';
import type { QueueEngine } from './queue-engine.ts';
import { combinePolicies, type QueueSettings } from './policies/queue-settings.ts';

/** The delay before a failed queue deletion is retried. In a cluster, deletion fails while etcd is unavailable. */
export const DELETION_RETRY_MS = 1000;

/** Creates the engines of queues with storage: all on this node, or distributed over a cluster. */
export interface QueueHost {
  createEngine(queue: Queue): QueueEngine;
  /** The queue's definition is gone and its engine has stopped: drop what it stored. */
  dropStorage(queue: Queue): void;
}

/** The state of a queue that every node has: its definition, bindings and settings. Its engine manages the messages. */
export class Queue implements PublishTarget {
  readonly vhost: Vhost;
  /** By the key of their definitions. */
  readonly incoming = new SmallMap<string, Binding>();
  readonly engine: QueueEngine;
  definition: QueueDefinition;
  policy: PolicyDefinition | undefined = undefined;
  operatorPolicy: PolicyDefinition | undefined = undefined;
  settings: QueueSettings;
  /** The id of the last routing traversal that reached this queue. */
  lastTraversalId = 0;

  constructor(vhost: Vhost, definition: QueueDefinition, host: QueueHost) {
    this.vhost = vhost;
    this.definition = definition;
    this.settings = this.resolveCurrentSettings();
    const partitions = getPartitionCount(definition);
    this.engine =
      partitions === undefined ? host.createEngine(this) : vhost.broker.createPartitionedEngine(this, partitions);
  }

  get name(): string {
    return this.definition.name;
  }

  /** The name that clients and policies know it by. */
  get publicName(): string {
    return this.definition.hidden?.of ?? this.name;
  }

  /** False for a partitioned queue, whose partitions hold its messages. */
  get hasStorage(): boolean {
    return getPartitionCount(this.definition) === undefined;
  }

  /** The queues that hold its messages: its partitions, or else just itself. */
  get partitions(): readonly Queue[] {
    return this.engine.partitionQueues ?? [this];
  }

  /** Describes the queue for error messages. */
  get resourceDescription(): string {
    return this.vhost.describeResource('queue', this.publicName);
  }

  get isDurable(): boolean {
    return isDurableQueue(this.definition);
  }

  get isDeleted(): boolean {
    return this.vhost.getQueueMap(this.definition).get(this.name) !== this;
  }

  get effectivePolicy(): JsonObject {
    return combinePolicies(this.policy?.definition, this.operatorPolicy?.definition);
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    this.engine.publish(message, tracker);
  }

  /** Applies a change of policies. */
  refreshSettings(): void {
    const { policy, operatorPolicy } = this;
    this.settings = this.resolveCurrentSettings();
    if (policy !== this.policy || operatorPolicy !== this.operatorPolicy) this.engine.reconfigure();
  }

  private resolveCurrentSettings(): QueueSettings {
    const { policy, operatorPolicy, settings } = resolveQueueConfiguration(this.vhost, this.definition);
    this.policy = policy;
    this.operatorPolicy = operatorPolicy;
    return settings;
  }
}

export const isDurableQueue = ({ durable, owner }: QueueDefinition): boolean => durable && owner === undefined;
